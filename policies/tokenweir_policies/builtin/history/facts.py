"""Pinned facts: what code copies out of old turns, since a summary cannot be trusted to.

A value that means nothing alone (an amount, a date, a port) is pinned in its whole paragraph, or
not at all: a part of a statement can say the opposite of the whole. A name (an order number, a
path, a name in code) states nothing, and is only listed.
"""

import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from tokenweir_policies.core.conversation import Message
from tokenweir_policies.core.tokens import count_tokens
from tokenweir_policies.text.exact_json import read_container, write
from tokenweir_policies.text.identifiers import FENCED_CODE, identifiers

_OMITTED = "[…]"
_MAX_VALUE_CHARS = 100
_MAX_PARAGRAPH_CHARS, _MAX_SENTENCE_CHARS, _MAX_NEIGHBOUR_CHARS = 600, 1200, 300
_MAX_STATEMENT_TOKENS = 2000
# The names in a text past this length would not fit among the pinned facts anyway.
_MAX_SCANNED_CHARS = 400_000

_FENCES = re.compile(FENCED_CODE)
_PARAGRAPH_END = re.compile(r"\n[ \t\r]*+\n")
_SENTENCE_END = re.compile(r"(?<=[a-z\d)]{2}[.!?])\s++(?=[A-Z])|(?<=[。！？])")
_INTRODUCES = re.compile(r"[:：]\W{0,3}$|^\s*#")
_LISTING_LINE = re.compile(
    r"(?m)^[ \t]*+\d++[\t:](?![\d ])|^[-dl][-rwxs]{9}|^[^\s:]++:\d++[:-](?!\d)|^(?:@@|[+-]{3} )"
)
_CODE_MARK = re.compile(r"[a-z_]\((?!s\))|[={}\\]|::")
_CHARS_PER_CODE_MARK = 40
_URL = re.compile(r"https?://[!-~]+")
_MONTH = "January|February|March|April|June|July|August|September|October|November|December"
# Codes, amounts, dates, times and addresses.
_VALUE = re.compile(
    r"(?<![A-Za-z_/.:\d])(?:\d{4}|\d+[.,:/-]\d\d"
    r"|\d+ ?(?:[元块折月日号点]|[ap]m\b|%(?!\])|USD|EUR|RMB))"
    rf"|[$€£¥￥#] ?\d|(?<![a-z])[A-Z]-?\d|_\d{{3}}|\w@\w|\b(?:{_MONTH}|May(?= \d))\b"
    r"|[一二两三四五六七八九十百千万]{1,8}(?:元|块|月|日|号|点半)|(?:周|星期)[一二三四五六日天]"
)
_PLAIN_NUMBER = re.compile(r"[\d.]{4}|\d\d:\d\d")
_NUMBER = re.compile(r"[\d.:/-]{1,10}")
_LINE_NUMBER = re.compile(r"(?m)^\d{1,5}:(?=[A-Za-z])|(?<=\.\w\w):\d{1,5}:(?=[A-Za-z])")
# What a later call may take from a result that is not JSON: `key: value`, or a quoted word.
_LABELLED = re.compile(
    r"""(?m)^[ \t-]*["']?\w[\w ]{0,30}["']?: +["']?([^\W\d][^\n"'(){}]{2,60}?)["']?,?$"""
    r"""|"\w+": ?"([^\n"]{3,80})"|["'\[]([A-Za-z][\w-]{2,40})(?:["'](?!:)|\()"""
)
_ESCAPED_BREAK = re.compile(r"(?<!\\)\\++n")
_NAME_JOINT = re.compile(r"[./:]")


class Facts(NamedTuple):
    statements: str
    """The paragraphs that hold values, or a JSON record without its long texts."""
    statement_tokens: int
    stated: frozenset[str]
    """The names that the statements hold."""
    names: tuple[str, ...]
    """The names to list where the statements do not stand."""
    tokens: int
    """Of the statements and the other names together."""


def facts_of(message: Message) -> Facts:
    facts: Facts | None = message.derived.get(Facts)
    if facts is None:
        facts = message.derived[Facts] = _extract(message)
    return facts


def names_in(message: Message) -> list[str]:
    """Every identifier in a message's text, and the short values of a tool's result."""
    names: list[str] | None = message.derived.get(names_in)
    if names is None:
        text = message.text[:_MAX_SCANNED_CHARS]
        found = identifiers(_LINE_NUMBER.sub(" ", text))
        if message.role == "tool":
            plain = _ESCAPED_BREAK.sub("\n", text).replace("\\", "")
            found += map("".join, _LABELLED.findall(plain))
        names = [name for name in dict.fromkeys(found) if not _PLAIN_NUMBER.fullmatch(name)]
        message.derived[names_in] = names
    return names


def unread_bytes(messages: Iterable[Message]) -> int:
    return sum(len(message.raw) for message in messages if names_in not in message.derived)


def without_parts(names: Iterable[str], visible: frozenset[str] | set[str]) -> list[str]:
    """The names that neither a visible name nor a longer one already spells out."""
    kept = dict.fromkeys(name for name in names if name not in visible)
    for name in [*kept, *visible]:
        for joint in _NAME_JOINT.finditer(name):
            kept.pop(name[: joint.start()], None)
            kept.pop(name[joint.end() :], None)
    return list(kept)


def join_names(names: Iterable[str]) -> str:
    return " ".join(f'"{name}"' if " " in name else name for name in names)


def _extract(message: Message) -> Facts:
    text = message.text[:_MAX_SCANNED_CHARS]
    if (record := read_container(text)) is not None:
        statements = write(_short_values(record))
    else:
        statements = _statements(text)
    if (tokens := count_tokens(statements)) > _MAX_STATEMENT_TOKENS:
        statements, tokens = "", 0
    quoted = (piece for piece in statements.split('"') if len(piece) <= _MAX_VALUE_CHARS)
    stated = frozenset((*identifiers(statements), *quoted))
    # A number that a statement explains must not appear without it.
    names = [n for n in names_in(message) if n not in stated or not _NUMBER.fullmatch(n)]
    others = count_tokens(join_names(without_parts(names, stated)))
    return Facts(statements, tokens, stated, tuple(names), tokens + others)


def _short_values(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _short_values(member) for key, member in value.items()}
    if isinstance(value, list):
        return [_short_values(item) for item in value]
    if isinstance(value, str) and len(value) > _MAX_VALUE_CHARS:
        return _statements(value) or _OMITTED
    return value


def _statements(text: str) -> str:
    """Each comes with the line that introduces it, and with the next, which may correct it."""
    units = list(statements_in(_FENCES.sub(_OMITTED, text)))
    chosen = set[int]()
    for at, unit in enumerate(units):
        if len(unit) <= _MAX_SENTENCE_CHARS and _VALUE.search(unit) and not _is_code(unit):
            chosen.add(at)
            if at and _INTRODUCES.search(units[at - 1][-_MAX_SENTENCE_CHARS:]):
                chosen.add(at - 1)
            if at + 1 < len(units) and len(units[at + 1]) <= _MAX_NEIGHBOUR_CHARS:
                chosen.add(at + 1)
    return "\n".join(
        units[at] if at - 1 in chosen or not at else f"{_OMITTED} {units[at]}"
        for at in sorted(chosen)
    )


def statements_in(text: str) -> Iterator[str]:
    """Paragraphs, and the sentences of long ones. A line break alone does not end a statement."""
    for paragraph in _PARAGRAPH_END.split(text):
        is_short = len(paragraph) <= _MAX_PARAGRAPH_CHARS
        yield from filter(
            None, map(str.strip, [paragraph] if is_short else _SENTENCE_END.split(paragraph))
        )


def _is_code(unit: str) -> bool:
    marks = len(_CODE_MARK.findall(_URL.sub("", unit)))
    return bool(_LISTING_LINE.search(unit)) or marks > max(2, len(unit) / _CHARS_PER_CODE_MARK)
