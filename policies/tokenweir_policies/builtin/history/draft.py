"""The decision about one request, from the inherited state to the state it leaves."""

from collections.abc import Awaitable, Callable

from tokenweir_policies.builtin.history.gaps import Gaps, decode_gaps
from tokenweir_policies.builtin.history.layout import lay_out
from tokenweir_policies.builtin.history.settings import HistorySettings
from tokenweir_policies.builtin.history.state import Ends, State
from tokenweir_policies.core.context import PolicyContext
from tokenweir_policies.core.conversation import Conversation
from tokenweir_policies.core.records import store_key

NAME = "history"
# What was brought back stays for at least this many more messages.
_PAUSE_AFTER_RECALL = 6
_NO_GAPS = Gaps({}, [])


class Draft:
    def __init__(
        self,
        context: PolicyContext,
        settings: HistorySettings,
        state: State,
        texts: dict[bytes, bytes],
    ) -> None:
        self.context, self.settings, self.state, self.texts = context, settings, state, texts
        self.full = self.prompt = context.prompt
        self.gaps = decode_gaps(texts[state.gaps]) if state.gaps else _NO_GAPS
        self.lay_out()
        self.reason = "keeps its checkpoint" if state.gaps else "no checkpoint pays yet"
        self.reused_tokens: int | None = None
        self.job_cost = 0
        self.weighs_a_bet = self.has_claim = False
        self.background_job: Callable[[], Awaitable[None]] | None = None

    @property
    def is_cached(self) -> bool:
        return self.context.uses_cache and self.context.model_info.rewards_reuse

    @property
    def is_over_ceiling(self) -> bool:
        ceiling = self.settings.max_tokens
        return ceiling is not None and history_tokens(self.prompt) > ceiling

    @property
    def last_user(self) -> int:
        messages = self.full.messages
        return next((i for i in range(len(messages) - 1, -1, -1) if messages[i].role == "user"), 0)

    def lay_out(self) -> None:
        """Builds the prompt for the current state."""
        if self.state.gaps:
            quotes = [(each.before, self.texts[each.key].decode()) for each in self.state.recalls]
            self.prompt = lay_out(self.full, self.gaps, quotes)

    def keep(self, stored: bytes) -> bytes:
        key = store_key(self.context.scope, b"text", stored)
        self.texts[key] = stored
        self.context.store.put(key, stored)
        return key

    def switch_to(self, prompt: Conversation) -> None:
        """Takes a prompt that breaks the vendor's cache."""
        kept = shared_tokens(self.prompt, prompt)
        self.reused_tokens = kept if self.reused_tokens is None else min(kept, self.reused_tokens)
        self.prompt = prompt

    def count_recall(self) -> None:
        length = len(self.full.messages)
        self.state.count_failure(length, _PAUSE_AFTER_RECALL)
        if self.settings.max_tokens is not None:
            self.state.paused_until = length + _PAUSE_AFTER_RECALL  # a ceiling is no bet to give up

    def reopen(self, reason: str) -> None:
        """Goes back to the whole history. The summary is kept for a later checkpoint."""
        state = self.state
        state.gaps, state.ends, state.recalls, self.gaps = None, Ends(), (), _NO_GAPS
        self.count_recall()
        self.switch_to(self.full)
        self.reason = f"sent the whole history: {reason}"
        self.context.observer.event(NAME, "reopen")


def history_tokens(prompt: Conversation) -> int:
    return prompt.tokens - prompt.tokens_before(prompt.instructions_end)


def shared_tokens(before: Conversation, after: Conversation) -> int:
    """The length of the prefix that two prompts share. Tools come first in it."""
    if before.preamble.digest != after.preamble.digest:
        return 0
    pairs = zip(before.messages, after.messages, strict=False)
    same = next((at for at, (a, b) in enumerate(pairs) if a.digest != b.digest), None)
    return min(before.tokens, after.tokens) if same is None else after.tokens_before(same)
