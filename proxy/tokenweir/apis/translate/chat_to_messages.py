"""Lets a Chat Completions client call an upstream that has only Anthropic's Messages API."""

from collections.abc import Collection

from tokenweir.apis.raw_json import join_body, read_field, split_body
from tokenweir.apis.translate.reply_to_chat import StreamTranslator, WholeTranslator
from tokenweir.apis.translate.request_to_messages import translate
from tokenweir.apis.translate.translator import OpenTranslator, Translator
from tokenweir_policies.core.memo import offload_scan


async def chat_to_messages(body: bytes, dropped: Collection[str]) -> tuple[bytes, OpenTranslator]:
    fields, has_stand_ins = split_body(body)
    request = await offload_scan(len(body), lambda: translate(fields, dropped))
    with_usage = (read_field(fields, "stream_options", dict) or {}).get("include_usage") is True

    def open_translator(status: int, is_stream: bool) -> Translator:
        return StreamTranslator(with_usage) if is_stream else WholeTranslator(status)

    return join_body(request, has_stand_ins), open_translator
