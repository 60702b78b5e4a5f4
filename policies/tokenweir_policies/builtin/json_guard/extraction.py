"""Finds the one JSON value in a model's text, and repairs its syntax.

Nothing is ever added: a value that is cut off, or one of several, gives no result.
"""

import json
import re
from typing import NamedTuple

from tokenweir_policies.builtin.json_guard.lead_ins import is_only_wrapping
from tokenweir_policies.text.exact_json import checking_decoder, is_json

_OPENING = re.compile(r"[{\[]")
_THINKING = re.compile(r"\s*<(think|thinking|reasoning)>.*?</\1>", re.DOTALL)
_WHOLE_FENCE = re.compile(r"\s*+```\w*+\s*+(.*)```\s*+", re.DOTALL)
_TOKEN = re.compile(
    r"""(?:\s++|//[^\n]*+|/\*(?s:.*?)\*/)*+(?:
        (?P<mark>[{}\[\],:，：])
      | "(?P<double>(?:[^"\\]++|\\.)*+)"
      | '(?P<single>(?:[^'\\]++|\\.)*+)'
      | [“”](?P<curly>(?:[^“”\\]++|\\.)*+)[“”]
      | (?P<number>-?\d[\d.eE+-]*+)
      | (?P<word>[^\W\d][\w$-]*+)
      | (?P<other>\S)
    )""",
    re.VERBOSE,
)
_IN_STRING = re.compile(r"""\\.|["\x00-\x1f]""")
_MARKS = {"，": ",", "：": ":"}
_WORDS = {"True": "true", "False": "false", "None": "null"}
# After this much, a bracket has opened data and not a remark in prose.
_STRING = r'"(?:[^"\\]|\\.)*+"'
_DATA_START = re.compile(
    rf"\[*+\{{{_STRING}:|\[++(?:{_STRING}|-?\d[\d.]*+|true|false|null|\{{\}}|\])[,\]]"
)
_TOKENS_TO_TELL = 12
_MAX_DEPTH = 200
_MAX_OPENINGS = 200


class Found(NamedTuple):
    text: str
    was_repaired: bool
    start: int
    end: int


def extract(text: str, opening: str = "", *, strip_prose: bool = False) -> str | None:
    """The value's text, exactly as written if it was well-formed. `opening` is `{` or `[`."""
    if thinking := _THINKING.match(text):
        text = text[thinking.end() :]
    if (fenced := _WHOLE_FENCE.fullmatch(text)) and is_json(fenced[1]):
        return fenced[1].strip()
    found = _values_in(text)
    if not strip_prose and not (
        len(found) == 1 and is_only_wrapping(text[: found[0].start], text[found[0].end :])
    ):
        return None
    values = [each for each in found if each.text.startswith(opening)]
    # Beside real data, `[1]` is a citation and `{}` a figure of speech.
    telling = [each for each in values if '"' in each.text]
    values = telling or [each for each in values if each.text[0] == "{"] or values
    values = list({each[:2]: each for each in values}.values())
    if len(values) > 1:
        values = [each for each in values if "{" in each.text] or values
    valid = [each for each in values if not each.was_repaired]
    if len(valid) == 1 and len(valid[0].text) == max(len(each.text) for each in values):
        values = valid
    return values[0].text if len(values) == 1 else None


def _values_in(text: str) -> list[Found]:
    """The outermost values. None at all if data breaks off, since the answer may be that one."""
    found, position = list[Found](), 0
    for _ in range(_MAX_OPENINGS):
        if (opening := _OPENING.search(text, position)) is None:
            return found
        start = opening.start()
        try:
            position = checking_decoder.raw_decode(text, start)[1]
            found.append(Found(text[start:position], False, start, position))
            continue
        except RecursionError:
            return []
        except ValueError:
            normalized, end = _normalize(text, start)
        if end is not None and is_json(normalized):
            found.append(Found(normalized, True, start, end))
        elif not _DATA_START.match(normalized):
            end = start + 1
        if end is None:
            return []
        position = end
    return []


def _normalize(text: str, start: int) -> tuple[str, int | None]:
    """The bracketed text at `start` in JSON's spelling, and its end if its brackets close."""
    tokens: list[str] = []
    depth, position, last_kind = 0, start, ""
    while depth < _MAX_DEPTH and (match := _TOKEN.match(text, position)):
        kind, position = match.lastgroup or "", match.end()
        token = match[kind]
        if kind in ("double", "single", "curly"):
            token = f'"{_IN_STRING.sub(_escape, token)}"'
        elif kind == "word":
            token = _WORDS.get(token, token)
        elif kind == "mark":
            token = _MARKS.get(token, token)
            if token == ":" and last_kind == "word":
                tokens[-1] = f'"{tokens[-1]}"'
            elif token in "}]" and tokens[-1] == "," and tokens[-2] not in ("{", "[", ","):
                tokens.pop()
            depth += (token in "{[") - (token in "}]")
        if kind != "mark" and last_kind != "mark":
            token = " " + token  # `1 2` must not become `12`
        tokens.append(token)
        last_kind = kind
        if not depth:
            return "".join(tokens), position
        if len(tokens) == _TOKENS_TO_TELL and not _DATA_START.match("".join(tokens)):
            break
    return "".join(tokens), None


def _escape(match: re.Match[str]) -> str:
    if match[0] == "\\'":
        return "'"
    return match[0] if len(match[0]) == 2 else json.dumps(match[0])[1:-1]
