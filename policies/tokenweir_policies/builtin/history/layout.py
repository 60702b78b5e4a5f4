"""Builds the prompt that a checkpoint stands for.

A shortened message keeps its place, its role and its tool calls. Removed runs and quoted turns get
a user message of their own, so that the message before keeps its place in the vendor's cache.
"""

from collections.abc import Iterable

from tokenweir_policies.builtin.history.gaps import Gaps
from tokenweir_policies.builtin.history.tool import DEFINITION
from tokenweir_policies.core.conversation import Conversation, Message


def lay_out(prompt: Conversation, gaps: Gaps, quotes: Iterable[tuple[int, str]]) -> Conversation:
    """Each of `quotes` is a text, and the index of the message that it goes before."""
    messages, dialect = list(prompt.messages), prompt.dialect
    for at, text in gaps.replaced.items():
        derived = messages[at].derived
        if (known := derived.get(lay_out)) is None or known[0] != text:
            known = derived[lay_out] = text, dialect.replace_text(messages[at], text)
        messages[at] = known[1]
    if inserts := [*gaps.removed, *((at, at, text) for at, text in quotes)]:
        runs, position = list[list[Message]](), 0
        for start, end, text in inserts:
            runs += [messages[position:start], [dialect.compose("user", text)]]
            position = end
        # Only earlier turns may decide this, or a new turn could change the prefix.
        with_reasoning = any(each.has_reasoning for each in messages[: inserts[0][1]])
        messages = _join(prompt, [*runs, messages[position:]], with_reasoning)
    return dialect.add_tool(prompt.with_messages(messages), DEFINITION)


def _join(prompt: Conversation, runs: list[list[Message]], with_reasoning: bool) -> list[Message]:
    """Joins runs of messages, bridging each seam where the roles would not alternate."""
    joined: list[Message] = []
    last_speaker = None
    for run in filter(None, runs):
        first = next((message.role for message in run if message.role != "system"), None)
        if first == "user" and last_speaker in ("user", "tool"):
            bridge = prompt.dialect.compose("assistant", "Noted.", with_reasoning=with_reasoning)
            joined.append(bridge)
        elif first == last_speaker == "assistant":
            joined.append(prompt.dialect.compose("user", "[…]"))
        joined += run
        last_speaker = next((m.role for m in reversed(run) if m.role != "system"), last_speaker)
    return joined
