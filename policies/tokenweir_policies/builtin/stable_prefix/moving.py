"""Takes what changes out of the instructions, and puts it where it no longer defeats the cache.

A line that stands alone moves whole. Anything else leaves a numbered reference in its place, so
that the words around it keep their sense, and a note says what the reference stands for.
"""

import dataclasses
from collections.abc import Mapping
from typing import Literal, NamedTuple

from tokenweir_policies.builtin.stable_prefix.context import MAX_LINE_CHARS
from tokenweir_policies.core.conversation import Conversation, Message, as_system_text

Destination = Literal["instructions", "system", "user"]
"""The end of the instructions, or a closing message with that role."""


class Piece(NamedTuple):
    """A line of the instructions without its line break, or a value within one."""

    message: int
    start: int
    text: str
    moves_whole: bool = False

    @property
    def end(self) -> int:
        return self.start + len(self.text)


def move(prompt: Conversation, wanted: Mapping[Piece, Destination]) -> tuple[Conversation, int]:
    """The new prompt, and the tokens before the first piece that moved."""
    pieces = [p for p in sorted(wanted) if wanted[p] != "instructions" or not _is_last(prompt, p)]
    if not pieces:
        return prompt, prompt.tokens
    stand_ins, notes = dict[Piece, str](), dict[Destination, list[str]]()
    for piece in pieces:
        # Vendors refuse empty text, and other policies count on the messages keeping their places.
        if piece.moves_whole and not _is_all_of_a_part(prompt, piece, pieces):
            stand_ins[piece], note = "", piece.text.strip()
        else:
            name = stand_ins[piece] = f"{{{{value {sum(map(bool, stand_ins.values())) + 1}}}}}"
            note = f"In the instructions, {name} stands for: {piece.text.strip()}"
        notes.setdefault(wanted[piece], []).append(note)
    messages = list(prompt.messages)
    for at in {piece.message for piece in pieces}:
        own = {piece: text for piece, text in stand_ins.items() if piece.message == at}
        messages[at] = _replaced(prompt, messages[at], own)
    moved = prompt.with_messages(messages)
    for destination, texts in notes.items():
        moved = _with_note(moved, destination, "\n".join(texts))
    first, holder = pieces[0], prompt.messages[pieces[0].message]
    within = holder.tokens * first.start // len(holder.text)
    return moved, prompt.tokens_before(first.message) + within


def _is_last(prompt: Conversation, piece: Piece) -> bool:
    """Whether too little of the instructions follows it to be worth a move."""
    following = len(prompt.messages[piece.message].text) - piece.end
    return piece.message == prompt.instructions_end - 1 and following < MAX_LINE_CHARS


def _is_all_of_a_part(prompt: Conversation, piece: Piece, pieces: list[Piece]) -> bool:
    message, emptied = prompt.messages[piece.message], []
    moved = {each.text.strip() for each in pieces if each.message == piece.message}

    def look(part: str) -> str:
        if len(part) <= len(moved) * (MAX_LINE_CHARS + 2) and piece.text in part:
            emptied.append(moved.issuperset(filter(None, map(str.strip, part.splitlines()))))
        return part

    prompt.dialect.edit_text(message, look)
    return any(emptied)


def _with_note(prompt: Conversation, destination: Destination, text: str) -> Conversation:
    if destination == "instructions":
        return prompt.with_instruction(text)
    text = text if destination == "system" else as_system_text(text)
    if prompt.closing:  # the settings have changed in mid-conversation
        text = f"{prompt.closing.text}\n{text}"
    return dataclasses.replace(prompt, closing=prompt.dialect.compose_closing(destination, text))


def _replaced(prompt: Conversation, message: Message, stand_ins: Mapping[Piece, str]) -> Message:
    """Offsets count a line break after each part, as `Message.text` does."""
    start = 0

    def edit(part: str) -> str:
        nonlocal start
        first, start = start, start + len(part) + 1
        for piece, stand_in in sorted(stand_ins.items(), reverse=True):
            if first <= piece.start < start:
                before, after = part[: piece.start - first], part[piece.end - first :]
                after = after if stand_in else after.removeprefix("\r").removeprefix("\n")
                part = before + stand_in + after
        return part

    return prompt.dialect.edit_text(message, edit)
