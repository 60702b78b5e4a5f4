"""Joins Responses streams, and takes the proxy's own tool out of the request that they echo."""

from collections.abc import Sequence

from tokenweir.apis.splicer import Event, Json, Kind, StreamSplicer
from tokenweir.apis.usage import add_usage
from tokenweir.apis.values import mapping, typed
from tokenweir_policies.core.decision import OwnTool

_OPENINGS = ("response.queued", "response.created", "response.in_progress")
_ENDINGS = ("response.completed", "response.incomplete", "response.failed", "error")


class ResponsesSplicer(StreamSplicer):
    """Reasoning waits for the text too: sent back without its next item, it would be refused."""

    def __init__(self, tool: OwnTool) -> None:
        super().__init__(tool)
        self._first_id: str | None = None
        self._events_sent = 0
        self._is_continuing = False
        self._earlier_items: list[Json] = []
        """What earlier calls have added to the client's output."""
        self._items: dict[int, Json] = {}
        """The same for this call, by the vendor's index."""

    def _classify(self, event: Event) -> tuple[Kind, str]:
        kind = str(event.data.get("type"))
        if kind == "response.output_text.delta":
            return Kind.TEXT, typed(event.data.get("delta"), str) or ""
        if kind in _ENDINGS:
            return Kind.END, ""
        is_call = str(mapping(event.data.get("item")).get("type")).endswith("_call")
        return Kind.CALL if is_call or "_call_" in kind else Kind.OTHER, ""

    def _write(self, event: Event) -> bytes:
        data = event.data
        if "type" not in data:
            return event.raw
        if self._is_continuing and data["type"] in _OPENINGS:
            return b""
        if (index := typed(data.get("output_index"), int)) is not None:
            if "item" in data:
                self._items[index] = data["item"]
            data = data | {"output_index": index + len(self._earlier_items)}
        if response := mapping(data.get("response")):
            data = data | {"response": self._joined(response)}
        elif not self._is_continuing:
            self._events_sent += 1
            return event.raw
        if "sequence_number" in data:
            data["sequence_number"] = self._events_sent
        self._events_sent += 1
        return event.with_data(data)

    def _joined(self, response: Json) -> Json:
        response = without_tool(response, self._tool, self._earlier_usage)
        self._first_id = self._first_id or response.get("id")
        if not self._is_continuing:
            return response
        response["output"] = [*self._earlier_items, *(response.get("output") or ())]
        self.renamed = str(self._first_id), str(response.get("id"))
        return response | {"id": self._first_id}

    def _end_call(self, held: list[Event]) -> bytes:
        begun = [event for event in held if event.data.get("output_index") in list(self._items)]
        last = b"".join(map(self._write, begun))
        self._earlier_items += self._items.values()
        self._items, self._is_continuing = {}, self._events_sent > 0
        return last


def without_tool(response: Json, tool: OwnTool, earlier_usage: Sequence[Json]) -> Json:
    response = dict(response)
    for name in ("tools", "output"):
        if listed := typed(response.get(name), list):
            response[name] = [
                each for each in listed if not str(mapping(each).get("name")).endswith(tool.name)
            ]
    if earlier_usage and response.get("usage"):
        response["usage"] = add_usage(response["usage"], earlier_usage)
    return response
