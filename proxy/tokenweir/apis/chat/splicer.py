"""Joins Chat Completions streams."""

from tokenweir.apis.message_content import read_content
from tokenweir.apis.splicer import Event, Json, Kind, StreamSplicer
from tokenweir.apis.usage import add_usage
from tokenweir.apis.values import mapping, typed
from tokenweir_policies.core.decision import OwnTool


class ChatSplicer(StreamSplicer):
    def __init__(self, tool: OwnTool) -> None:
        super().__init__(tool)
        self._head: Json = {}
        """What identifies the reply that the client has begun to receive."""
        self._is_continuing = False

    def _classify(self, event: Event) -> tuple[Kind, str]:
        choice = _choice_of(event.data)
        delta = mapping(choice.get("delta"))
        text = read_content(delta.get("content"))[0]
        if delta.get("tool_calls") or delta.get("function_call"):
            return Kind.CALL, text
        is_done = not event.data and b"[DONE]" in event.raw
        if choice.get("finish_reason") or event.data.get("error") or is_done:
            return Kind.END, text
        if text:
            return Kind.TEXT, text
        if delta.get("reasoning_details") or delta.get("thinking_blocks"):
            return Kind.SIGNED, ""
        is_thought = delta.get("reasoning_content") or delta.get("reasoning")
        return Kind.THOUGHT if is_thought else Kind.OTHER, ""

    def _write(self, event: Event) -> bytes:
        data = event.data
        if not self._head and data.get("id"):
            self._head = {name: data[name] for name in ("id", "created") if name in data}
        if not self._earlier_usage or not data or "error" in data:
            return event.raw
        if data.get("usage"):
            data["usage"] = add_usage(data["usage"], self._earlier_usage)
        if self._is_continuing:
            # SDKs join the pieces of every text in a delta, the role included.
            mapping(_choice_of(data).get("delta")).pop("role", None)
        return event.with_data(data | self._head)

    def _end_call(self, held: list[Event]) -> bytes:
        self._is_continuing = bool(self._head or self.text_sent)
        return b""


def _choice_of(data: Json) -> Json:
    return mapping((typed(data.get("choices"), list) or [None])[0])
