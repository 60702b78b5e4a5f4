"""Pinned facts: what code copies verbatim out of old turns, since a summary cannot be trusted to.

A value that means nothing alone (an order number, an amount, a date) is pinned with the words
around it. A name that explains itself (a path, a name in code) is pinned bare.
"""

import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from tokenweir_policies.core.conversation import Message
from tokenweir_policies.core.tokens import count_tokens
from tokenweir_policies.text.exact_json import read_container, write
from tokenweir_policies.text.identifiers import FENCED_CODE, identifiers, word_end, word_start
from tokenweir_policies.text.tool_output import is_tool_output

_CALLED = "called "
_MAX_VALUE_CHARS = 100
_MAX_REQUEST_CHARS = 400
_CONTEXT_BEFORE, _CONTEXT_AFTER = 60, 30
# The tokens of a text past this length would not fit among the pinned facts anyway.
_MAX_SCANNED_CHARS = 400_000

_FENCES = re.compile(FENCED_CODE)
_SENTENCE_END = re.compile(r"(?<=[.!?;])\s+(?=[A-Z])|(?<=[。！？；])")
_LIST_MARK = re.compile(r"^\s*(?:[-*•#>]+|\d{1,2}[.)、])\s+|\*\*")
_LISTING_LINE = re.compile(
    r"^\s{4}|^\s*+\d++[\t:-](?![\d ])|^[-dl][-rwxs]{9}|^[^\s:]++:\d++[:-](?!\d)"
    r"|^(?:@@|[+-]{3}|<\w++>)"
)
_CODE_MARK = re.compile(r"[a-z_]\((?!s\))|[={}\\]|::")
_URL = re.compile(r"https?://[!-~]+")
_MONTH = "January|February|March|April|June|July|August|September|October|November|December"
# Codes, amounts, dates, times and addresses.
_VALUE = re.compile(
    r"(?<![A-Za-z_/.:\d])(?:\d{4}|\d+[.,:/-]\d\d"
    r"|\d+ ?(?:[元块折月日号点]|[ap]m\b|%(?!\])|USD|EUR|RMB))"
    rf"|[$€£¥￥#] ?\d|(?<![a-z])[A-Z]-?\d|_\d{{3}}|\w@\w|\b(?:{_MONTH}|May(?= \d))\b"
    r"|[一二两三四五六七八九十百千万]{1,8}(?:元|块|月|日|号|点半)|(?:周|星期)[一二三四五六日天]"
)
# From a person, any number is a fact: a seat, an age, a party of four.
_SPOKEN_VALUE = re.compile(
    rf"{_VALUE.pattern}|(?<![A-Za-z_/.\d])\d|[二两三四五六七八九十]{{1,3}}[岁位人天晚]"
)
# Out of its line, a file's size or a line number tells nothing.
_SMALL_NUMBER = re.compile(r"[\d.]{4}|\d\d:\d\d")
_LINE_NUMBER = re.compile(r"(?m)^\d{1,5}:(?=[A-Za-z])|(?<=\.\w\w):\d{1,5}:(?=[A-Za-z])")
_NUMBER = re.compile(r"\d+(?:[.:]\d+)*")
# What a later call may take from a result that is not JSON: `key: value`, or a quoted word.
_LABELLED = re.compile(
    r"""(?m)^[ \t-]*["']?\w[\w ]{0,30}["']?: +["']?([^\W\d][^\n"'(){}]{2,60}?)["']?,?$"""
    r"""|"\w+": ?"([^\n"]{3,80})"|["'\[]([A-Za-z][\w-]{2,40})(?:["'](?!:)|\()"""
)
# Comma-separated rows mean nothing apart, and are pinned whole.
_DATA_ROWS = re.compile(
    r'(?:(?:\n|(?<!\\)\\++n)(?=[\w"][^\n\\]{0,200}\d)(?:[^\n\\,]{0,80}+,){3}[^\n\\]*+){3,}'
)
_MAX_ROWS_CHARS = 2_000
_ESCAPED_BREAK = re.compile(r"(?<!\\)\\++n")


class Facts(NamedTuple):
    statements: tuple[str, ...]
    """Values in their context."""
    names: tuple[str, ...]
    """Every identifier in the message, and the short values of a tool's result."""


def facts_of(message: Message, has_tools: bool) -> Facts:
    facts: Facts | None = message.derived.get((Facts, has_tools))
    if facts is None:
        facts = message.derived[Facts, has_tools] = _extract(message, has_tools)
    return facts


def unread_bytes(messages: Iterable[Message]) -> int:
    return sum(len(m.raw) for m in messages if (Facts, m.role == "tool") not in m.derived)


def bare_names(names: Iterable[str], statements: Sequence[str]) -> list[str]:
    """The names that neither a statement nor a longer name already spells out."""
    names = list(dict.fromkeys(names))
    text = "\n".join(statements)
    covered = {*identifiers(text), *text.split('"')}
    for name in [*names, *covered]:
        cuts = [at for at, char in enumerate(name) if char in "./:"]
        covered.update(name[:at] for at in cuts)
        covered.update(name[at + 1 :] for at in cuts)
    return [name for name in names if name not in covered]


def join_names(names: Iterable[str]) -> str:
    return " ".join(f'"{name}"' if " " in name else name for name in names)


def pin(messages: Sequence[Message], has_tools: bool, max_tokens: int) -> str:
    """The facts of `messages`, oldest first. When room is short, identifiers outlast context."""
    facts = [(message.role, facts_of(message, has_tools)) for message in messages]
    given = "\n".join(
        line for role, each in facts if role != "assistant" for line in each.statements
    )
    numbers = set(_NUMBER.findall(given))
    lines = _latest(
        f"{role}: {line}"
        for role, each in facts
        for line in each.statements
        if role != "assistant" or not _only_repeats(line, numbers)
    )
    # What was said outlasts what merely passed by in a listing.
    in_passing = [name for _, each in facts for name in each.names]
    said = [name for role, each in facts if role == "assistant" for name in each.names]
    stated = identifiers("\n".join(lines))
    given_by_user = identifiers("\n".join(line for line in lines if line.startswith("user: ")))
    names = _latest([*in_passing, *stated, *said, *given_by_user])

    text = _render(lines, names)
    if count_tokens(text) <= max_tokens:
        return text
    spare = max_tokens - count_tokens(" ".join(bare_names(names, ())))
    by_value = sorted(lines, key=lambda line: line.startswith("user: "))
    fitting = set(_last_that_fit(by_value, max(spare, max_tokens // 4)))
    lines = [line for line in lines if line in fitting]
    room = max_tokens - count_tokens("\n".join(lines))
    return _render(lines, _last_that_fit(bare_names(names, lines), room))


def _only_repeats(statement: str, numbers: set[str]) -> bool:
    """Whether the assistant merely read back what a user or a tool had given it."""
    found = _NUMBER.findall(statement)
    return bool(found) and not statement.startswith(_CALLED) and numbers.issuperset(found)


def _render(lines: list[str], names: list[str]) -> str:
    bare = bare_names(names, lines)
    return "\n".join([*lines, "Also named: " + join_names(bare)] if bare else lines)


def _latest(items: Iterable[str]) -> list[str]:
    """Each item once, where it last appeared."""
    return list(dict.fromkeys(reversed(list(items))))[::-1]


def _last_that_fit(items: list[str], max_tokens: int) -> list[str]:
    kept = []
    for item in reversed(items):
        if (tokens := count_tokens(" " + item)) <= max_tokens:
            kept.append(item)
            max_tokens -= tokens
    return kept[::-1]


def _extract(message: Message, has_tools: bool) -> Facts:
    text = message.text[:_MAX_SCANNED_CHARS]
    names = identifiers(_LINE_NUMBER.sub(" ", text))
    if is_tool_output(message):
        names = [name for name in names if not _SMALL_NUMBER.fullmatch(name)]
    if (record := read_container(text)) is not None:
        statements = [write(_short_values(record))]
    elif has_tools and message.role != "assistant" and len(text) <= _MAX_REQUEST_CHARS:
        # Tool arguments come from here, and need not look like identifiers: a city, a surname.
        statements = [" ".join(text.split())] if text.strip() else []
    else:
        statements = _statements(text, message.role == "user" and not is_tool_output(message))
    if message.role == "tool":
        plain = _ESCAPED_BREAK.sub("\n", text).replace("\\", "")
        names += dict.fromkeys(map("".join, _LABELLED.findall(plain)))
        statements += [rows[:_MAX_ROWS_CHARS] for rows in _DATA_ROWS.findall(text)]
    for call in message.calls:
        arguments = read_container(call.arguments)
        shown = write(_short_values(arguments)) if arguments is not None else "…"
        statements.append(f"{_CALLED}{call.name} {shown}")
        names += identifiers(call.arguments[:_MAX_SCANNED_CHARS])
    return Facts(tuple(statements), tuple(names))


def _short_values(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _short_values(member) for key, member in value.items()}
    if isinstance(value, list):
        return [_short_values(item) for item in value]
    if isinstance(value, str) and len(value) > _MAX_VALUE_CHARS:
        return value[: word_start(value, _CONTEXT_BEFORE)] + "…"
    return value


def _statements(text: str, is_spoken: bool) -> list[str]:
    found, values = [], _SPOKEN_VALUE if is_spoken else _VALUE
    for line in _FENCES.sub("\n", text).splitlines():
        if values.search(line):
            for sentence in _SENTENCE_END.split(_LIST_MARK.sub("", line)):
                if not _is_code(sentence, marks_needed=3 if is_spoken else 1):
                    found += _values_in_context(sentence, values)
    return list(dict.fromkeys(found))


def _is_code(sentence: str, marks_needed: int) -> bool:
    if _LISTING_LINE.match(sentence):
        return True
    return len(_CODE_MARK.findall(_URL.sub("", sentence))) >= marks_needed


def _values_in_context(sentence: str, values: re.Pattern[str]) -> list[str]:
    spans: list[list[int]] = []
    for value in values.finditer(sentence):
        start, end = value.start() - _CONTEXT_BEFORE, value.end() + _CONTEXT_AFTER
        if spans and start <= spans[-1][1]:
            spans[-1][1] = end
        else:
            spans.append([max(0, start), end])
    return [
        sentence[word_start(sentence, start) : word_end(sentence, end)].strip()
        for start, end in spans
    ]
