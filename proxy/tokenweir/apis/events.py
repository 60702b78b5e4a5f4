"""Server-sent events: the framing that every API's streams share."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar

from tokenweir.apis.raw_json import JSON_ERRORS, decode_leniently
from tokenweir.apis.usage import ReportedUsage
from tokenweir.apis.values import parse
from tokenweir.http.errors import ApiError
from tokenweir_policies.core.tokens import count_tokens

EVENT_STREAM = "text/event-stream"

_EVENT = re.compile(rb"(?:[^\r\n]++(?:\r\n|\n|\r|\Z))*+(?:\r\n|\n|\r|\Z)")
_DATA = re.compile(rb"(?:^|(?<=\r))data: ?([^\r\n]*)", re.MULTILINE)
_EVENT_ENDS = (b"\n\n", b"\r\n\r\n", b"\r\r")

_SAMPLE_BYTES = 2**15

split_events = _EVENT.findall


def pieces_of(*names: str) -> re.Pattern[bytes]:
    """A pattern for the non-empty texts under these JSON keys."""
    return re.compile(rb'"(?:%b)": ?"((?:[^"\\]++|\\.)++)' % "|".join(names).encode())


def end_of_events(buffer: bytes | bytearray, start: int, default: int) -> int:
    """Where the last whole event ends, if that is after `start`."""
    found = ((buffer.rfind(end, start), len(end)) for end in _EVENT_ENDS)
    return max((at + length for at, length in found if at >= 0), default=default)


def data_of(event: bytes) -> bytes:
    return b"\n".join(_DATA.findall(event))


def parsed_events(events: bytes) -> Iterator[dict[str, Any]]:
    for event in split_events(events):
        if (data := data_of(event)).startswith(b"{"):
            yield decode_leniently(parse, data)[0]


class EventStream(ABC):
    """Passes on each event as soon as it is complete, however the network split it."""

    text_pattern: ClassVar[re.Pattern[bytes]]
    """Finds each new piece of the model's output."""

    def __init__(self) -> None:
        self.usage_report = ReportedUsage()
        self.events = 0
        self.is_done = self.has_failed = False
        self._pending, self._text = bytearray(), bytearray()
        self._pieces = self._text_bytes = 0

    @abstractmethod
    def _read(self, events: bytes) -> bytes:
        """Reads whole events, and returns the bytes to send to the client."""

    def _count(self, events: bytes) -> None:
        self.events += events.count(b"data:")
        if pieces := self.text_pattern.findall(events):
            text = b"".join(pieces)
            self._pieces += len(pieces)
            self._text_bytes += len(text)
            if len(self._text) < _SAMPLE_BYTES:
                self._text += text

    def output_tokens(self) -> int:
        """The output seen so far, for a stream that ends without its usage."""
        if not self._text:
            return 0
        try:
            text = decode_leniently(parse, b'"%b"' % bytes(self._text))[0]
        except JSON_ERRORS:
            text = self._text.decode(errors="replace")
        return max(self._pieces, count_tokens(text) * self._text_bytes // len(self._text))

    def final_report(self) -> ReportedUsage:
        return self.usage_report

    def error_event(self, error: ApiError) -> bytes:
        return b"data: %b\n\n" % error.body()

    @property
    def has_ended(self) -> bool:
        """The vendor said that the reply is over, or why it failed."""
        return self.is_done or self.has_failed

    @property
    def pending_bytes(self) -> int:
        return len(self._pending)

    def feed(self, chunk: bytes) -> bytes:
        pending = self._pending
        if not pending and chunk.endswith(_EVENT_ENDS):
            return self._read(chunk)
        searched = max(0, len(pending) - 3)
        pending += chunk
        whole = end_of_events(pending, searched, 0)
        events = bytes(pending[:whole])
        del pending[:whole]
        return self._read(events)

    def finish(self) -> bytes:
        """What is left when the upstream closes, unless it is half an event of a broken reply."""
        rest = self._read(bytes(self._pending))
        self._pending.clear()
        return rest if self.has_ended else b""
