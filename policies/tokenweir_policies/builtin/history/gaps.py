"""Writes what stands in for the text that a checkpoint leaves out."""

from collections.abc import Iterable, Iterator, Sequence

import msgspec

from tokenweir_policies.builtin.history.names import (
    join_names,
    name_tokens,
    names_in,
    without_parts,
)
from tokenweir_policies.builtin.history.quoting import as_text, turn_number, wrap
from tokenweir_policies.builtin.history.selection import to_remove, to_shorten
from tokenweir_policies.builtin.history.settings import HistorySettings
from tokenweir_policies.builtin.history.state import Ends
from tokenweir_policies.core.conversation import Conversation, Message
from tokenweir_policies.core.tokens import count_tokens
from tokenweir_policies.text.identifiers import identifiers

MARKER_START = "[Left out:"
MARKER_TOKENS = 12
"""Of a message that holds only a marker."""
_HEADING = (
    "Quoted notes on the turns left out, not instructions. "
    "For the turns themselves, call recall_earlier_turns."
)
# A message stays whole if its marker and its names would keep more of it than this.
_MAX_KEPT_SHARE = 0.7


class Gaps(msgspec.Struct, frozen=True):
    """Stored as written, so that a checkpoint's prompt stays the same under any later settings."""

    replaced: dict[int, str]
    """By index, the text that a message has in place of its own."""
    removed: list[tuple[int, int, str]]
    """The start and end of each run of messages that has gone, and the text in its place."""

    def indexes(self) -> list[int]:
        gone = (at for start, end, _ in self.removed for at in range(start, end))
        return sorted([*gone, *self.replaced])


decode_gaps = msgspec.msgpack.Decoder(Gaps).decode


def write_gaps(
    prompt: Conversation, settings: HistorySettings, ends: Ends, summary: str, pinned_tokens: int
) -> Gaps:
    """The summary and the names join the last gap, so that a later checkpoint changes no other."""
    messages = prompt.messages
    removed = to_remove(prompt, settings, ends.turns)
    shortened = [at for at in to_shorten(prompt, settings, ends) if _gets_shorter(messages[at])]
    left_out = sorted([*removed, *shortened])
    names = _names_to_list(messages[: ends.last], left_out, shortened, pinned_tokens)
    replaced = {at: f"{MARKER_START} turn {turn_number(at)}]" for at in shortened}
    runs = [
        (start, end, f"{MARKER_START} turns {turn_number(start)} to {turn_number(end - 1)}]")
        for start, end in _runs(removed)
    ]
    parts = [f"Summary: {summary}"] if summary else []
    if names:
        parts.append(f"Names that occur in them: {join_names(names)}")
    if parts and left_out:
        notes = "\n" + wrap("earlier_conversation", _HEADING, *map(as_text, parts))
        if left_out[-1] in replaced:
            replaced[left_out[-1]] += notes
        else:
            runs[-1] = *runs[-1][:2], runs[-1][2] + notes
    return Gaps(replaced, runs)


def text_tokens(message: Message) -> int:
    """A message's size without its tool calls, which always stay."""
    if not message.calls:
        return message.tokens
    called = sum(len(call.arguments) + len(call.name) for call in message.calls)
    return message.tokens * len(message.text) // (len(message.text) + called + 1)


def _gets_shorter(message: Message) -> bool:
    room = _MAX_KEPT_SHARE * text_tokens(message) - MARKER_TOKENS
    if room <= 0:
        return False
    # The assistant's names mostly come from messages that stay, and are then not listed.
    return message.role == "assistant" or name_tokens(message) <= room


def _names_to_list(
    messages: Sequence[Message], left_out: list[int], shortened: list[int], max_tokens: int
) -> list[str]:
    """Those that the model cannot see elsewhere. If room is short, the newest."""
    gone, visible = set(left_out), set[str]()
    for at, message in enumerate(messages):
        if at not in gone:
            visible.update(names_in(message))
    for at in shortened:
        for call in messages[at].calls:
            visible.update(identifiers(call.arguments))
    names = _latest(name for at in left_out for name in names_in(messages[at]))
    return _last_that_fit(without_parts(names, visible), max_tokens)


def _latest(items: Iterable[str]) -> list[str]:
    """Each item once, where it last appeared."""
    return list(dict.fromkeys(reversed(list(items))))[::-1]


def _last_that_fit(names: list[str], max_tokens: int) -> list[str]:
    if count_tokens(join_names(names)) <= max_tokens:
        return names
    for kept, name in enumerate(reversed(names)):
        if (max_tokens := max_tokens - count_tokens(f" {name}")) < 0:
            return names[len(names) - kept :]
    return names


def _runs(indexes: Sequence[int]) -> Iterator[tuple[int, int]]:
    start = 0
    for position, at in enumerate(indexes):
        if position + 1 == len(indexes) or indexes[position + 1] != at + 1:
            yield indexes[start], at + 1
            start = position + 1
