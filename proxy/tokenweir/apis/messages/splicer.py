"""Joins Messages streams."""

from tokenweir.apis.splicer import Event, Json, Kind, StreamSplicer
from tokenweir.apis.usage import add_usage
from tokenweir.apis.values import mapping, typed
from tokenweir_policies.core.decision import OwnTool

_ENDINGS = ("message_delta", "message_stop", "error")
_THINKING = ("thinking", "redacted_thinking")


class MessagesSplicer(StreamSplicer):
    """Thinking is bound to the prompt of its call and must open the reply, so a call that thinks
    is held whole until it is known to be the answer."""

    def __init__(self, tool: OwnTool) -> None:
        super().__init__(tool)
        self._is_continuing = self._has_started = False
        self._blocks_sent = 0
        self._indexes: dict[int, int] = {}
        """The client's index for each of this call's blocks that it has got."""
        self._input_usage: Json = {}

    def _classify(self, event: Event) -> tuple[Kind, str]:
        kind, delta = event.data.get("type"), mapping(event.data.get("delta"))
        if kind == "message_start":
            self._input_usage = mapping(mapping(event.data.get("message")).get("usage"))
        if kind in _ENDINGS:
            return Kind.END, ""
        if delta.get("type") == "text_delta":
            return Kind.TEXT, typed(delta.get("text"), str) or ""
        block = mapping(event.data.get("content_block")).get("type", "text")
        return Kind.OTHER if block == "text" else Kind.CALL, ""

    def _write(self, event: Event) -> bytes:
        data, kind = event.data, event.data.get("type")
        if kind == "message_start":
            self._has_started = True
            return b"" if self._is_continuing else event.raw
        if kind == "message_delta" and self._earlier_usage:
            known = {
                n: count for n, count in mapping(data.get("usage")).items() if count is not None
            }
            usage = add_usage(self._input_usage | known, self._earlier_usage)
            return event.with_data(data | {"usage": usage})
        if (index := typed(data.get("index"), int)) is None:
            return event.raw
        if kind == "content_block_start":
            # The client will never resend the prompt of a call that continues a text.
            is_thinking = mapping(data.get("content_block")).get("type") in _THINKING
            if not (is_thinking and self._is_continuing):
                self._indexes[index], self._blocks_sent = self._blocks_sent, self._blocks_sent + 1
        if index not in self._indexes:
            return b""
        is_same = self._indexes[index] == index
        return event.raw if is_same else event.with_data(data | {"index": self._indexes[index]})

    def _end_call(self, held: list[Event]) -> bytes:
        begun = [event for event in held if event.data.get("index") in list(self._indexes)]
        last = b"".join(map(self._write, begun))
        self._indexes, self._is_continuing = {}, self._has_started
        return last
