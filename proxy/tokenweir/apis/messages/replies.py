"""Anthropic Messages replies: reading, editing and writing them."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Raw

from tokenweir.apis.messages.requests import read_calls
from tokenweir.apis.messages.splicer import MessagesSplicer
from tokenweir.apis.messages.streams import MessagesStream, from_events, to_events
from tokenweir.apis.raw_json import decode_leniently, encode, join_body
from tokenweir.apis.replies import ReplyDialect, with_earlier_usage
from tokenweir.apis.values import parse
from tokenweir_policies.core.conversation import Choice, Conversation
from tokenweir_policies.core.decision import OwnTool

_ENDS: dict[Any, Any] = {
    "end_turn": "finished",
    "stop_sequence": "finished",
    "tool_use": "finished",
    "max_tokens": "cut",
    "model_context_window_exceeded": "cut",
    # The turn goes on in another request, so its text is not yet an answer to judge.
    "pause_turn": "refused",
    "refusal": "refused",
}


class MessagesReplies(ReplyDialect):
    def choices(self, reply: bytes) -> list[Choice]:
        message = decode_leniently(parse, reply)[0]
        text = "".join(block["text"] for block in message["content"] if block["type"] == "text")
        end = _ENDS.get(message.get("stop_reason"), "failed")
        return [Choice(text, read_calls(message["content"]), end)]

    def edit(self, reply: bytes, old: Sequence[Choice], new: Sequence[Choice]) -> bytes:
        (message, has_stand_ins), [before], [after] = decode_leniently(parse, reply), old, new
        blocks = message["content"]
        if not after.calls:
            blocks = [block for block in blocks if block["type"] != "tool_use"]
            if before.calls or before.end != after.end:
                message["stop_reason"] = "end_turn"
        uses = [block for block in blocks if block["type"] == "tool_use"]
        for use, call in zip(uses, after.calls, strict=True):
            use["input"] = Raw(call.arguments.encode())
        if after.text != before.text:
            others = [block for block in blocks if block["type"] not in ("text", "tool_use")]
            blocks = [*others, {"type": "text", "text": after.text}, *uses]
        return join_body(message | {"content": blocks}, has_stand_ins)

    def compose(self, request: Conversation, text: str) -> bytes:
        return encode(
            {
                "id": "msg_" + os.urandom(12).hex(),
                "type": "message",
                "role": "assistant",
                "model": request.model,
                "content": [{"type": "text", "text": text}],
                "stop_reason": "end_turn",
                "stop_sequence": None,
                "usage": {"input_tokens": 0, "output_tokens": 0},
            }
        )

    def usage_request(self, fields: Mapping[str, Raw]) -> dict[str, Raw]:
        return {}

    def stream_reader(self, request: Conversation, *, hide_usage: bool) -> MessagesStream:
        return MessagesStream()

    def splicer(self, tool: OwnTool) -> MessagesSplicer:
        return MessagesSplicer(tool)

    def without_tool(self, reply: bytes, tool: OwnTool, earlier_usage: Sequence[Any]) -> bytes:
        return with_earlier_usage(reply, earlier_usage)

    def from_events(self, events: bytes) -> bytes:
        return from_events(events)

    def to_events(self, request: Conversation, reply: bytes) -> bytes:
        return to_events(reply)
