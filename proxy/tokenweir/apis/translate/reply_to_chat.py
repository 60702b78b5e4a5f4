"""Anthropic's replies, streams and errors, as those of Chat Completions."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from tokenweir.apis.chat.replies import serialize_usage
from tokenweir.apis.chat.streams import DONE
from tokenweir.apis.events import parsed_events
from tokenweir.apis.messages.streams import MessagesStream
from tokenweir.apis.raw_json import decode_leniently, encode, join_body
from tokenweir.apis.replies import UNREADABLE
from tokenweir.apis.usage import ReportedUsage, read_usage, read_usage_report
from tokenweir.apis.values import parse
from tokenweir.http.errors import ApiError
from tokenweir_policies.core.costs import Usage

Json = dict[str, Any]
KeepThinking = Callable[[list[Json], str | None], list[Json]]
"""Takes a reply's thinking and the id of its first call. Returns the blocks for the client."""

# Any other reason means that the reply is not whole.
_FINISH = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "tool_use": "tool_calls",
    "refusal": "content_filter",
}
_THINKING = ("thinking", "redacted_thinking")
# Clients and load balancers give up on a silent stream. A comment is not content.
_KEEP_ALIVE = b": keep-alive\n\n"


class WholeTranslator:
    def __init__(self, status: int, keep_thinking: KeepThinking) -> None:
        self._status, self._body, self._keep_thinking = status, bytearray(), keep_thinking
        self.usage_report = ReportedUsage()

    @property
    def pending_bytes(self) -> int:
        return len(self._body)

    def feed(self, chunk: bytes) -> bytes:
        self._body += chunk
        return b""

    def finish(self) -> bytes:
        body, self._body = bytes(self._body), bytearray()
        if body:
            self.usage_report = read_usage_report(body)
        try:
            reply, has_stand_ins = decode_leniently(parse, body)
            is_error = self._status != 200 or reply.get("type") == "error"
            chat = _error(reply) if is_error else _completion(reply, self._keep_thinking)
            return join_body(chat, has_stand_ins)
        except UNREADABLE:
            if body and self._status == 200:
                raise _unreadable() from None
            return body


class StreamTranslator(MessagesStream):
    def __init__(self, with_usage: bool, keep_thinking: KeepThinking) -> None:
        super().__init__()
        self._with_usage, self._keep_thinking = with_usage, keep_thinking
        self._head: Json = {}
        self._block: Json = {}
        self._thinking: list[Json] = []
        self._calls = 0
        self._first_call_id: str | None = None

    def _read(self, events: bytes) -> bytes:
        super()._read(events)
        try:
            return b"".join(
                [out for event in parsed_events(events) for out in self._translate(event)]
            )
        except UNREADABLE:
            raise _unreadable() from None

    def finish(self) -> bytes:
        """A partial event means a broken stream, which the next reader reports."""
        with suppress(ApiError):
            return super().finish()
        return b""

    def _translate(self, event: Json) -> Iterator[bytes]:
        match event["type"]:
            case "content_block_delta":
                yield from self._translate_delta(event["delta"])
            case "content_block_start":
                self._block = block = event["content_block"]
                if block["type"] == "tool_use":
                    self._calls += 1
                    self._first_call_id = self._first_call_id or block["id"]
                    yield self._call(_call(block, ""))
                elif block["type"] in _THINKING:
                    self._thinking.append(block | {"index": len(self._thinking)})
                    yield _KEEP_ALIVE
                elif block.get("text"):
                    yield self._chunk({"content": block["text"]})
            case "content_block_stop" if (
                self._block["type"] == "tool_use" and "input" in self._block
            ):
                yield self._call({"function": {"arguments": encode(self._block["input"]).decode()}})
            case "message_start":
                self._head = _head(event["message"], "chat.completion.chunk")
                yield self._chunk({"role": "assistant", "content": ""})
            case "message_delta":
                if reason := event["delta"].get("stop_reason"):
                    if thinking := self._keep_thinking(self._thinking, self._first_call_id):
                        yield self._chunk({"thinking_blocks": thinking})
                    yield self._chunk({}, _FINISH.get(reason, "length"))
            case "message_stop":
                self.is_done = True
                if self._with_usage:
                    yield _event(
                        self._head | {"choices": [], "usage": _usage(self.usage_report.reported)}
                    )
                yield DONE
            case "ping":
                yield _KEEP_ALIVE
            case "error":
                self.has_failed = True
                yield _event(_error(event))

    def _translate_delta(self, delta: Json) -> Iterator[bytes]:
        if delta["type"] == "text_delta":
            yield self._chunk({"content": delta["text"]})
        elif self._block["type"] == "tool_use" and delta.get("partial_json"):
            self._block.pop("input", None)
            yield self._call({"function": {"arguments": delta["partial_json"]}})
        elif self._block["type"] == "thinking":
            name, block = delta["type"].removesuffix("_delta"), self._thinking[-1]
            block[name] = block.get(name, "") + delta[name]
            yield _KEEP_ALIVE

    def _call(self, piece: Json) -> bytes:
        return self._chunk({"tool_calls": [{"index": self._calls - 1} | piece]})

    def _chunk(self, delta: Json, finish: str | None = None) -> bytes:
        return _event(
            self._head | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}
        )


def _completion(reply: Json, keep_thinking: KeepThinking) -> Json:
    blocks = reply["content"]
    texts = [block["text"] for block in blocks if block["type"] == "text"]
    calls = [_call(b, encode(b["input"]).decode()) for b in blocks if b["type"] == "tool_use"]
    thinking = [block for block in blocks if block["type"] in _THINKING]
    thinking = keep_thinking(thinking, calls[0]["id"] if calls else None)
    extras = {"tool_calls": calls, "thinking_blocks": thinking}
    message: Json = {"role": "assistant", "content": "".join(texts) if texts or not calls else None}
    message |= {"refusal": None} | {name: value for name, value in extras.items() if value}
    finish = _FINISH.get(reply["stop_reason"], "length")
    choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": finish}
    return _head(reply, "chat.completion") | {"choices": [choice], "usage": _usage(reply["usage"])}


def _head(message: Json, kind: str) -> Json:
    return {
        "id": message["id"],
        "object": kind,
        "created": int(time.time()),
        "model": message["model"],
    }


def _call(block: Json, arguments: str) -> Json:
    function = {"name": block["name"], "arguments": arguments}
    return {"id": block["id"], "type": "function", "function": function}


def _usage(reported: Json | None) -> Json:
    return serialize_usage(read_usage(reported) or Usage())


def _error(reply: Json) -> Json:
    error = reply["error"]
    return {"error": {"param": None, "code": error["type"]} | error}


def _event(data: Json) -> bytes:
    return b"data: %b\n\n" % encode(data)


def _unreadable() -> ApiError:
    return ApiError(502, "upstream_unreadable", "The upstream's reply is not in Anthropic's form.")
