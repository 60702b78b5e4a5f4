"""Responses streams: reading their events, and converting to and from a whole reply."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from tokenweir.apis.events import EventStream, data_of, pieces_of, split_events
from tokenweir.apis.raw_json import (
    JSON_ERRORS,
    decode_leniently,
    encode,
    join_body,
    read_field,
    split_object,
)
from tokenweir.apis.usage import read_usage_report
from tokenweir.apis.values import parse
from tokenweir.http.errors import ApiError

_ENDINGS = ("response.completed", "response.incomplete", "response.failed")
# Quotes inside a JSON string are escaped, so this cannot match a model's own text.
_MAY_END = re.compile(rb'"type": ?"(?:response\.(?:completed|incomplete|failed)|error)"')
_EMPTY_ITEM_FIELDS: dict[str, dict[str, Any]] = {
    "message": {"content": []},
    "function_call": {"arguments": ""},
}

Event = tuple[str, dict[str, Any]]


class ResponsesStream(EventStream):
    text_pattern = pieces_of("delta")

    def error_event(self, error: ApiError) -> bytes:
        # Some SDKs raise only for the nested form.
        nested = parse(error.body())
        flat = nested["error"] | {"type": "error", "sequence_number": self.events}
        return b"event: error\ndata: %b\n\n" % encode(flat | nested)

    def _read(self, events: bytes) -> bytes:
        self._count(events)
        if _MAY_END.search(events):
            for kind, data in _last_events(events):
                self.has_failed |= kind in ("error", "response.failed")
                if kind in _ENDINGS:
                    self.is_done, self.usage_report = True, read_usage_report(data)
        return events


def _last_events(events: bytes) -> Iterator[tuple[str | None, bytes]]:
    for data in map(data_of, filter(_MAY_END.search, split_events(events))):
        with suppress(*JSON_ERRORS):
            yield read_field(decode_leniently(split_object, data)[0], "type", str), data


def from_events(events: bytes) -> bytes:
    *_, data = (data for kind, data in _last_events(events) if kind in _ENDINGS)
    return encode(decode_leniently(parse, data)[0]["response"])


def to_events(reply: bytes) -> bytes:
    whole, has_stand_ins = decode_leniently(parse, reply)
    begun = {"response": whole | {"status": "in_progress", "output": []}}
    begun["response"].pop("usage", None)
    events: list[Event] = [("created", begun), ("in_progress", begun)]
    for index, item in enumerate(whole["output"]):
        events += [(name, {"output_index": index} | rest) for name, rest in _item_events(item)]
    events.append((whole.get("status") or "completed", {"response": whole}))
    return b"".join(
        b"event: response.%b\ndata: %b\n\n"
        % (
            name.encode(),
            join_body({"type": f"response.{name}", "sequence_number": at} | rest, has_stand_ins),
        )
        for at, (name, rest) in enumerate(events)
    )


def _item_events(item: dict[str, Any]) -> Iterator[Event]:
    item_ref, kind = {"item_id": item.get("id")}, item["type"]
    empty = _EMPTY_ITEM_FIELDS.get(kind)
    yield "output_item.added", {"item": item | empty | {"status": "in_progress"} if empty else item}
    if kind == "function_call":
        yield "function_call_arguments.delta", item_ref | {"delta": item["arguments"]}
        yield "function_call_arguments.done", item_ref | {n: item[n] for n in ("name", "arguments")}
    for index, part in enumerate(item["content"] if kind == "message" else ()):
        part_ref, name = (
            item_ref | {"content_index": index},
            "text" if "text" in part else "refusal",
        )
        yield "content_part.added", part_ref | {"part": part | {name: ""}}
        yield f"{part['type']}.delta", part_ref | {"delta": part[name], "logprobs": []}
        yield f"{part['type']}.done", part_ref | {name: part[name], "logprobs": []}
        yield "content_part.done", part_ref | {"part": part}
    yield "output_item.done", {"item": item}
