"""Chooses the messages that may be left out of a prompt."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from tokenweir_policies.builtin.history.settings import HistorySettings
from tokenweir_policies.builtin.history.state import Ends
from tokenweir_policies.core.conversation import (
    Conversation,
    Message,
    ToolCall,
    starts_group,
    tool_results,
)
from tokenweir_policies.text.tool_output import gives_instructions, shows_file

_OPEN_FILES, _OPEN_FILE_MESSAGES = 2, 20


def first_reply(prompt: Conversation) -> int:
    """Everything before this index stays. Some agents give their task in a second user message."""
    messages = prompt.messages
    later = range(prompt.opening_end, len(messages))
    return next((at for at in later if messages[at].role == "assistant"), len(messages))


def result_roles(settings: HistorySettings) -> tuple[str, ...]:
    return ("tool", "user") if settings.user_messages_are_tool_output else ("tool",)


def results_end(messages: Sequence[Message], settings: HistorySettings, recent: int) -> int:
    """The index before which tool results are old. `recent` is where the recent messages begin."""
    roles, left = result_roles(settings), settings.keep_results
    if not left:
        return recent
    for at in range(len(messages) - 1, -1, -1):
        if messages[at].role in roles and not (left := left - 1):
            return min(at, recent)
    return 0


def protected(messages: Sequence[Message], settings: HistorySettings) -> set[int]:
    """Instructions, attachments, results that instruct, and the files being worked on."""
    kept = {at for at, m in enumerate(messages) if m.role == "system" or m.has_attachment}
    results = list(tool_results(messages))
    kept.update(at for at, call in results if _is_always_kept(call, settings))
    # An edit has to quote the latest view of a file exactly.
    views = [
        at
        for at, call in results
        if at >= len(messages) - _OPEN_FILE_MESSAGES
        and shows_file(call)
        and messages[at].text.count("\n") > 3
    ]
    return kept.union(views[-_OPEN_FILES:])


def to_shorten(prompt: Conversation, settings: HistorySettings, ends: Ends) -> list[int]:
    """The assistant's messages and the results whose text gives way, each in its own place."""
    messages, roles = prompt.messages, result_roles(settings)
    kept = protected(messages, settings)
    return [
        at
        for at in range(max(first_reply(prompt), ends.turns), ends.last)
        if at not in kept
        and (
            at < ends.results
            if messages[at].role in roles
            else at < ends.text and messages[at].role == "assistant"
        )
    ]


def to_remove(prompt: Conversation, settings: HistorySettings, end: int) -> list[int]:
    """The messages that a ceiling removes. A tool call and its results stay or go together."""
    messages, start = prompt.messages, first_reply(prompt)
    old, kept = range(start, end), set[int]()
    if not old:
        return []
    wanted = [at for at in protected(messages, settings) if at in old]
    if messages[end].role != "user" and not settings.user_messages_are_tool_output:
        # The end falls inside a task, which would make no sense without its request.
        wanted += [at for at in old if messages[at].role == "user"][-1:]
    for at in wanted:
        first, last = at, at + 1
        while first > start and not starts_group(messages, first):
            first -= 1
        while last < end and not starts_group(messages, last):
            last += 1
        kept.update(range(first, last))
    return [at for at in old if at not in kept]


def _is_always_kept(call: ToolCall | None, settings: HistorySettings) -> bool:
    if call is None or gives_instructions(call):
        return True
    return any(fnmatchcase(call.name, pattern) for pattern in settings.keep_tools)
