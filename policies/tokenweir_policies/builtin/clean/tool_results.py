"""Shortens a tool's result without loss. Files, code and shell output stay as they are."""

import contextlib
import re
from collections.abc import Sequence
from typing import Any

import msgspec

from tokenweir_policies.builtin.clean.tables import AmbiguousError, tabulate
from tokenweir_policies.text.exact_json import read_container, write
from tokenweir_policies.text.tool_output import Source

VERSION = 2
"""Version 1 dropped colour codes and did not label tables. It is kept for the results of a
conversation that began under it, since signed thinking binds them as they were first sent."""

# Left as escapes, so that the model can still see them.
_INVISIBLE = re.compile("[\xa0\xad\u200b\u200e\u200f\u2028-\u202f\u2060-\u2069\ufeff]")
_COLOUR = re.compile(r"\x1b\[[0-9;:]*[mK]")
# How Python prints an MCP text block, which is what many agents hand to the model.
_PRINTED_RESULT = re.compile(r"(?:CallToolResult\()?(?:meta=None,? content=)?\[TextContent\(")
_PRINTED_TEXT_BLOCK = re.compile(
    r"""(?<=type='text', text=)(['"])((?:(?!\1)[^\\]|\\.)*+)(\1|\\?\Z)"""
)
_PRINTED_ESCAPE = re.compile(r"\\(x[0-9a-f]{2}|u(?!d[89a-f])[0-9a-f]{4}|U000[0-9a-f]{5}|.)")
_STRING = r'"(?:[^"\\\n]++|\\.)*+'
# Agent frameworks cut long results off. This is indented JSON up to such a cut.
_CUT_OFF_JSON = re.compile(
    rf'(?=[\[{{][ \r]?\n)((?:{_STRING}"|[\[\]{{}}:,\s]'
    r"|-?\d[\d.eE+-]*+(?=\s*[,\]}])|true|false|null)*+)"
)
_SPACE_OUTSIDE_STRINGS = re.compile(rf'({_STRING}")|\s+')
_MAX_REMARK_CHARS = 200
_OPEN_TEXT_BLOCK = '"type":"text","text":'
_WHOLE_CHARACTERS = re.compile(r'"(?:[^"\\\n]++|\\u[0-9a-fA-F]{4}|\\["\\/bfnrt])*+')
_MIN_UNESCAPED_LINES, _LONG_QUOTE = 4, '"""'
_PRINTED_LETTERS = {"n": "\n", "r": "\r", "t": "\t", "'": "'", "\\": "\\"}


def compact(text: str, source: Source, version: int = VERSION) -> str:
    is_labelled = version > 1
    if source == "data":
        if (compacted := _compact_json(text, is_labelled)) is not None:
            return compacted
        if _PRINTED_RESULT.match(text):
            text = _PRINTED_TEXT_BLOCK.sub(lambda b: _compact_printed_block(b, is_labelled), text)
    return _COLOUR.sub("", text) if version == 1 and source != "file" else text


def keep_fields(text: str, paths: Sequence[str]) -> str:
    """Keeps the listed fields of a JSON result. One with none of them, such as an error, stays."""
    kept = _select(read_container(text), [path.split(".") for path in paths])
    return text if kept is msgspec.UNSET else write(kept)


def _select(value: Any, paths: list[list[str]]) -> Any:
    """A path may start at any depth, and passes through arrays."""
    if isinstance(value, list):
        items = [_select(item, paths) for item in value]
        if all(item is msgspec.UNSET for item in items):
            return msgspec.UNSET
        return [
            whole if item is msgspec.UNSET else item
            for item, whole in zip(items, value, strict=True)
        ]
    if not isinstance(value, dict):
        return msgspec.UNSET
    kept = {}
    for key, member in value.items():
        rests = [path[1:] for path in paths if path[0] == key]
        selected = member if [] in rests else _select(member, rests or paths)
        if selected is not msgspec.UNSET:
            kept[key] = selected
        elif rests and not member:
            kept[key] = member  # an empty list is an answer too
    return kept or msgspec.UNSET


def _compact_json(text: str, is_labelled: bool) -> str | None:
    if (value := read_container(text)) is None:
        return _minify_cut_off(text)
    value = _unwrap_text_blocks(value)
    with contextlib.suppress(AmbiguousError):
        value = tabulate(value, is_labelled=is_labelled)
    written = write(value)
    return (
        _INVISIBLE.sub(lambda char: f"\\u{ord(char[0]):04x}", written) if is_labelled else written
    )


def _minify_cut_off(text: str, may_unwrap: bool = True) -> str | None:
    """Drops the indentation, and leaves the cut as visible as it was."""
    is_closed = "\n}" in text or "\n]" in text
    if is_closed or not (whole := _CUT_OFF_JSON.match(text)):
        return None
    rest = text[whole.end() :]
    # What follows is the value that was cut, and at most a remark that says so.
    remark = rest.partition("\n")[2].strip()
    if "\n" in remark or len(remark) > _MAX_REMARK_CHARS:
        return None
    head = _SPACE_OUTSIDE_STRINGS.sub(r"\1", whole[0])
    if may_unwrap and head.endswith(_OPEN_TEXT_BLOCK) and (string := _WHOLE_CHARACTERS.match(rest)):
        with contextlib.suppress(msgspec.DecodeError):
            inner = msgspec.json.decode(string[0] + '"')
            if (minified := _minify_cut_off(inner, may_unwrap=False)) is not None:
                return head + minified + rest[string.end() :]
    return head + rest


def _unwrap_text_blocks(value: Any) -> Any:
    """An MCP text block that holds JSON holds it as JSON, and no longer as an escaped string."""
    blocks = value.get("content") if isinstance(value, dict) else value
    if isinstance(blocks, list):
        for block in blocks:
            is_text = isinstance(block, dict) and block.get("type") == "text"
            if is_text and isinstance(block.get("text"), str):
                block["text"] = read_container(block["text"]) or block["text"]
    return value


def _compact_printed_block(block: re.Match[str], is_labelled: bool) -> str:
    text = _PRINTED_ESCAPE.sub(_unescape, block[2])
    if (compacted := _compact_json(text, is_labelled)) is not None:
        return compacted
    if text.count("\n") < _MIN_UNESCAPED_LINES or _LONG_QUOTE in text:
        return block[0]
    return _LONG_QUOTE + text + (_LONG_QUOTE if block[3] == block[1] else "")


def _unescape(escape: re.Match[str]) -> str:
    code = escape[1]
    return chr(int(code[1:], 16)) if len(code) > 1 else _PRINTED_LETTERS.get(code, escape[0])
