"""Writes markers or breakpoints into a prompt. No character of its text changes."""

from collections import defaultdict
from collections.abc import Sequence

from tokenweir_policies.builtin.prompt_cache.sightings import Cuts
from tokenweir_policies.core.conversation import END, Conversation, Marks, Message
from tokenweir_policies.templates.prefixes import Prefix


def mark(
    prompt: Conversation,
    prefixes: Sequence[Prefix],
    cuts: Cuts,
    *,
    as_breakpoints: bool,
    first: int = 0,
) -> tuple[Conversation, list[Prefix]]:
    """The marked prompt, and the prefixes that could be marked. Messages before `first` stay.

    Where a message cannot carry a marker, the last one before it that can is marked instead.
    """
    messages, placed = list(prompt.messages), list[Prefix]()
    offsets = defaultdict[int, set[int]](set)
    for at, message in enumerate(messages if cuts else ()):
        if message.digest in cuts and at >= first:
            _try(prompt, messages, at, Marks(cuts[message.digest], ()))
    for prefix in prefixes:
        last = first if prefix.ends_message else max(first, prefix.message)
        for at in range(prefix.message, last - 1, -1):
            wanted = offsets[at] | {prefix.offset if at == prefix.message else END}
            divided = cuts.get(prompt.messages[at].digest, ())
            if _try(prompt, messages, at, Marks(divided, tuple(sorted(wanted)), as_breakpoints)):
                offsets[at] = wanted
                placed.append(prefix)
                break
    marked = prompt if messages == list(prompt.messages) else prompt.with_messages(messages)
    for prefix in prefixes:
        if prefix.message < 0 and (with_tools := prompt.dialect.mark_tools(marked)) is not marked:
            marked = with_tools
            placed.append(prefix)
    return marked, placed


def _try(prompt: Conversation, messages: list[Message], at: int, marks: Marks) -> bool:
    if marked := prompt.dialect.mark_for_cache(prompt.messages[at], marks):
        messages[at] = marked
    return marked is not None
