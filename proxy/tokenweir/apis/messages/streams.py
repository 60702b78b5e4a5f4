"""Messages streams: reading their events, and converting to and from a whole reply."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from tokenweir.apis.events import EventStream, parsed_events, pieces_of, split_events
from tokenweir.apis.raw_json import decode_leniently, encode, join_body
from tokenweir.apis.replies import UNREADABLE
from tokenweir.apis.usage import ReportedUsage
from tokenweir.apis.values import parse, typed
from tokenweir.http.errors import ApiError

Json = dict[str, Any]

_NEEDS_READING = re.compile(rb'"usage"|"type": ?"(?:error|message_stop|tool_use)"')
_MAX_TOOLS = 128
# The field of a delta that holds each kind of piece.
_PIECES = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "signature_delta": "signature",
    "input_json_delta": "partial_json",
    "compaction_delta": "content",
}


class MessagesStream(EventStream):
    """Usage counts are cumulative. Output is reported only at the end, and estimated until then."""

    text_pattern = pieces_of("text", "thinking", "partial_json")

    def final_report(self) -> ReportedUsage:
        report = self.usage_report
        if report.is_estimate and report.reported:
            counted = {"output_tokens": 1 + self.output_tokens()}
            return report._replace(reported=report.reported | counted)
        return report

    def error_event(self, error: ApiError) -> bytes:
        return b"event: error\ndata: %b\n\n" % error.body("messages")

    def _read(self, events: bytes) -> bytes:
        self._count(events)
        for event in split_events(events) if _NEEDS_READING.search(events) else ():
            with suppress(*UNREADABLE):
                for data in parsed_events(event):
                    self._read_event(data)
        return events

    def _read_event(self, data: Json) -> None:
        kind, seen = data.get("type"), self.usage_report
        self.has_failed |= kind == "error"
        self.is_done |= kind == "message_stop"
        if kind == "content_block_start" and data["content_block"]["type"] == "tool_use":
            tools = (*seen.tools, str(data["content_block"]["name"]))
            self.usage_report = seen._replace(tools=tools[:_MAX_TOOLS])
        elif counts := data.get("message", data).get("usage"):
            known = {name: count for name, count in counts.items() if count is not None}
            self.usage_report = seen._replace(
                reported=(seen.reported or {}) | known,
                is_cut=data.get("delta", {}).get("stop_reason") == "max_tokens",
                is_estimate="message" in data,
                model=typed(data.get("message", {}).get("model"), str) or seen.model,
            )


def from_events(events: bytes) -> bytes:
    message: Json = {}
    blocks: dict[int, Json] = {}
    pieces = defaultdict[tuple[int, str], list[str]](list)
    for data in parsed_events(events):
        match data["type"], data.get("delta", {}).get("type"):
            case "message_start", _:
                message = data["message"]
            case "content_block_start", _:
                blocks[data["index"]] = data["content_block"]
            case "content_block_delta", "citations_delta":
                block = blocks[data["index"]]
                block["citations"] = [*(block.get("citations") or ()), data["delta"]["citation"]]
            case "content_block_delta", kind if name := _PIECES.get(kind):
                pieces[data["index"], name].append(data["delta"][name])
            case "message_delta", _:
                known = {n: count for n, count in data["usage"].items() if count is not None}
                message |= data["delta"] | {"usage": message.get("usage", {}) | known}
    for (index, name), texts in pieces.items():
        if name != "partial_json":
            blocks[index][name] = (blocks[index].get(name) or "") + "".join(texts)
        elif text := "".join(texts):
            blocks[index]["input"] = parse(text)
    return encode(message | {"content": list(blocks.values())})


def to_events(reply: bytes) -> bytes:
    message, has_stand_ins = decode_leniently(parse, reply)
    ending = {name: message.get(name) for name in ("stop_reason", "stop_sequence")}
    begun = message | dict.fromkeys(ending) | {"content": []}
    events: list[Json] = [{"type": "message_start", "message": begun}]
    for index, block in enumerate(message["content"]):
        events += [each | {"index": index} for each in _block_events(block)]
    events.append({"type": "message_delta", "delta": ending, "usage": message["usage"]})
    events.append({"type": "message_stop"})
    return b"".join(
        b"event: %b\ndata: %b\n\n" % (each["type"].encode(), join_body(each, has_stand_ins))
        for each in events
    )


def _block_events(block: Json) -> Iterator[Json]:
    texts = {name: block[name] for name in ("text", "thinking", "signature") if name in block}
    deltas = [{"type": f"{name}_delta", name: text} for name, text in texts.items()]
    empty: Json = dict.fromkeys(texts, "")
    if "input" in block:
        deltas.append({"type": "input_json_delta", "partial_json": encode(block["input"]).decode()})
        empty["input"] = {}
    yield {"type": "content_block_start", "content_block": block | empty}
    yield from ({"type": "content_block_delta", "delta": delta} for delta in deltas)
    yield {"type": "content_block_stop"}
