"""Chat Completions streams: reading their events, and converting to and from a whole reply."""

import re
from contextlib import suppress
from typing import Any

from tokenweir.apis.events import EventStream, data_of, parsed_events, pieces_of, split_events
from tokenweir.apis.failures import has_error
from tokenweir.apis.raw_json import JSON_ERRORS, decode_leniently, encode, join_body
from tokenweir.apis.usage import read_usage_report
from tokenweir.apis.values import parse

DONE = b"data: [DONE]\n\n"

# Quotes inside a JSON string are escaped, so none of these can match a model's own text.
_NEEDS_READING = re.compile(rb'"(?:usage": ?\{|finish_reason": ?"\w|error": ?[{"]|name": ?"[^"])')
_FINISH = re.compile(rb'"finish_reason": ?"(\w+)')
_TOOL_NAME = re.compile(rb'"name": ?("(?:[^"\\]|\\.)++")')
_USAGE = re.compile(rb'"usage": ?\{')
_NULL_USAGE = re.compile(rb', ?"usage": ?null|"usage": ?null, ?')
_NO_CHOICES = re.compile(rb'"choices": ?(?:\[ ?\]|null)')
_DONE = re.compile(rb"^data: ?\[DONE\]", re.MULTILINE)
_MAX_TOOLS = 128
# Every other text in a delta is a piece of a longer one.
_SENT_WHOLE = frozenset(("role", "id", "type", "name", "format"))


class ChatStream(EventStream):
    """Parses only the events that carry usage."""

    text_pattern = pieces_of(
        "content", "text", "arguments", "reasoning_content", "reasoning", "refusal"
    )

    def __init__(self, *, hide_usage: bool = False, choices: int = 1) -> None:
        super().__init__()
        self._unfinished, self._hide_usage = choices, hide_usage

    @property
    def has_ended(self) -> bool:
        return self.is_done or self.has_failed or self._unfinished <= 0

    def _read(self, events: bytes) -> bytes:
        self._count(events)
        if _NEEDS_READING.search(events) or b"[DONE]" in events:
            events = b"".join(map(self._read_event, split_events(events)))
        return _NULL_USAGE.sub(b"", events) if self._hide_usage else events

    def _read_event(self, event: bytes) -> bytes:
        self.is_done |= bool(_DONE.search(event))
        if not _NEEDS_READING.search(event):
            return event
        self.has_failed |= b'"error"' in event and has_error(data_of(event))
        finishes, seen = _FINISH.findall(event), self.usage_report
        self._unfinished -= len(finishes)
        named = _TOOL_NAME.findall(event) if b'"tool_calls"' in event else []
        tools = (*seen.tools, *filter(None, map(_decode_name, named)))[:_MAX_TOOLS]
        self.usage_report = seen._replace(tools=tools, is_cut=seen.is_cut or b"length" in finishes)
        if _USAGE.search(event) and (read := read_usage_report(data_of(event))).reported:
            self.usage_report = read._replace(tools=tools, is_cut=self.usage_report.is_cut)
            if self._hide_usage and (_NO_CHOICES.search(event) or b'"choices"' not in event):
                return b""
        return event


def _decode_name(quoted: bytes) -> str:
    with suppress(*JSON_ERRORS):
        return str(decode_leniently(parse, quoted)[0])
    return ""


def from_events(events: bytes) -> bytes:
    reply: dict[str, Any] = {}
    choices: dict[int, dict[str, Any]] = {}
    for chunk in parsed_events(events):
        for piece in chunk.pop("choices", None) or ():
            choice = choices.setdefault(piece.get("index", 0), {"message": {}})
            _merge_delta(choice["message"], piece.pop("delta", None) or {})
            choice["finish_reason"] = piece.pop("finish_reason", None) or choice.get(
                "finish_reason"
            )
            _merge_delta(choice, piece)
        reply |= {name: value for name, value in chunk.items() if value}
    listed = [_joined(choices[index]) for index in sorted(choices)]
    return encode(reply | {"object": "chat.completion", "choices": listed})


def to_events(reply: bytes, *, with_usage: bool) -> bytes:
    whole, has_stand_ins = decode_leniently(parse, reply)
    usage, head = whole.pop("usage", None), whole | {"object": "chat.completion.chunk"}
    chunks: list[dict[str, Any]] = []
    for choice in whole["choices"]:
        delta, index = choice.pop("message"), choice.get("index", 0)
        for position, call in enumerate(delta.get("tool_calls") or ()):
            call["index"] = position
        opening = {
            "index": index,
            "delta": {"role": "assistant", "content": ""},
            "finish_reason": None,
        }
        delta.pop("role", None)
        pieces = [opening, opening | {"delta": delta}, choice | {"index": index, "delta": {}}]
        chunks += [head | {"choices": [piece]} for piece in pieces]
    if with_usage and usage:
        chunks.append(head | {"choices": [], "usage": usage})
    return b"".join(b"data: %b\n\n" % join_body(chunk, has_stand_ins) for chunk in chunks) + DONE


class _Pieces(list[str]):
    """A text that is still arriving."""


def _merge_delta(whole: dict[str, Any], delta: dict[str, Any]) -> None:
    for name, value in delta.items():
        if isinstance(value, str) and name not in _SENT_WHOLE:
            whole.setdefault(name, _Pieces()).append(value)
        elif isinstance(value, dict):
            _merge_delta(whole.setdefault(name, {}), value)
        elif isinstance(value, list):
            _merge_items(whole.setdefault(name, []), value)
        elif value not in (None, ""):
            whole[name] = value


def _merge_items(items: list[Any], pieces: list[Any]) -> None:
    for piece in pieces:
        if not isinstance(piece, dict) or "index" not in piece:
            items.append(piece)
            continue
        # Some vendors number every call 0, and tell them apart by id.
        same = [item for item in items if item.get("index") == piece["index"]]
        if not same or (piece.get("id") and piece["id"] != same[-1].get("id", piece["id"])):
            same = [{}]
            items += same
        _merge_delta(same[-1], piece)


def _joined(value: Any) -> Any:
    if isinstance(value, _Pieces):
        return "".join(value)
    if isinstance(value, dict):
        return {name: _joined(member) for name, member in value.items()}
    return list(map(_joined, value)) if isinstance(value, list) else value
