"""Responses replies: reading, editing and writing them."""

import os
import time
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Raw

from tokenweir.apis.message_content import read_content
from tokenweir.apis.raw_json import decode_leniently, encode, join_body
from tokenweir.apis.replies import ReplyDialect
from tokenweir.apis.responses.local_ids import LOCAL
from tokenweir.apis.responses.requests import CALLS, read_call
from tokenweir.apis.responses.splicer import ResponsesSplicer, without_tool
from tokenweir.apis.responses.streams import ResponsesStream, from_events, to_events
from tokenweir.apis.values import parse
from tokenweir_policies.core.conversation import Choice, Conversation
from tokenweir_policies.core.decision import OwnTool

# A response repeats these from its request.
_ECHOED: dict[str, Any] = {
    "instructions": None,
    "max_output_tokens": None,
    "metadata": {},
    "parallel_tool_calls": True,
    "temperature": 1,
    "text": {"format": {"type": "text"}},
    "tool_choice": "auto",
    "tools": [],
    "top_p": 1,
}
_NO_USAGE = {
    "input_tokens": 0,
    "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
    "output_tokens": 0,
    "output_tokens_details": {"reasoning_tokens": 0},
    "total_tokens": 0,
}


class ResponsesReplies(ReplyDialect):
    def choices(self, reply: bytes) -> list[Choice]:
        whole = decode_leniently(parse, reply)[0]
        if whole.get("status") not in (None, "completed", "incomplete"):
            raise ValueError("it holds no answer")
        # Earlier messages are remarks between tool calls.
        messages = list(filter(_is_message, whole["output"]))
        parts = messages[-1]["content"] if messages else []
        calls = tuple(read_call(item) for item in whole["output"] if item["type"] in CALLS)
        choice = Choice(read_content(parts)[0], calls)
        if any(part.get("type") == "refusal" for part in parts) or _awaits_client(whole["output"]):
            return [choice._replace(end="refused")]
        return [choice._replace(end="cut") if whole.get("status") == "incomplete" else choice]

    def edit(self, reply: bytes, old: Sequence[Choice], new: Sequence[Choice]) -> bytes:
        whole, has_stand_ins = decode_leniently(parse, reply)
        [before], [after], output = old, new, whole["output"]
        if not after.calls:
            output[:] = [item for item in output if item["type"] not in CALLS]
        calls = [item for item in output if item["type"] in CALLS]
        for item, call in zip(calls, after.calls, strict=True):
            if "arguments" in item:
                item["arguments"] = call.arguments
        if after.text != before.text:
            if message := next(filter(_is_message, output[::-1]), None):
                message |= {"content": _message(after.text)["content"], "status": "completed"}
            else:
                output.append(_message(after.text))
        if after.end != before.end:
            whole |= {"status": "completed", "incomplete_details": None}
        return join_body(whole, has_stand_ins)

    def compose(self, request: Conversation, text: str) -> bytes:
        return encode(
            {
                "id": _new_id("resp"),
                "object": "response",
                "created_at": int(time.time()),
                "status": "completed",
                "error": None,
                "incomplete_details": None,
                "model": request.model,
                "output": [_message(text)],
                **{name: request.fields.get(name, usual) for name, usual in _ECHOED.items()},
                "usage": _NO_USAGE,
            }
        )

    def usage_request(self, fields: Mapping[str, Raw]) -> dict[str, Raw]:
        return {}

    def stream_reader(self, request: Conversation, *, hide_usage: bool) -> ResponsesStream:
        return ResponsesStream()

    def splicer(self, tool: OwnTool) -> ResponsesSplicer:
        return ResponsesSplicer(tool)

    def without_tool(self, reply: bytes, tool: OwnTool, earlier_usage: Sequence[Any]) -> bytes:
        whole, has_stand_ins = decode_leniently(parse, reply)
        return join_body(without_tool(whole, tool, earlier_usage), has_stand_ins)

    def from_events(self, events: bytes) -> bytes:
        return from_events(events)

    def to_events(self, request: Conversation, reply: bytes) -> bytes:
        return to_events(reply)


def _is_message(item: dict[str, Any]) -> bool:
    return bool(item["type"] == "message")


def _awaits_client(output: list[dict[str, Any]]) -> bool:
    """The output ends in an action that no policy can check, such as a click or an approval."""
    return bool(output) and output[-1]["type"] not in ("message", "reasoning", *CALLS)


def _message(text: str) -> dict[str, Any]:
    part = {"type": "output_text", "text": text, "annotations": [], "logprobs": []}
    head = {"id": _new_id("msg"), "type": "message", "status": "completed", "role": "assistant"}
    return head | {"content": [part]}


def _new_id(kind: str) -> str:
    return f"{kind}{LOCAL}{os.urandom(16).hex()}"
