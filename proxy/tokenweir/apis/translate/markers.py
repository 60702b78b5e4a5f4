"""A client's cache markers, as Anthropic takes them."""

from collections.abc import Mapping, Sequence
from typing import Any

from tokenweir.apis.values import mapping

Block = dict[str, Any]

MARKER = "cache_control"
EPHEMERAL = {"type": "ephemeral"}
_MAX_MARKERS = 4


def marker_of(holder: Mapping[str, Any]) -> Block:
    """The marker of a message, part, call or tool, as fields to add to a block."""
    marker = holder.get(MARKER) or mapping(holder.get("function")).get(MARKER)
    marker = marker or (holder.get("prompt_cache_breakpoint") and EPHEMERAL)
    return {MARKER: marker} if marker else {}


def unmarked(block: Block) -> Block:
    return {key: block[key] for key in block if key != MARKER} if MARKER in block else block


def mark_last(blocks: list[Block], marker: Block) -> None:
    if blocks and marker and MARKER not in blocks[-1]:
        blocks[-1] = blocks[-1] | marker


def drop_surplus(lists: Sequence[list[Block]], used_elsewhere: int) -> None:
    """Keeps the first marker, which other conversations share, and the latest ones."""
    marked = [(each, at) for each in lists for at, block in enumerate(each) if MARKER in block]
    surplus = len(marked) + used_elsewhere - _MAX_MARKERS
    for blocks, at in marked[1 : 1 + max(0, surplus)]:
        blocks[at] = unmarked(blocks[at])
