"""Watches a Chat Completions stream go by, parsing only the events that carry usage."""

import re

from tokenweir.dialects.chat_replies import Metering, read_metering

# Quotes inside a JSON string are escaped, so none of these can match a model's own text.
_NOTABLE = re.compile(rb'"(?:usage": ?\{|finish_reason": ?"\w|error": ?[{"])')
_FINISH = re.compile(rb'"finish_reason": ?"\w')
_ERROR = re.compile(rb'"error": ?[{"]')
_USAGE = re.compile(rb'"usage": ?\{')
_NULL_USAGE = re.compile(rb', ?"usage": ?null|"usage": ?null, ?')
_NO_CHOICES = re.compile(rb'"choices": ?(?:\[ ?\]|null)')
_DONE = re.compile(rb"^data: ?\[DONE\]", re.MULTILINE)
_EVENT = re.compile(rb"(?:[^\r\n]++(?:\r\n|\n|\r|\Z))*+(?:\r\n|\n|\r|\Z)")
_DATA = re.compile(rb"(?:^|(?<=\r))data: ?([^\r\n]*)", re.MULTILINE)
_EVENT_ENDS = (b"\n\n", b"\r\n\r\n", b"\r\r")


class ChatStream:
    """Hands on whole events as soon as they are complete, however the network cut them."""

    def __init__(self, *, hide_usage: bool, choices: int = 1) -> None:
        self.metering: Metering | None = None
        self.events = 0
        self.is_done = self.has_failed = False
        self._unfinished = choices
        self._hide_usage = hide_usage
        self._pending = bytearray()

    @property
    def has_ended(self) -> bool:
        """The vendor said that the reply is over, or why it failed."""
        return self.is_done or self.has_failed or self._unfinished <= 0

    @property
    def pending_bytes(self) -> int:
        return len(self._pending)

    def feed(self, chunk: bytes) -> bytes:
        pending = self._pending
        if not pending and chunk.endswith(_EVENT_ENDS):
            return self._read(chunk)
        searched = max(0, len(pending) - 3)
        pending += chunk
        found = ((pending.rfind(end, searched), len(end)) for end in _EVENT_ENDS)
        whole = max((at + length for at, length in found if at >= 0), default=0)
        events = bytes(pending[:whole])
        del pending[:whole]
        return self._read(events)

    def finish(self) -> bytes:
        """What is left when the upstream closes, unless it is half an event of a broken reply."""
        rest = self._read(bytes(self._pending))
        self._pending.clear()
        return rest if self.has_ended else b""

    def _read(self, events: bytes) -> bytes:
        self.events += events.count(b"data:")
        if _NOTABLE.search(events) or b"[DONE]" in events:
            events = b"".join(map(self._read_event, _EVENT.findall(events)))
        return _NULL_USAGE.sub(b"", events) if self._hide_usage else events

    def _read_event(self, event: bytes) -> bytes:
        self.is_done |= bool(_DONE.search(event))
        self.has_failed |= bool(_ERROR.search(event))
        self._unfinished -= len(_FINISH.findall(event))
        if _USAGE.search(event) and (metering := read_metering(b"\n".join(_DATA.findall(event)))):
            self.metering = metering
            if self._hide_usage and (_NO_CHOICES.search(event) or b'"choices"' not in event):
                return b""
        return event
