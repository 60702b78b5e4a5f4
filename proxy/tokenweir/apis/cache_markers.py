"""Reads and writes the markers that tell a vendor what to cache."""

import re
from collections.abc import Iterator

from msgspec import Raw

from tokenweir.apis.raw_json import encode, read_field
from tokenweir_policies.core.conversation import END, Marks

Part = dict[str, Raw]

MARKER_FIELDS = ("cache_control", "prompt_cache_breakpoint")
HAS_MARKER = re.compile(rb'"(?:cache_control|prompt_cache_breakpoint)"\s*:\s*\{')
CACHE_FIELDS = ("cache_control", "prompt_cache_options", "prompt_cache_retention")
"""The request's own fields that bear on caching."""
MARKER = {"cache_control": Raw(b'{"type":"ephemeral"}')}
THINKING_PARTS = ("thinking", "redacted_thinking", "refusal")

_BREAKPOINT = {"prompt_cache_breakpoint": Raw(b'{"mode":"explicit"}')}
_USUAL_MARKER = re.compile(
    rb'"cache_control"\s*:\s*\{\s*(?:"ttl"\s*:\s*"5m"\s*,\s*)?"type"\s*:\s*"ephemeral"'
    rb'(?:\s*,\s*"ttl"\s*:\s*"5m")?(?![^{}]*"ttl")'
)
_LIFETIME = re.compile(rb'(?:"ttl"\s*:\s*|^prompt_cache_retention)"(\d{1,3}[hm])"')


def lifetime_in(raw: bytes) -> str:
    """The lifetime that the last marker in `raw` asks for."""
    return found[-1].decode() if (found := _LIFETIME.findall(raw)) else ""


def with_lifetime(raw: bytes, lifetime: str) -> bytes:
    """Makes each marker of the usual lifetime ask for a longer one."""
    longer = b'"cache_control":{"type":"ephemeral","ttl":"%b"' % lifetime.encode()
    return _USUAL_MARKER.sub(longer, raw)


def with_marks(parts: list[Part], marks: Marks) -> list[Part] | None:
    """None if a marker would fall on empty text or on thinking, which vendors refuse."""
    pieces = dict(_divided(parts, marks.cuts))
    if pieces:
        pieces[END] = pieces[max(pieces)]
    for offset in marks.marked:
        if offset not in pieces or not _takes_marker(pieces[offset]):
            return None
        pieces[offset].update(_BREAKPOINT if marks.as_breakpoints else MARKER)
    pieces.pop(END, None)
    return list(pieces.values())


def _divided(parts: list[Part], cuts: tuple[int, ...]) -> Iterator[tuple[int, Part]]:
    """Each piece and where it ends, in a text that has a line break after every part."""
    start = 0
    for part in parts:
        text, taken = read_field(part, "text", str) or "", 0
        for cut in (each - start for each in cuts):
            if 0 < cut < len(text) and text[taken:cut].strip() and text[cut:].strip():
                yield start + cut, part | {"text": Raw(encode(text[taken:cut]))}
                taken = cut
        start += len(text) + 1
        yield start, part | {"text": Raw(encode(text[taken:]))} if taken else dict(part)


def _takes_marker(part: Part) -> bool:
    if "text" in part:
        return bool((read_field(part, "text", str) or "").strip())
    return read_field(part, "type", str) not in THINKING_PARTS
