"""Makes one stream of the streams of several calls, where the model may call the proxy's own tool.

Text passes as it arrives. What opens a reply waits for that text, and everything from the first
tool call on waits for the end, when it is known whether this call's reply is the answer.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from enum import Enum, auto
from typing import Any, NamedTuple

from tokenweir.apis.events import data_of, split_events
from tokenweir.apis.raw_json import JSON_ERRORS, decode_leniently, join_body
from tokenweir.apis.values import parse
from tokenweir_policies.core.decision import OwnTool

Json = dict[str, Any]

_CALL_AS_TEXT = "<tool_call>"


class Kind(Enum):
    TEXT = auto()
    THOUGHT = auto()
    """Reasoning that is only shown, and is never sent back to the vendor."""
    SIGNED = auto()
    """Reasoning that is bound to the prompt of its call."""
    CALL = auto()
    END = auto()
    OTHER = auto()


class Event(NamedTuple):
    raw: bytes
    data: Json
    """Empty for a comment, or for data that is not a JSON object."""
    has_stand_ins: bool = False

    def with_data(self, data: Json) -> bytes:
        name = b"event: %b\n" % data["type"].encode() if b"event:" in self.raw[:20] else b""
        return b"%bdata: %b\n\n" % (name, join_body(data, self.has_stand_ins))


class StreamSplicer(ABC):
    def __init__(self, tool: OwnTool) -> None:
        self._tool = tool
        self.text_sent = ""
        self.renamed: tuple[str, str] | None = None
        """The id that the client knows the reply by, and the vendor's, if the two differ."""
        self._earlier_usage: Sequence[Json] = ()
        self._held: list[tuple[Kind, Event]] = []
        self._signed: list[tuple[Kind, Event]] = []
        self._held_text = ""
        self.has_sent_text = self._holds_rest = self._continues_text = False
        """These three are about the current call."""

    @abstractmethod
    def _classify(self, event: Event) -> tuple[Kind, str]:
        """Its kind, and the text that it adds to the reply."""

    @abstractmethod
    def _write(self, event: Event) -> bytes:
        """The event as the client should get it."""

    @abstractmethod
    def _end_call(self, held: list[Event]) -> bytes:
        """Prepares for another call. Returns any held events that complete what was sent."""

    def feed(self, events: bytes) -> bytes:
        """What the client may have now."""
        passed: list[bytes] = []
        for event in map(_read, filter(bytes.strip, split_events(events))):
            kind, text = self._classify(event)
            if kind is Kind.SIGNED:
                # The client will never resend the prompt of a call that continues a text.
                if not self._continues_text:
                    self._signed.append((kind, event))
                continue
            self._held.append((kind, event))
            self._held_text += text
            if self._may_pass(kind):
                passed.append(self._flush())
        return b"".join(passed)

    def release(self, *, has_failed: bool = False) -> bytes:
        """The rest of the last call. A broken stream's tool calls may be ours, and are dropped."""
        if has_failed:
            self._held = [(kind, event) for kind, event in self._held if kind is not Kind.CALL]
        end = next((at for at, (kind, _) in enumerate(self._held) if kind is not Kind.OTHER), 0)
        self._held[end:end] = self._signed
        return self._flush()

    def next_call(self, earlier_usage: Sequence[Json]) -> bytes:
        """Drops what this call still holds, since another call will give the answer."""
        last = self._end_call([event for _, event in self._held])
        self._earlier_usage = earlier_usage
        self._held, self._signed, self._held_text = [], [], ""
        self._continues_text = bool(self.text_sent)
        self.has_sent_text = self._holds_rest = False
        return last

    def _may_pass(self, kind: Kind) -> bool:
        self._holds_rest |= kind in (Kind.CALL, Kind.END)
        if self._holds_rest or self.has_sent_text:
            return not self._holds_rest
        text, openings = self._held_text.lstrip(), (self._tool.placeholder, _CALL_AS_TEXT)
        self._holds_rest = text.startswith(openings)
        self.has_sent_text = not self._holds_rest and not any(o.startswith(text) for o in openings)
        return self.has_sent_text or (kind is Kind.THOUGHT and not text)

    def _flush(self) -> bytes:
        held, self._held = self._held, []
        self.text_sent += self._held_text
        self._held_text = ""
        return b"".join([self._write(event) for _, event in held])


def _read(raw: bytes) -> Event:
    try:
        data, has_stand_ins = decode_leniently(parse, data_of(raw))
    except JSON_ERRORS:
        return Event(raw, {})
    return Event(raw, data if isinstance(data, dict) else {}, has_stand_ins)
