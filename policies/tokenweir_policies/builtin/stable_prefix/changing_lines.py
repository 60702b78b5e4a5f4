"""Finds the short lines in which two copies of an app's instructions differ."""

from array import array
from itertools import accumulate
from zlib import crc32

import msgspec

from tokenweir_policies.builtin.stable_prefix.context import MAX_LINE_CHARS, is_quoted, stands_alone
from tokenweir_policies.builtin.stable_prefix.moving import Piece
from tokenweir_policies.core.context import PolicyContext
from tokenweir_policies.core.conversation import Conversation
from tokenweir_policies.core.records import encode, store_key
from tokenweir_policies.templates.identity import LEARNING_SECONDS

_MAX_LINES, _MAX_CHANGING = 1000, 8
# Copies of one template are told from others by the longest of this many lines at their start.
_ANCHOR_LINES = 20


class _Copy(msgspec.Struct, frozen=True, array_like=True):
    hashes: bytes
    changing: list[int]


_decode = msgspec.msgpack.Decoder(_Copy).decode


def lines_of(prompt: Conversation) -> list[Piece]:
    lines: list[Piece] = []
    for at, message in enumerate(prompt.messages[: prompt.instructions_end]):
        texts = message.text.split("\n", _MAX_LINES)[:_MAX_LINES]
        starts = accumulate([len(text) + 1 for text in texts], initial=0)
        lines += [Piece(at, *each) for each in zip(starts, texts, strict=False)]
    return lines[:_MAX_LINES]


async def find_changing(context: PolicyContext, lines: list[Piece]) -> list[int]:
    """The numbers of the lines that vary, among those that more of the same text follows."""
    hashes = array("I", [crc32(line.text.encode()) for line in lines])
    anchor = max(lines[:_ANCHOR_LINES], key=lambda line: len(line.text))
    key = store_key(context.scope, b"changing lines", anchor.text.encode())
    [stored] = await context.read_once([key])
    first = _decode(stored) if stored else _Copy(hashes.tobytes(), [])
    differing = _differing(lines, hashes, array("I", first.hashes))
    changing = sorted({*first.changing, *(differing or ())})
    if differing is None or len(changing) > _MAX_CHANGING:
        first, changing = _Copy(hashes.tobytes(), []), []
    context.store.put(key, encode(_Copy(first.hashes, changing)), LEARNING_SECONDS)
    return changing


def to_move(prompt: Conversation, line: Piece) -> Piece | None:
    """None for a line that stays. What a stranger wrote must not leave the tags that say so."""
    text, line = prompt.messages[line.message].text, line._replace(text=line.text.rstrip("\r"))
    if not 0 < len(line.text.strip()) <= MAX_LINE_CHARS or is_quoted(text, line.start):
        return None
    return line._replace(moves_whole=stands_alone(text, line.start, line.end))


def _differing(lines: list[Piece], ours: "array[int]", theirs: "array[int]") -> list[int] | None:
    """None if these are not two copies of one template."""
    differing, pending, same_chars, run = list[int](), list[int](), 0, 0
    for at, (line, mine, other) in enumerate(zip(lines, ours, theirs, strict=False)):
        if mine == other:
            same_chars, run = same_chars + len(line.text), run + len(line.text)
            if run >= MAX_LINE_CHARS:
                differing, pending = differing + pending, []
        elif len(line.text) > MAX_LINE_CHARS or len(pending) == _MAX_CHANGING:
            break
        else:
            pending, run = [*pending, at], 0
    return differing if same_chars >= MAX_LINE_CHARS else None
