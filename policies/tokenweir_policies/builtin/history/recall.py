"""Decides when dropped turns come back: quoted beside a question, or all of them."""

import re

from tokenweir_policies.builtin.history import pricing
from tokenweir_policies.builtin.history.draft import NAME, Draft, history_tokens
from tokenweir_policies.builtin.history.search import Query, query_of, recall, recalled_text
from tokenweir_policies.builtin.history.state import Recalled, State
from tokenweir_policies.core.conversation import total_tokens
from tokenweir_policies.core.memo import offload
from tokenweir_policies.core.policy import Count
from tokenweir_policies.core.records import prefix_digests, store_key
from tokenweir_policies.core.tokens import count_tokens
from tokenweir_policies.text.tool_output import is_tool_output

_NARROW_RECALL_TOKENS = 250
_NARROW_HIT_RATE = 0.5
_MIN_WIDE_RECALL_TOKENS = 1500
_NUMBERED = re.compile(r"[A-Za-z#]-?\d{4}|\d{6}")


class RecallingDraft(Draft):
    def _last_user(self) -> int:
        messages = self.full.messages
        return next((i for i in range(len(messages) - 1, -1, -1) if messages[i].role == "user"), 0)

    def _new_query(self) -> Query | None:
        seen = self.context.inherited.length if self.context.inherited else 0
        index = self._last_user()
        query = query_of(self.full.messages[index]) if index >= seen else None
        if query and self.settings.max_tokens is not None and _NUMBERED.search(query.text):
            # Room is short, and a question about one order needs only the turns that name it.
            return query._replace(reach="narrow")
        return query

    def _recall_tokens(self, query: Query, dropped_tokens: int) -> int:
        share = round(self.settings.recall_share * dropped_tokens)
        wide = max(share, _MIN_WIDE_RECALL_TOKENS)
        tokens = wide if query.reach == "wide" else _NARROW_RECALL_TOKENS
        if (ceiling := self.settings.max_tokens) is not None:
            return min(tokens, ceiling - history_tokens(self.prompt) - pricing.RECAP_FRAME_TOKENS)
        return min(tokens, dropped_tokens)

    def _recall_forgone(self, gain: int) -> float:
        """What this turn would have cost in recall under a checkpoint. Rent must cover it."""
        context, messages = self.context, self.full.messages
        if gain <= 0 or not self.settings.recall_share or is_tool_output(messages[-1]):
            return 0
        tokens = 0.0
        if query := self._new_query():
            wide = query.reach == "wide"
            tokens = self._recall_tokens(query, gain) * (1 if wide else _NARROW_HIT_RATE)
        if self._is_cached and context.inherited:
            # If the person's questions ever reopen the history, this turn is written again.
            tokens += total_tokens(messages[context.inherited.length :])
        return pricing.new_input_cost(context, tokens)

    def _forget_answered_recalls(self) -> None:
        """With no cache to keep warm, recalled turns stay only until the next user message."""
        last_user = self._last_user()
        self.state.recalls = tuple(each for each in self.state.recalls if each.before >= last_user)
        self.prompt = self._lay_out()

    async def _consider_recall(self, *, may_reopen: bool) -> None:
        context, state, full = self.context, self.state, self.full
        index = self._last_user()
        if (query := self._new_query()) is None or index < max(state.cut, state.noted):
            return
        shown = {id(message) for message in self.prompt.messages}
        quoted = {at for each in state.recalls for at in each.turns}
        dropped = {
            at: message
            for at, message in enumerate(full.messages[: max(state.cut, state.noted)])
            if id(message) not in shown and at not in quoted
        }
        size = total_tokens(list(dropped.values()))
        in_view = [message for message in full.messages[:index] if id(message) in shown]
        room = self._recall_tokens(query, size)
        turns = await offload(4 * size, lambda: recall(query, dropped, in_view, room))
        if not turns:
            return
        text = recalled_text(turns)
        if may_reopen and query.reach == "wide" and await self._should_reopen(text):
            before, self.prompt = self.prompt, full
            self.state = State(failures=state.failures + 1)
            self.reason = "reopened the whole history for a question"
            self.background_job, self.job_cost = None, 0
            self._note_break(before)
            return
        state.recalls += (Recalled(index, self._keep(text), tuple(turns)),)
        self.prompt = self._lay_out()
        self.reason += f"; recalled {len(turns)} turns"
        context.observer.event(NAME, "recall")

    async def _should_reopen(self, recalled: str) -> bool:
        """Recall is new input each time, while the whole history is written to the cache once.

        Branches that ask about one checkpoint share the count, as they would share the cache.
        """
        context = self.context
        if not self._is_cached or self.settings.max_tokens is not None:
            return False
        cost = pricing.new_input_cost(context, count_tokens(recalled))
        checkpoint = prefix_digests(self.full, max(self.state.cut, self.state.noted))
        key = store_key(context.scope, b"recalled", checkpoint)
        [spent] = await context.store.count(
            [Count(key, round(cost), context.model_info.cache.lifetime_seconds)]
        )
        return spent >= pricing.reopening_cost(context, self.full, self.state.last_whole)
