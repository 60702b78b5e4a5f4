"""The tool by which the model gets back what was left out."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec

TOOL_NAME = "recall_earlier_turns"
DEFINITION = {
    "name": TOOL_NAME,
    "description": (
        "Brings back the earlier turns marked [Left out]. Call it before you answer if you need "
        "their wording or any detail that you cannot see; never guess. With no arguments it brings "
        "back everything."
    ),
    "parameters": {
        "type": "object",
        "properties": {
            "turns": {"type": "array", "items": {"type": "integer"}},
            "query": {"type": "string", "description": "Words to search them for."},
        },
    },
}


class Wanted(NamedTuple):
    turns: set[int]
    queries: list[str]


class _Arguments(msgspec.Struct):
    turns: list[int] | None = None
    query: str | None = None


def read_arguments(calls: Sequence[str]) -> Wanted | None:
    """None for everything, which is also what unreadable arguments get."""
    wanted = Wanted(set(), [])
    for text in calls:
        try:
            given = msgspec.json.decode(text, type=_Arguments, strict=False)
        except (msgspec.DecodeError, RecursionError):
            return None
        if not given.turns and not given.query:
            return None
        wanted.turns.update(given.turns or ())
        if given.query:
            wanted.queries.append(given.query)
    return wanted
