"""Lets a Chat Completions client call an upstream that has only Anthropic's Messages API."""

from tokenweir.apis.raw_json import join_body, read_field, split_body
from tokenweir.apis.translate.kept_thinking import KeptThinking
from tokenweir.apis.translate.reply_to_chat import StreamTranslator, WholeTranslator
from tokenweir.apis.translate.request_to_messages import finish, translate
from tokenweir.apis.translate.translator import OpenTranslator, Target, Translator
from tokenweir_policies.core.memo import offload_scan


async def chat_to_messages(body: bytes, target: Target) -> tuple[bytes, OpenTranslator]:
    fields, has_stand_ins = split_body(body)
    draft = await offload_scan(len(body), lambda: translate(fields, target))
    thinking = KeptThinking(target, read_field(fields, "model", str) or "", draft.setup, draft.note)
    await thinking.restore(draft.turns)
    with_usage = (read_field(fields, "stream_options", dict) or {}).get("include_usage") is True

    def open_translator(status: int, is_stream: bool) -> Translator:
        if is_stream:
            return StreamTranslator(with_usage, thinking.keep)
        return WholeTranslator(status, thinking.keep)

    return join_body(finish(draft), has_stand_ins), open_translator
