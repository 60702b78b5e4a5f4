"""Chat Completions replies: reading, editing and writing them."""

import os
import time
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Raw

from tokenweir.apis.chat.requests import read_calls
from tokenweir.apis.chat.splicer import ChatSplicer
from tokenweir.apis.chat.streams import ChatStream, from_events, to_events
from tokenweir.apis.message_content import read_content
from tokenweir.apis.raw_json import decode_leniently, encode, join_body, read_field
from tokenweir.apis.replies import ReplyDialect, with_earlier_usage
from tokenweir.apis.values import parse
from tokenweir_policies.core.conversation import Choice, Conversation
from tokenweir_policies.core.costs import Usage
from tokenweir_policies.core.decision import OwnTool

_FINISHED = ("stop", "eos", "tool_calls", "function_call", "end_turn", None)


class ChatReplies(ReplyDialect):
    def choices(self, reply: bytes) -> list[Choice]:
        return [_read_choice(each) for each in decode_leniently(parse, reply)[0]["choices"]]

    def edit(self, reply: bytes, old: Sequence[Choice], new: Sequence[Choice]) -> bytes:
        whole, has_stand_ins = decode_leniently(parse, reply)
        for choice, before, after in zip(whole["choices"], old, new, strict=True):
            if after != before:
                _write_choice(choice, before, after)
        return join_body(whole, has_stand_ins)

    def compose(self, request: Conversation, text: str) -> bytes:
        message = {"role": "assistant", "content": text, "refusal": None}
        return encode(
            {
                "id": "chatcmpl-" + os.urandom(15).hex(),
                "object": "chat.completion",
                "created": int(time.time()),
                "model": request.model,
                "choices": [
                    {"index": index, "message": message, "logprobs": None, "finish_reason": "stop"}
                    for index in range(min(128, request.options.choices))
                ],
                "usage": {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0},
            }
        )

    def usage_request(self, fields: Mapping[str, Raw]) -> dict[str, Raw]:
        options = read_field(fields, "stream_options", dict[str, Raw]) or {}
        if read_field(options, "include_usage", bool):
            return {}
        return {"stream_options": Raw(encode({**options, "include_usage": True}))}

    def stream_reader(self, request: Conversation, *, hide_usage: bool) -> ChatStream:
        return ChatStream(hide_usage=hide_usage, choices=request.options.choices)

    def splicer(self, tool: OwnTool) -> ChatSplicer:
        return ChatSplicer(tool)

    def without_tool(self, reply: bytes, tool: OwnTool, earlier_usage: Sequence[Any]) -> bytes:
        return with_earlier_usage(reply, earlier_usage)

    def from_events(self, events: bytes) -> bytes:
        return from_events(events)

    def to_events(self, request: Conversation, reply: bytes) -> bytes:
        return to_events(reply, with_usage=not self.usage_request(request.fields))


def _read_choice(choice: dict[str, Any]) -> Choice:
    message, finish = choice["message"], choice.get("finish_reason")
    read = Choice(read_content(message.get("content"))[0], read_calls(message))
    if message.get("refusal") or finish == "content_filter":
        return read._replace(end="refused")
    if finish in _FINISHED and not choice.get("error"):
        return read
    return read._replace(end="cut" if finish in ("length", "max_tokens") else "failed")


def _write_choice(choice: dict[str, Any], before: Choice, after: Choice) -> None:
    message = choice["message"]
    if after.text != before.text:
        message["content"] = after.text
    if not after.calls:
        if before.calls or before.end != after.end:
            choice["finish_reason"] = "stop"
        message.pop("tool_calls", None)
        message.pop("function_call", None)
        return
    calls = message.get("tool_calls") or [{"function": message["function_call"]}]
    for call, old, new in zip(calls, before.calls, after.calls, strict=True):
        if new != old:
            call["function"]["arguments"] = new.arguments


def serialize_usage(usage: Usage) -> dict[str, Any]:
    return {
        "prompt_tokens": usage.input,
        "completion_tokens": usage.output,
        "total_tokens": usage.input + usage.output,
        "prompt_tokens_details": {
            "cached_tokens": usage.cached,
            "cache_write_tokens": usage.written,
        },
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning},
    }
