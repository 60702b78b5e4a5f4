"""Decides when old turns are dropped, and orders their summary."""

import copy
import functools
from collections.abc import Collection

from tokenweir_policies.builtin.history import pricing
from tokenweir_policies.builtin.history.draft import NAME, is_over_ceiling
from tokenweir_policies.builtin.history.facts import pin, unread_bytes
from tokenweir_policies.builtin.history.layout import recap_text, undroppable
from tokenweir_policies.builtin.history.recall import RecallingDraft
from tokenweir_policies.builtin.history.state import Summary
from tokenweir_policies.builtin.history.summary import (
    FAILED,
    WRITING_SECONDS,
    max_source_tokens,
    source_tokens,
    write_summary,
)
from tokenweir_policies.core.conversation import starts_group, total_tokens
from tokenweir_policies.core.memo import offload
from tokenweir_policies.core.records import prefix_digests, store_key
from tokenweir_policies.core.tokens import count_tokens
from tokenweir_policies.text.tool_output import is_tool_output

_GROWTH_BETWEEN_REVIEWS = 1.05


class CheckpointingDraft(RecallingDraft):
    """A checkpoint is priced with the recalls that it will cause."""

    async def decide(self) -> None:
        is_signed = self.full.is_signed
        if self.state.recalls and not is_signed and not self._is_cached:
            self._forget_answered_recalls()
        if not is_signed:
            await self._consider_checkpoint()
        if self.state.has_checkpoint and self.settings.recall_share:
            await self._consider_recall(may_reopen=not is_signed)
        if self.reused_tokens is not None:
            self.context.observer.event(
                NAME, "checkpoint" if self.state.has_checkpoint else "reopen"
            )

    async def _consider_checkpoint(self) -> None:
        context, settings, state, full = self.context, self.settings, self.state, self.full
        cut = max(state.cut, pricing.latest_cut(context, settings, settings.keep_recent))
        finished = self._collect_summary()
        if is_over_ceiling(self.prompt, settings) and (forced := self._cut_under_ceiling(cut)):
            await self._checkpoint(forced, finished)
            self.reason = "the history passed its ceiling"
            if context.is_growing:
                self._order_summary(state.cut)
            return
        if finished:
            await self._adopt(finished, cut)
            return
        if state.cut and not state.summary and not state.failures and context.is_growing:
            self._order_summary(state.cut)  # the ceiling dropped these turns before one was written
        start = max(state.cut, full.opening_end)
        if context.is_growing and total_tokens(full.messages[start:]) >= settings.min_gain_tokens:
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
        self.context.observer.event(NAME, "summary_no_shorter")
        self.state, self.prompt, self.reused_tokens = state, prompt, None
        state.count_failure()

    async def _weigh_summary(self, cut: int) -> bool:
        context, settings, state, full = self.context, self.settings, self.state, self.full
        size, opening = self.prompt.tokens, full.tokens_before(full.opening_end)
        # It will be adopted next turn at the soonest, when two more messages have arrived.
        cut = max(cut, pricing.latest_cut(context, settings, max(1, settings.keep_recent - 2)))
        replaced = size - opening - total_tokens(full.messages[cut:])
        frame = pricing.summary_tokens(settings) + pricing.RECAP_FRAME_TOKENS
        old_turns = replaced - max(frame, self._recap_tokens())
        if old_turns <= 0:
            return False
        summarised = full.messages[state.summary.end if state.summary else full.opening_end : cut]
        call = pricing.summary_call_cost(context, settings, summarised)
        at_best = pricing.offer(context, settings, size, old_turns, opening, call)
        state.summary_carry_cost += at_best.carry_cost - self._recall_forgone(old_turns)
        if (
            state.ordered
            or len(full.messages) - full.instructions_end < settings.min_messages
            or size < state.review_at
            or not self._is_due(at_best, state.summary_carry_cost)
        ):
            return False

        # Only now is it worth finding out how much of those turns the pinned facts would keep.
        kept = undroppable(full, cut)
        facts = await self._pin(cut, kept, settings.max_pinned_tokens)
        verbatim = total_tokens([full.messages[index] for index in kept])
        gain = replaced - frame - count_tokens(facts) - verbatim
        offer = pricing.offer(context, settings, size, gain, opening, call)
        if not self._is_due(offer, state.summary_carry_cost * min(1, gain / old_turns)):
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
        gain, first = await offload(work, lambda: pricing.notes_gain(full, results))
        unchanged = size - total_tokens(full.messages[first:])
        offer = pricing.offer(self.context, self.settings, size, gain, unchanged)
        state.notes_carry_cost += offer.carry_cost - self._recall_forgone(gain)
        if state.ordered or not self._is_due(offer, state.notes_carry_cost):
            return False
        carry_cost = state.summary_carry_cost - state.notes_carry_cost
        await self._checkpoint(state.cut, None, noted=cut)
        state.summary_carry_cost = max(0, carry_cost)
        return True

    def _is_due(self, offer: pricing.Offer, carry_cost: float) -> bool:
        # Most conversations end soon, so the first break in a warm cache needs twice the evidence.
        doubts = self.state.failures + (self._is_cached and not self.state.has_checkpoint)
        return offer.is_worthwhile and carry_cost >= offer.price * (1 << doubts)

    async def _pin(self, cut: int, kept: Collection[int], max_tokens: int) -> str:
        full = self.full
        dropped = [full.messages[i] for i in range(full.opening_end, cut) if i not in kept]
        work = functools.partial(pin, dropped, full.preamble.has_tools, max_tokens)
        return await offload(4 * total_tokens(dropped), work)

    def _recap_tokens(self) -> int:
        if not self.state.recap:
            return 0
        return self.full.dialect.compose("user", self.texts[self.state.recap].decode()).tokens

    def _collect_summary(self) -> Summary | None:
        """The summary ordered on an earlier turn, once it is written."""
        state = self.state
        if (ordered := state.ordered) is None:
            return None
        text = self.texts.get(ordered.key)
        if text is None and self.context.now - ordered.ordered_at < WRITING_SECONDS:
            return None
        state.ordered = None
        if text not in (None, FAILED):
            return ordered
        state.count_failure()
        return None

    def _order_summary(self, cut: int) -> None:
        context, state, full = self.context, self.state, self.full
        start = state.summary.end if state.summary else full.opening_end
        if state.ordered or cut <= start:
            return
        room = max_source_tokens(context)
        for index in range(start, cut):
            room -= source_tokens(full.messages[index])
            if room < 0 and index > start and starts_group(full.messages, index):
                cut = index
                break
        previous = self.texts[state.summary.key] if state.summary else b""
        source = prefix_digests(full, cut, full.instructions_end)
        words = self.settings.summary_words
        key = store_key(context.scope, b"summary", b"%d" % words, previous, source)
        state.ordered = Summary(key, cut, context.now)
        # The opening says what the rest is about.
        turns = full.messages[start if previous else full.instructions_end : cut]
        self.job_cost = pricing.summary_call_cost(context, self.settings, turns)
        self.background_job = functools.partial(
            write_summary, context, key, previous.decode(), turns, words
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
        if not state.has_checkpoint and (last := self.context.inherited):
            state.last_whole = last.sent_tokens, last.time
        state.summary = summary or state.summary
        state.noted = max(state.noted, noted)
        kept = [at for at in state.kept if at < state.cut]
        if cut > full.opening_end and (summary or cut > state.cut):
            state.cut, kept = cut, undroppable(full, cut)
            text = self.texts[state.summary.key].decode() if state.summary else ""
            facts = await self._pin(cut, kept, self._room_for_facts(text))
            state.recap = self._keep(recap_text(text, facts))
        state.kept = (*kept, *(at for at in undroppable(full, state.noted) if at >= state.cut))
        still_asked = max(self._last_user(), state.cut)
        state.recalls = tuple(each for each in state.recalls if each.before >= still_asked)
        state.summary_carry_cost = state.notes_carry_cost = state.review_at = 0
        self.prompt = self._lay_out()
        self._note_break(before)

    def _room_for_facts(self, summary: str) -> int:
        settings, full = self.settings, self.full
        if settings.max_tokens is None:
            return settings.max_pinned_tokens
        # A quarter of the ceiling is left free, or every turn would be a checkpoint.
        verbatim = total_tokens(full.messages[full.instructions_end : full.opening_end])
        verbatim += total_tokens(full.messages[self.state.cut :]) + pricing.RECAP_FRAME_TOKENS
        room = settings.max_tokens * 3 // 4 - verbatim - count_tokens(summary)
        return min(settings.max_pinned_tokens, max(room, settings.max_tokens // 3))
