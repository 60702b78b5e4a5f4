"""Takes lines out of the instructions, and puts them where they no longer defeat the cache."""

import dataclasses
import re
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from tokenweir_policies.core.conversation import Conversation, Message, Role, as_system_text
from tokenweir_policies.text.times import DATE_OR_TIME

Destination = Literal["instructions", "system", "user"]
"""The end of the instructions, or a closing message with that role."""

MAX_LINE_CHARS = 300
_POINTER = "(given below)"
_LABEL = re.compile(r"[A-Za-z]{4}|[\u4e00-\u9fff]{2}|\b(?i:now|is)\b")
_TIME_WORDS = re.compile(r"\b[A-Z]{1,5}\b|\b\w+/\w+|\([^)]*\)|[A-Z][a-z]+ (?:Standard )?Time\b")
_PART_OF_A_WHOLE = re.compile(r"""\s*["'|{\[]""")
_OPENS_A_BLOCK = re.compile(r"(?:[:：{\[]|^\s*<[^/>]+>)\s*$")


class Line(NamedTuple):
    """A line of the instructions without its line break, or one sentence of a long line."""

    message: int
    start: int
    text: str


def stands_alone(message: Message, line: Line) -> bool:
    """False for a bare value, and for a line that owes its sense to a table or a heading."""
    text = line.text
    if _PART_OF_A_WHOLE.match(text) or not _has_label(text):
        return False
    above = _lines_above(message, line)
    is_nested = bool(above) and _indent(text) > _indent(above[0]) and len(above) > 1
    is_listed = text.lstrip().startswith(("-", "*", "•")) or is_nested
    return not (is_listed and _heading(message, line))


def move(
    prompt: Conversation, lines: Iterable[tuple[Line, Destination]]
) -> tuple[Conversation, int]:
    """The new prompt, and the tokens before the first line that moved."""
    lines = sorted(lines)
    while lines and lines[-1][1] == "instructions" and _is_last(prompt, lines):
        lines.pop()
    if not lines:
        return prompt, prompt.tokens
    messages, notes = list(prompt.messages), dict[Destination, list[str]]()
    for at in {line.message for line, _ in lines}:
        taken = [line for line, _ in lines if line.message == at]
        messages[at] = _without(prompt, messages[at], taken)
    for line, destination in lines:
        notes.setdefault(destination, []).append(_note(prompt.messages[line.message], line))
    moved = prompt.with_messages(messages)
    for destination, texts in notes.items():
        moved = _with_note(moved, destination, "\n".join(texts))
    first = lines[0][0]
    holder = prompt.messages[first.message]
    return moved, prompt.tokens_before(first.message) + holder.tokens * first.start // len(
        holder.text
    )


def _is_last(prompt: Conversation, lines: Sequence[tuple[Line, Destination]]) -> bool:
    """Whether nothing follows the last of `lines` but what stays at the end with it."""
    line = lines[-1][0]
    following = prompt.messages[line.message].text[line.start + len(line.text) :]
    return line.message == prompt.instructions_end - 1 and len(following) < MAX_LINE_CHARS


def _with_note(prompt: Conversation, destination: Destination, text: str) -> Conversation:
    if destination == "instructions":
        return prompt.with_instruction(text)
    role: Role = destination
    closing = prompt.dialect.compose_closing(
        role, text if role == "system" else as_system_text(text)
    )
    return dataclasses.replace(prompt, closing=closing)


def _without(prompt: Conversation, message: Message, lines: list[Line]) -> Message:
    """Offsets count a line break after each part, as `Message.text` does."""
    start = 0

    def edit(part: str) -> str:
        nonlocal start
        first, start = start, start + len(part) + 1
        for line in reversed(lines):
            if first <= line.start < start:
                at = line.start - first
                before, after = part[:at], part[at + len(line.text) :]
                if not stands_alone(message, line):
                    part = before + _stub(line.text) + after
                elif not before or before.endswith("\n"):
                    part = before + after.removeprefix("\r").removeprefix("\n")
                else:
                    part = before + after
        # Vendors refuse empty text, and other policies count on the messages keeping their places.
        return part if part.strip() or start - first == len(part) + 1 else _POINTER

    return prompt.dialect.edit_text(message, edit)


def _stub(text: str) -> str:
    """What stays in the place of a line whose sense depends on that place."""
    found = list(DATE_OR_TIME.finditer(text))
    return text[: found[0].start()] + _POINTER + text[found[-1].end() :].removeprefix("Z")


def _note(message: Message, line: Line) -> str:
    if stands_alone(message, line) or not (heading := _heading(message, line)):
        return line.text.strip()
    tag = re.fullmatch(r"<(\w[\w-]*)[^>]*>", heading)
    return f"{heading}\n{line.text.strip()}" + (f"\n</{tag[1]}>" if tag else "")


def _heading(message: Message, line: Line) -> str:
    """The line above that says what this one is about."""
    above = _lines_above(message, line)
    if not _has_label(line.text):
        return above[0].strip()[-MAX_LINE_CHARS:] if above else ""
    for each in above:
        if _OPENS_A_BLOCK.search(each):
            return each.strip()[-MAX_LINE_CHARS:]
        if _indent(each) < _indent(line.text) or each.lstrip()[0] != line.text.lstrip()[0]:
            break
    return ""


def _lines_above(message: Message, line: Line) -> list[str]:
    """The nearest first."""
    text = message.text[max(0, line.start - 10 * MAX_LINE_CHARS) : line.start]
    return [each for each in reversed(text.splitlines()) if each.strip()]


def _has_label(text: str) -> bool:
    return bool(_LABEL.search(_TIME_WORDS.sub("", DATE_OR_TIME.sub(" ", text))))


def _indent(text: str) -> int:
    return len(text) - len(text.lstrip())
