"""The decision about one request, from the inherited state to the state it leaves."""

from collections.abc import Awaitable, Callable
from typing import Self

from tokenweir_policies.builtin.history.layout import lay_out
from tokenweir_policies.builtin.history.settings import HistorySettings
from tokenweir_policies.builtin.history.state import State, decode_state
from tokenweir_policies.core.conversation import Conversation
from tokenweir_policies.core.policy import Decision, PolicyContext
from tokenweir_policies.core.records import store_key

NAME = "history"


class Draft:
    def __init__(
        self,
        context: PolicyContext,
        settings: HistorySettings,
        state: State,
        texts: dict[bytes, bytes],
    ) -> None:
        self.context, self.settings, self.state, self.texts = context, settings, state, texts
        self.full = context.prompt
        self.prompt = self._lay_out()
        self.reason = "keeps its checkpoint" if state.has_checkpoint else "no checkpoint pays yet"
        self.reused_tokens: int | None = None
        self.job_cost = 0
        self.background_job: Callable[[], Awaitable[None]] | None = None

    @classmethod
    async def resume(cls, context: PolicyContext, settings: HistorySettings) -> Self:
        note = context.previous_state(NAME)
        state = decode_state(note) if note else State()
        keys = state.text_keys()
        found = await context.store.get_many(keys) if keys else []
        texts = {key: text for key, text in zip(keys, found, strict=True) if text is not None}
        awaited = state.ordered.key if state.ordered else None
        if any(key not in texts and key != awaited for key in keys):
            context.observer.event(NAME, "checkpoint_lost")
            state = State()
        return cls(context, settings, state, texts)

    def decision(self) -> Decision:
        return Decision(
            self.prompt,
            self.reason,
            self.state,
            self.reused_tokens,
            self.background_job,
            self.job_cost,
        )

    @property
    def _is_cached(self) -> bool:
        return self.context.uses_cache and self.context.model_info.rewards_reuse

    def _lay_out(self) -> Conversation:
        state = self.state
        if not state.has_checkpoint:
            return self.full
        return lay_out(
            self.full,
            cut=state.cut,
            kept=state.kept,
            noted=state.noted,
            recap=self.texts[state.recap].decode() if state.recap else None,
            recalls={each.before: self.texts[each.key].decode() for each in state.recalls},
        )

    def _keep(self, text: str) -> bytes:
        stored = text.encode()
        key = store_key(self.context.scope, b"text", stored)
        self.texts[key] = stored
        self.context.store.put(key, stored)
        return key

    def _note_break(self, before: Conversation) -> None:
        pairs = zip(before.messages, self.prompt.messages, strict=False)
        same = next((at for at, (a, b) in enumerate(pairs) if a.digest != b.digest), None)
        if same is not None:
            tokens = self.prompt.tokens_before(same)
            self.reused_tokens = min(tokens, self.reused_tokens or tokens)


def history_tokens(prompt: Conversation) -> int:
    return prompt.tokens - prompt.tokens_before(prompt.instructions_end)


def is_over_ceiling(prompt: Conversation, settings: HistorySettings) -> bool:
    return settings.max_tokens is not None and history_tokens(prompt) > settings.max_tokens
