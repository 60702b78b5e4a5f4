"""Compares two answers by value: labels, JSON and tool calls, whatever their spacing or key order.

Case, punctuation and code fences count, since an app that parses the answer would notice them.
"""

import hashlib
import json
import re
from collections.abc import Iterator
from decimal import Decimal
from itertools import islice
from typing import Any, NamedTuple

from tokenweir_policies.core.conversation import Choice
from tokenweir_policies.trials.evidence import WHOLE_ANSWER

_FENCED = re.compile(r"```\w*\s(.*)```", re.DOTALL)
_MAX_LABEL_WORDS, _MAX_LABEL_CHARS, _MAX_CHINESE_LABEL_CHARS = 4, 48, 12
_MAX_FIELDS, _MAX_DEPTH = 48, 8


class Value(NamedTuple):
    hashes: dict[str, str]
    """Of the whole answer and of its first fields, by hashes of their names."""
    is_free_text: bool

    def is_same(self, other: "Value") -> bool:
        return self.hashes[WHOLE_ANSWER] == other.hashes[WHOLE_ANSWER]


def value_of(choice: Choice) -> Value:
    text = choice.text.strip()
    if choice.calls:
        calls = [[call.name, _read(call.arguments)] for call in choice.calls]
        value: Any = {"calls": sorted(calls, key=repr)}
    elif fenced := _FENCED.fullmatch(text):
        value = {"fenced": _read(fenced[1])}
    else:
        value = _read(text)
    fields = {
        _hash(path): _hash(leaf) for path, leaf in islice(_leaves(value, ()), _MAX_FIELDS) if path
    }
    kind = {"kind": _hash((choice.end, bool(choice.calls)))}
    is_text = isinstance(value.get("fenced") if isinstance(value, dict) else value, _Text)
    whole = {WHOLE_ANSWER: _hash((choice.end, value))}
    return Value(whole | kind | fields, is_text and not _is_label(text))


class _Text(str):
    """What is not JSON."""

    def __repr__(self) -> str:
        return f"text {super().__repr__()}"


def _read(text: str) -> Any:
    try:
        return json.loads(
            text,
            object_pairs_hook=lambda pairs: dict(sorted(dict(pairs).items())),
            parse_float=_number,
            parse_int=_number,
        )
    except (ValueError, RecursionError, ArithmeticError):
        # Indentation can be code's meaning, so only the spacing within a line is ignored.
        lines = (re.sub(r"(?<=\S)\s+", " ", line.rstrip()) for line in text.strip().splitlines())
        return _Text("\n".join(filter(None, lines)))


def _number(text: str) -> tuple[int, str, int]:
    """The same for 1, 1.0 and 1e0, without rounding a long one."""
    sign, digits, exponent = Decimal(text).as_tuple()
    kept = "".join(map(str, digits)).rstrip("0")
    return (sign, kept, int(exponent) + len(digits) - len(kept)) if kept else (0, "", 0)


def _leaves(value: Any, path: tuple[str | int, ...]) -> Iterator[tuple[Any, Any]]:
    if isinstance(value, dict | list) and value and len(path) < _MAX_DEPTH:
        for name, member in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(member, (*path, name))
    else:
        yield path, value


def _is_label(text: str) -> bool:
    max_chars = _MAX_LABEL_CHARS if text.isascii() else _MAX_CHINESE_LABEL_CHARS
    return len(text) <= max_chars and len(text.split()) <= _MAX_LABEL_WORDS


def _hash(value: Any) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]
