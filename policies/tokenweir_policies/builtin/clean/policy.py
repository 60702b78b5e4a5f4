"""Compacts tool results and tidies user text, each the same way every time it is sent."""

import functools
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Literal

import msgspec
from pydantic import Field

from tokenweir_policies.builtin.clean.tool_results import VERSION, compact, keep_fields
from tokenweir_policies.builtin.clean.user_text import UserTextRules, tidy
from tokenweir_policies.core.context import PolicyContext
from tokenweir_policies.core.conversation import (
    Conversation,
    Message,
    ToolCall,
    tool_results,
)
from tokenweir_policies.core.decision import Decision
from tokenweir_policies.core.memo import offload
from tokenweir_policies.core.policy import Policy
from tokenweir_policies.core.settings import PolicySettings, Settings
from tokenweir_policies.text.identifiers import find_span
from tokenweir_policies.text.tool_output import source_of


class UserTextSettings(Settings):
    collapse_whitespace: bool = False
    """Runs of spaces and of blank lines become one. Indented lines stay as they are."""
    strip_emoji: bool = False
    """Removes emoji, unless they are the whole message."""
    strip_invisible: bool = False
    """Removes zero-width, direction and control characters."""
    max_chars: int | None = Field(default=None, ge=20)
    """Longer prose loses its middle. Fenced code and up to 20 identifiers from there stay."""


class CleanSettings(PolicySettings):
    tool_results: bool = True
    """Compacts tool results without loss."""
    exempt_tools: list[str] = Field(default_factory=list)
    """Names or patterns of tools whose results are never changed."""
    keep_fields: dict[str, list[str]] = Field(default_factory=dict)
    """By tool name or pattern, the fields to keep from its JSON result, such as `items.sku`."""
    user_text: UserTextSettings = UserTextSettings()


class Rules(msgspec.Struct, frozen=True, omit_defaults=True, cache_hash=True):
    tool_results: bool = True
    keep_fields: tuple[tuple[str, tuple[str, ...]], ...] = ()
    user_text: UserTextRules | None = None
    user_span: tuple[str, str] = ("", "")
    exempt_tools: tuple[str, ...] = ()
    version: int = 1


NO_RULES = Rules(tool_results=False)


class State(msgspec.Struct, frozen=True):
    spans: list[tuple[int, Rules]]
    """From which message on each set of rules holds. New settings reach only new messages."""


_decode_state = msgspec.msgpack.Decoder(State).decode

How = tuple[Rules, ToolCall | None]
# A message's index, and how to clean it.
Task = tuple[int, How]
# The cleaned message, or False if it is no better.
Edit = Message | Literal[False]

_NONE_YET: dict[How, Edit] = {}
_MAX_EDITS = 32


class Clean(Policy[CleanSettings]):
    name = "clean"
    purpose = "compacts tool results; tidies user text once user_text is set"
    settings_type = CleanSettings

    def __init__(self, settings: CleanSettings) -> None:
        super().__init__(settings)
        user_text = UserTextRules(**settings.user_text.model_dump())
        self._rules = Rules(
            settings.tool_results,
            tuple((tool, tuple(paths)) for tool, paths in settings.keep_fields.items()),
            user_text if user_text != UserTextRules() else None,
            exempt_tools=tuple(settings.exempt_tools),
            version=VERSION,
        )

    async def on_request(self, context: PolicyContext) -> Decision | None:
        rules = self._rules
        if not (
            rules.user_text or context.previous_state(self.name) or context.prompt.has_tool_results
        ):
            return None
        if rules.user_text and (span := context.user_span):
            rules = msgspec.structs.replace(rules, user_span=(span.after, span.before))
        return await self._clean(context, rules)

    async def reapply(self, context: PolicyContext) -> Decision | None:
        return await self._clean(context, NO_RULES)

    async def _clean(self, context: PolicyContext, rules: Rules) -> Decision:
        prompt, spans = context.prompt, self._spans(context, rules)
        messages = prompt.messages
        tasks = _tasks(messages, spans)
        if not tasks:
            return Decision(prompt, "nothing to clean", State(spans))
        edits = [messages[index].derived.get(_edit, _NONE_YET).get(how) for index, how in tasks]
        if None in edits:
            unseen = zip(tasks, edits, strict=True)
            size = sum(len(messages[index].text) for (index, _), edit in unseen if edit is None)
            edits = await offload(size, lambda: [_edit(prompt, *task) for task in tasks])

        cleaned, count = list(messages), 0
        floor = context.model_info.cache.min_tokens if context.model_info.rewards_reuse else 0
        tokens, counted = prompt.preamble.tokens, 0
        for (index, how), shorter in zip(tasks, edits, strict=True):
            if not shorter:
                continue
            if tokens < floor and not (how[0].keep_fields or how[0].user_text):
                # A prompt kept just below the cache's minimum pays full price on every turn.
                tokens += sum(message.tokens for message in cleaned[counted:index])
                counted = index
                if tokens + shorter.tokens < floor <= tokens + messages[index].tokens:
                    continue
            cleaned[index] = shorter
            count += 1
        if not count:
            return Decision(prompt, "nothing gets shorter", State(spans))
        return Decision(prompt.with_messages(cleaned), f"shortened {count} messages", State(spans))

    def _spans(self, context: PolicyContext, rules: Rules) -> list[tuple[int, Rules]]:
        if context.inherited is None:
            return [(0, rules)]
        state = context.previous_state(self.name)
        spans = _decode_state(state).spans if state else [(0, NO_RULES)]
        if spans[-1][1] == rules:
            return spans
        if (context.is_repeat or not context.is_warm) and not context.original.is_signed:
            return [(0, rules)]
        return spans if context.is_repeat else [*spans, (context.inherited.length, rules)]


def _tasks(messages: Sequence[Message], spans: list[tuple[int, Rules]]) -> list[Task]:
    tasks: list[Task] = []
    ends = [start for start, _ in spans[1:]] + [len(messages)]
    for (start, rules), end in zip(spans, ends, strict=True):
        if rules.tool_results or rules.keep_fields:
            tasks += [(i, (rules, call)) for i, call in tool_results(messages) if start <= i < end]
        if rules.user_text:
            tasks += [(i, (rules, None)) for i in range(start, end) if messages[i].role == "user"]
            tasks.sort(key=lambda task: task[0])
    return tasks


def _edit(prompt: Conversation, index: int, how: How) -> Edit:
    message, dialect, (rules, call) = prompt.messages[index], prompt.dialect, how
    known: dict[How, Edit] = message.derived.setdefault(_edit, {})
    if (edit := known.get(how)) is not None:
        return edit
    if message.role == "user":
        edited = dialect.edit_text(message, functools.partial(_tidy_span, rules=rules))
        is_better = edited is not message
    else:
        edited = dialect.edit_text(message, functools.partial(_shorten, rules=rules, call=call))
        is_better = edited.tokens < message.tokens
    # A result that many conversations share stays in memory, and each has another call for it.
    if len(known) >= _MAX_EDITS:
        known.clear()
    known[how] = edit = edited if is_better else False
    return edit


def _tidy_span(text: str, rules: Rules) -> str:
    if not rules.user_text or (span := find_span(text, *rules.user_span)) is None:
        return text
    return text[: span.start] + tidy(text[span], rules.user_text) + text[span.stop :]


def _shorten(text: str, rules: Rules, call: ToolCall | None) -> str:
    if call and any(fnmatchcase(call.name, tool) for tool in rules.exempt_tools):
        return text
    for tool, paths in rules.keep_fields:
        if call and fnmatchcase(call.name, tool):
            text = keep_fields(text, paths)
            break
    return compact(text, source_of(call), rules.version) if rules.tool_results else text
