"""Finds the lines at which a message stops being like earlier ones that began the same way.

A text is divided into spans that double in length, each stored under the hash of all that comes
before it. So a text of any size takes a dozen entries at most, and the last span that is found
holds the line at which this text goes its own way. A span keeps such forks, so that they stay put
when one pair of texts happens to share a little more.
"""

import hashlib
from array import array
from collections.abc import Iterator
from typing import NamedTuple
from zlib import crc32

import msgspec

from tokenweir_policies.core.context import PolicyContext
from tokenweir_policies.core.records import KEY_BYTES, encode

_FIRST_SPAN_CHARS = 2048
_MAX_SPAN_LINES = 512
_MAX_SPANS = 12
_MAX_FORKS = 4
# A fork closer than this to the one before it would gain too little to be worth a marker.
_MIN_STEP_CHARS = 400


class _Seen(msgspec.Struct, frozen=True, array_like=True):
    lines: bytes
    """Two bytes of the hash of each line, in the last text that came this way."""
    forks: list[tuple[int, int]]
    """The length and hash of each beginning of the span after which texts have differed."""


class _Span(NamedTuple):
    key: bytes
    start: int
    text: str


class Fork(NamedTuple):
    offset: int
    is_new: bool


_decode = msgspec.msgpack.Decoder(_Seen).decode


async def find_forks(context: PolicyContext, before: bytes, text: str) -> list[Fork]:
    """Where earlier texts that followed the prefix `before` differ from this one, in order."""
    spans = list(_spans(before, text))
    stored = await context.read_once([span.key for span in spans])
    last_found = max((at for at, entry in enumerate(stored) if entry), default=-1)
    found: list[Fork] = []
    for at, (span, entry) in enumerate(zip(spans, stored, strict=True)):
        seen = _decode(entry) if entry else _Seen(b"", [])
        lines = seen.lines if at < last_found and entry else _line_hashes(span.text)
        forks = [fork for fork in seen.forks if _fork_at(span, fork[0]) == fork]
        for length, _ in sorted(forks):
            _add_fork(found, Fork(span.start + length, is_new=False))
        if at == last_found:
            length = _shared_length(span.text, lines, seen.lines)
            if _add_fork(found, Fork(span.start + length, is_new=True)):
                forks.append(_fork_at(span, length))
        kept = forks + [fork for fork in seen.forks if fork not in forks]
        context.store.put(span.key, encode(_Seen(lines, kept[:_MAX_FORKS])), context.cache_seconds)
    return found


def _spans(before: bytes, text: str) -> Iterator[_Span]:
    """Each ends with a line, and where it ends depends on nothing that follows it."""
    chain, start = hashlib.sha256(b"lines" + before), 0
    for number in range(_MAX_SPANS):
        end = text.find("\n", start + (_FIRST_SPAN_CHARS << number)) + 1 or len(text)
        span = text[start:end]
        if span.count("\n") > _MAX_SPAN_LINES:
            span = span[: -len(span.split("\n", _MAX_SPAN_LINES)[-1])]
        yield _Span(chain.digest()[:KEY_BYTES], start, span)
        if not span.endswith("\n"):
            return
        chain.update(span.encode())
        start += len(span)


def _line_hashes(text: str) -> bytes:
    return array("H", [crc32(line) & 0xFFFF for line in text.encode().split(b"\n")[:-1]]).tobytes()


def _shared_length(text: str, ours: bytes, theirs: bytes) -> int:
    pairs = zip(array("H", ours), array("H", theirs), strict=False)
    count = next(
        (at for at, (a, b) in enumerate(pairs) if a != b), min(map(len, (ours, theirs))) // 2
    )
    return len(text) - len(text.split("\n", count)[-1])


def _fork_at(span: _Span, length: int) -> tuple[int, int]:
    return length, crc32(span.text[:length].encode())


def _add_fork(found: list[Fork], fork: Fork) -> bool:
    if is_far_enough := fork.offset >= (found[-1].offset if found else 0) + _MIN_STEP_CHARS:
        found.append(fork)
    return is_far_enough
