"""The decision about one request, from the inherited state to the state it leaves."""

from collections.abc import Awaitable, Callable
from typing import Self

from tokenweir_policies.contract import Change, Turn
from tokenweir_policies.conversation import Conversation
from tokenweir_policies.history.layout import lay_out
from tokenweir_policies.history.settings import HistorySettings
from tokenweir_policies.history.state import State, decode_state
from tokenweir_policies.records import store_key

NAME = "history"


class Draft:
    def __init__(
        self, turn: Turn, settings: HistorySettings, state: State, texts: dict[bytes, bytes]
    ) -> None:
        self.turn, self.settings, self.state, self.texts = turn, settings, state, texts
        self.full = turn.prompt
        self.prompt = self._lay_out()
        self.reason = "keeps its checkpoint" if state.has_checkpoint else "no checkpoint pays yet"
        self.reused_tokens: int | None = None
        self.spends = 0
        self.afterwards: Callable[[], Awaitable[None]] | None = None

    @classmethod
    async def resume(cls, turn: Turn, settings: HistorySettings) -> Self:
        note = turn.note(NAME)
        state = decode_state(note) if note else State()
        keys = state.text_keys()
        found = await turn.store.get_many(keys) if keys else []
        texts = {key: text for key, text in zip(keys, found, strict=True) if text is not None}
        awaited = state.ordered.key if state.ordered else None
        if any(key not in texts and key != awaited for key in keys):
            turn.observer.event(NAME, "checkpoint_lost")
            state = State()
        return cls(turn, settings, state, texts)

    def change(self) -> Change:
        return Change(
            self.prompt, self.reason, self.state, self.reused_tokens, self.afterwards, self.spends
        )

    @property
    def _is_cached(self) -> bool:
        return self.turn.uses_cache and self.turn.tariff.rewards_reuse

    def _lay_out(self) -> Conversation:
        state = self.state
        if not state.has_checkpoint:
            return self.full
        return lay_out(
            self.full,
            cut=state.cut,
            kept=state.kept,
            noted=state.noted,
            digest=self.texts[state.digest].decode() if state.digest else None,
            recalls={each.before: self.texts[each.key].decode() for each in state.recalls},
        )

    def _keep(self, text: str) -> bytes:
        stored = text.encode()
        key = store_key(self.turn.scope, b"text", stored)
        self.texts[key] = stored
        self.turn.store.put(key, stored)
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
