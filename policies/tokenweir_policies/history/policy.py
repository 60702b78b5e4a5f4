"""Replaces old turns with a summary and pinned facts, when that pays, and recalls them on demand.

The forwarded prompt changes only at a checkpoint. In between it grows, so the vendor's cache holds.
"""

import copy
import functools
import re
from collections.abc import Awaitable, Callable, Collection

from tokenweir_policies.contract import Change, Count, Policy, Turn
from tokenweir_policies.conversation import Conversation, starts_group, total_tokens
from tokenweir_policies.history import pricing
from tokenweir_policies.history.facts import pin, unread_bytes
from tokenweir_policies.history.layout import digest_text, lay_out, undroppable
from tokenweir_policies.history.recall import Query, query_of, recall, recalled_text
from tokenweir_policies.history.settings import HistorySettings
from tokenweir_policies.history.state import Recalled, State, Summary, decode_state
from tokenweir_policies.history.summary import (
    FAILED,
    WRITING_SECONDS,
    max_source_tokens,
    source_tokens,
    write_summary,
)
from tokenweir_policies.memo import compute
from tokenweir_policies.records import prefix_digests, store_key
from tokenweir_policies.tokens import count_tokens
from tokenweir_policies.tool_output import is_tool_output

_GROWTH_BETWEEN_REVIEWS = 1.05
_NARROW_RECALL_TOKENS = 250
_NARROW_HIT_RATE = 0.5
_MIN_WIDE_RECALL_TOKENS = 1500
_NUMBERED = re.compile(r"[A-Za-z#]-?\d{4}|\d{6}")


class History(Policy[HistorySettings]):
    name = "history"
    purpose = "replaces old turns with a summary and pinned facts, when that pays"
    settings_type = HistorySettings

    async def on_request(self, turn: Turn) -> Change | None:
        if turn.original.options.has_hidden_history:
            return None
        is_over_ceiling = _is_over_ceiling(turn.prompt, self.settings)
        if turn.inherited is None and not is_over_ceiling:
            return None
        draft = await Draft.resume(turn, self.settings)
        if not turn.is_repeat or (is_over_ceiling and not draft.state.has_checkpoint):
            await draft.decide()
        return draft.change()

    async def repeat(self, turn: Turn) -> Change | None:
        return (await Draft.resume(turn, self.settings)).change()


class Draft:
    """The decision about one request, from the inherited state to the state it leaves."""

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
    async def resume(cls, turn: Turn, settings: HistorySettings) -> "Draft":
        note = turn.note(History.name)
        state = decode_state(note) if note else State()
        keys = state.text_keys()
        found = await turn.store.get_many(keys) if keys else []
        texts = {key: text for key, text in zip(keys, found, strict=True) if text is not None}
        awaited = state.ordered.key if state.ordered else None
        if any(key not in texts and key != awaited for key in keys):
            turn.observer.event(History.name, "checkpoint_lost")
            state = State()
        return cls(turn, settings, state, texts)

    def change(self) -> Change:
        return Change(
            self.prompt, self.reason, self.state, self.reused_tokens, self.afterwards, self.spends
        )

    async def decide(self) -> None:
        is_signed = self.full.is_signed
        if self.state.recalls and not is_signed and not self._is_cached:
            self._forget_answered_recalls()
        if not is_signed:
            await self._consider_checkpoint()
        if self.state.has_checkpoint and self.settings.recall_share:
            await self._consider_recall(may_reopen=not is_signed)
        if self.reused_tokens is not None:
            self.turn.observer.event(
                History.name, "checkpoint" if self.state.has_checkpoint else "reopen"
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

    # Checkpoints

    async def _consider_checkpoint(self) -> None:
        turn, settings, state, full = self.turn, self.settings, self.state, self.full
        cut = max(state.cut, pricing.latest_cut(turn, settings, settings.keep_recent))
        finished = self._collect_summary()
        if _is_over_ceiling(self.prompt, settings) and (forced := self._cut_under_ceiling(cut)):
            await self._checkpoint(forced, finished)
            self.reason = "the history passed its ceiling"
            if turn.is_growing:
                self._order_summary(state.cut)
            return
        if finished:
            await self._adopt(finished, cut)
            return
        if state.cut and not state.summary and not state.setbacks and turn.is_growing:
            self._order_summary(state.cut)  # the ceiling dropped these turns before one was written
        start = max(state.cut, full.opening_end)
        if turn.is_growing and total_tokens(full.messages[start:]) >= settings.min_gain_tokens:
            if await self._weigh_summary(cut):
                self.reason += "; ordered a summary"
            elif await self._weigh_notes(start, cut):
                self.reason = "shortened old tool results"

    async def _adopt(self, summary: Summary, cut: int) -> None:
        state, prompt = copy.copy(self.state), self.prompt
        await self._checkpoint(max(state.cut, summary.end), summary, noted=cut)
        if self.prompt.tokens < prompt.tokens or self.settings.max_tokens is not None:
            self.reason = "adopted a summary"
            return
        self.turn.observer.event(History.name, "summary_no_shorter")
        self.state, self.prompt, self.reused_tokens = state, prompt, None
        state.note_setback()

    async def _weigh_summary(self, cut: int) -> bool:
        turn, settings, state, full = self.turn, self.settings, self.state, self.full
        size, opening = self.prompt.tokens, full.tokens_before(full.opening_end)
        # It will be adopted next turn at the soonest, when two more messages have arrived.
        cut = max(cut, pricing.latest_cut(turn, settings, max(1, settings.keep_recent - 2)))
        replaced = size - opening - total_tokens(full.messages[cut:])
        frame = pricing.summary_tokens(settings) + pricing.DIGEST_FRAME_TOKENS
        old_turns = replaced - max(frame, self._digest_tokens())
        if old_turns <= 0:
            return False
        summarised = full.messages[state.summary.end if state.summary else full.opening_end : cut]
        call = pricing.summary_call_cost(turn, settings, summarised)
        at_best = pricing.offer(turn, settings, size, old_turns, opening, call)
        state.summary_rent += at_best.rent - self._recall_forgone(old_turns)
        if (
            state.ordered
            or len(full.messages) - full.instructions_end < settings.min_messages
            or size < state.review_at
            or not self._is_due(at_best, state.summary_rent)
        ):
            return False

        # Only now is it worth finding out how much of those turns the pinned facts would keep.
        kept = undroppable(full, cut)
        facts = await self._pin(cut, kept, settings.max_pinned_tokens)
        verbatim = total_tokens([full.messages[index] for index in kept])
        gain = replaced - frame - count_tokens(facts) - verbatim
        offer = pricing.offer(turn, settings, size, gain, opening, call)
        if not self._is_due(offer, state.summary_rent * min(1, gain / old_turns)):
            state.review_at = round(size * _GROWTH_BETWEEN_REVIEWS)
            return False
        self._order_summary(cut)
        return True

    async def _weigh_notes(self, start: int, cut: int) -> bool:
        state, full, size = self.state, self.full, self.prompt.tokens
        whole = [*state.kept, *range(max(start, state.noted), cut)]
        results = [at for at in whole if at >= start and is_tool_output(full.messages[at])]
        if total_tokens([full.messages[at] for at in results]) < self.settings.min_gain_tokens:
            return False
        results = sorted(set(results).difference(undroppable(full, cut)))
        work = unread_bytes([full.messages[at] for at in results])
        gain, first = await compute(work, lambda: pricing.notes_gain(full, results))
        unchanged = size - total_tokens(full.messages[first:])
        offer = pricing.offer(self.turn, self.settings, size, gain, unchanged)
        state.notes_rent += offer.rent - self._recall_forgone(gain)
        if state.ordered or not self._is_due(offer, state.notes_rent):
            return False
        rent = state.summary_rent - state.notes_rent
        await self._checkpoint(state.cut, None, noted=cut)
        state.summary_rent = max(0, rent)
        return True

    def _is_due(self, offer: pricing.Offer, rent: float) -> bool:
        # Most conversations end soon, so the first break in a warm cache needs twice the evidence.
        doubts = self.state.setbacks + (self._is_cached and not self.state.has_checkpoint)
        return offer.is_worthwhile and rent >= offer.price * (1 << doubts)

    async def _pin(self, cut: int, kept: Collection[int], max_tokens: int) -> str:
        full = self.full
        dropped = [full.messages[i] for i in range(full.opening_end, cut) if i not in kept]
        work = functools.partial(pin, dropped, full.preamble.has_tools, max_tokens)
        return await compute(4 * total_tokens(dropped), work)

    def _digest_tokens(self) -> int:
        if not self.state.digest:
            return 0
        return self.full.dialect.compose("user", self.texts[self.state.digest].decode()).tokens

    def _collect_summary(self) -> Summary | None:
        """The summary ordered on an earlier turn, once it is written."""
        state = self.state
        if (ordered := state.ordered) is None:
            return None
        text = self.texts.get(ordered.key)
        if text is None and self.turn.now - ordered.ordered_at < WRITING_SECONDS:
            return None
        state.ordered = None
        if text not in (None, FAILED):
            return ordered
        state.note_setback()
        return None

    def _order_summary(self, cut: int) -> None:
        turn, state, full = self.turn, self.state, self.full
        start = state.summary.end if state.summary else full.opening_end
        if state.ordered or cut <= start:
            return
        room = max_source_tokens(turn)
        for index in range(start, cut):
            room -= source_tokens(full.messages[index])
            if room < 0 and index > start and starts_group(full.messages, index):
                cut = index
                break
        previous = self.texts[state.summary.key] if state.summary else b""
        source = prefix_digests(full, cut, full.instructions_end)
        words = self.settings.summary_words
        key = store_key(turn.scope, b"summary", b"%d" % words, previous, source)
        state.ordered = Summary(key, cut, turn.now)
        # The opening says what the rest is about.
        turns = full.messages[start if previous else full.instructions_end : cut]
        self.spends = pricing.summary_call_cost(turn, self.settings, turns)
        self.afterwards = functools.partial(
            write_summary, turn, key, previous.decode(), turns, words
        )

    def _cut_under_ceiling(self, cut: int) -> int | None:
        """Gives up recent turns too, if they alone fill more than half the room.

        None if there is little to drop, as when the verbatim parts alone pass the ceiling.
        """
        messages, room = self.full.messages, (self.settings.max_tokens or 0) // 2
        for index in range(cut + 1, len(messages) - 2):
            if total_tokens(messages[cut:]) <= room:
                break
            if starts_group(messages, index):
                cut = index
        droppable = total_tokens(messages[max(self.state.cut, self.full.opening_end) : cut])
        return cut if droppable >= room // 2 else None

    async def _checkpoint(self, cut: int, summary: Summary | None, noted: int = 0) -> None:
        state, full, before = self.state, self.full, self.prompt
        if not state.has_checkpoint and (last := self.turn.inherited):
            state.last_whole = last.sent_tokens, last.time
        state.summary = summary or state.summary
        state.noted = max(state.noted, noted)
        kept = [at for at in state.kept if at < state.cut]
        if cut > full.opening_end and (summary or cut > state.cut):
            state.cut, kept = cut, undroppable(full, cut)
            text = self.texts[state.summary.key].decode() if state.summary else ""
            facts = await self._pin(cut, kept, self._room_for_facts(text))
            state.digest = self._keep(digest_text(text, facts))
        state.kept = (*kept, *(at for at in undroppable(full, state.noted) if at >= state.cut))
        still_asked = max(self._last_user(), state.cut)
        state.recalls = tuple(each for each in state.recalls if each.before >= still_asked)
        state.summary_rent = state.notes_rent = state.review_at = 0
        self.prompt = self._lay_out()
        self._note_break(before)

    def _room_for_facts(self, summary: str) -> int:
        settings, full = self.settings, self.full
        if settings.max_tokens is None:
            return settings.max_pinned_tokens
        # A quarter of the ceiling is left free, or every turn would be a checkpoint.
        verbatim = total_tokens(full.messages[full.instructions_end : full.opening_end])
        verbatim += total_tokens(full.messages[self.state.cut :]) + pricing.DIGEST_FRAME_TOKENS
        room = settings.max_tokens * 3 // 4 - verbatim - count_tokens(summary)
        return min(settings.max_pinned_tokens, max(room, settings.max_tokens // 3))

    def _note_break(self, before: Conversation) -> None:
        pairs = zip(before.messages, self.prompt.messages, strict=False)
        same = next((at for at, (a, b) in enumerate(pairs) if a.digest != b.digest), None)
        if same is not None:
            tokens = self.prompt.tokens_before(same)
            self.reused_tokens = min(tokens, self.reused_tokens or tokens)

    # Recall

    def _last_user(self) -> int:
        messages = self.full.messages
        return next((i for i in range(len(messages) - 1, -1, -1) if messages[i].role == "user"), 0)

    def _new_query(self) -> Query | None:
        seen = self.turn.inherited.length if self.turn.inherited else 0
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
            return min(tokens, ceiling - _history_tokens(self.prompt) - pricing.DIGEST_FRAME_TOKENS)
        return min(tokens, dropped_tokens)

    def _recall_forgone(self, gain: int) -> float:
        """What this turn would have cost in recall under a checkpoint. Rent must cover it."""
        turn, messages = self.turn, self.full.messages
        if gain <= 0 or not self.settings.recall_share or is_tool_output(messages[-1]):
            return 0
        tokens = 0.0
        if query := self._new_query():
            wide = query.reach == "wide"
            tokens = self._recall_tokens(query, gain) * (1 if wide else _NARROW_HIT_RATE)
        if self._is_cached and turn.inherited:
            # If the person's questions ever reopen the history, this turn is written again.
            tokens += total_tokens(messages[turn.inherited.length :])
        return pricing.new_input_cost(turn, tokens)

    def _forget_answered_recalls(self) -> None:
        """With no cache to keep warm, recalled turns stay only until the next user message."""
        last_user = self._last_user()
        self.state.recalls = tuple(each for each in self.state.recalls if each.before >= last_user)
        self.prompt = self._lay_out()

    async def _consider_recall(self, *, may_reopen: bool) -> None:
        turn, state, full = self.turn, self.state, self.full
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
        turns = await compute(4 * size, lambda: recall(query, dropped, in_view, room))
        if not turns:
            return
        text = recalled_text(turns)
        if may_reopen and query.reach == "wide" and await self._should_reopen(text):
            before, self.prompt = self.prompt, full
            self.state = State(setbacks=state.setbacks + 1)
            self.reason = "reopened the whole history for a question"
            self.afterwards, self.spends = None, 0
            self._note_break(before)
            return
        state.recalls += (Recalled(index, self._keep(text), tuple(turns)),)
        self.prompt = self._lay_out()
        self.reason += f"; recalled {len(turns)} turns"
        turn.observer.event(History.name, "recall")

    async def _should_reopen(self, recalled: str) -> bool:
        """Recall is new input each time, while the whole history is written to the cache once.

        Branches that ask about one checkpoint share the count, as they would share the cache.
        """
        turn = self.turn
        if not self._is_cached or self.settings.max_tokens is not None:
            return False
        cost = pricing.new_input_cost(turn, count_tokens(recalled))
        checkpoint = prefix_digests(self.full, max(self.state.cut, self.state.noted))
        key = store_key(turn.scope, b"recalled", checkpoint)
        [spent] = await turn.store.count(
            [Count(key, round(cost), turn.tariff.cache.lifetime_seconds)]
        )
        return spent >= pricing.reopening_cost(turn, self.full, self.state.last_whole)


def _history_tokens(prompt: Conversation) -> int:
    return prompt.tokens - prompt.tokens_before(prompt.instructions_end)


def _is_over_ceiling(prompt: Conversation, settings: HistorySettings) -> bool:
    return settings.max_tokens is not None and _history_tokens(prompt) > settings.max_tokens
