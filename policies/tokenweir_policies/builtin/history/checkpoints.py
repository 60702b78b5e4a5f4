"""Decides when old text is left out, and orders its summary."""

import functools
from typing import NamedTuple

import msgspec

from tokenweir_policies.builtin.history import pricing
from tokenweir_policies.builtin.history.bets import may_bet, run_and_score
from tokenweir_policies.builtin.history.draft import NAME, Draft, shared_tokens
from tokenweir_policies.builtin.history.gaps import MARKER_TOKENS, Gaps, text_tokens, write_gaps
from tokenweir_policies.builtin.history.layout import lay_out
from tokenweir_policies.builtin.history.names import unread_bytes
from tokenweir_policies.builtin.history.recall import expected_recall_cost
from tokenweir_policies.builtin.history.selection import first_reply, result_roles, results_end
from tokenweir_policies.builtin.history.state import Ends, Summary
from tokenweir_policies.builtin.history.summary import (
    FAILED,
    WRITING_SECONDS,
    max_source_tokens,
    source_tokens,
    write_summary,
)
from tokenweir_policies.core.conversation import Conversation, starts_group, total_tokens
from tokenweir_policies.core.memo import offload
from tokenweir_policies.core.records import prefix_digests, store_key
from tokenweir_policies.core.tokens import count_tokens

_GROWTH_BETWEEN_REVIEWS = 1.05
_MIN_FIRST_GAIN_SHARE = 0.1
_PAUSE_AFTER_FAILED_SUMMARY = 2


class Candidate(NamedTuple):
    ends: Ends
    gaps: Gaps
    prompt: Conversation


async def consider_checkpoint(draft: Draft) -> None:
    context, settings, state = draft.context, draft.settings, draft.state
    has_new_summary = _collect_summary(draft)
    if len(draft.full.messages) < state.paused_until:
        return
    recent = pricing.latest_cut(context, settings, settings.keep_recent)
    ends = Ends(
        state.summary.end if state.summary else 0,
        max(state.ends.results, results_end(draft.full.messages, settings, recent)),
        state.ends.turns,
    )
    if draft.is_over_ceiling:
        await _lower_to_ceiling(draft, ends, recent)
    elif has_new_summary:
        await _adopt_summary(draft, ends)
    elif await _is_summary_due(draft, ends):
        draft.reason += "; ordered a summary"
    elif not state.ordered:
        await _checkpoint_if_free(draft, ends)


async def _adopt_summary(draft: Draft, ends: Ends) -> None:
    candidate = await _candidate(draft, ends, _summary_text(draft))
    if candidate.prompt.tokens < draft.prompt.tokens:
        _checkpoint(draft, candidate, "adopted a summary")
    else:
        draft.context.observer.event(NAME, "summary_no_shorter")
        draft.state.count_failure(len(draft.full.messages), _PAUSE_AFTER_FAILED_SUMMARY)


async def _is_summary_due(draft: Draft, ends: Ends) -> bool:
    """Orders one if the text that it would replace has cost as much as the checkpoint will."""
    context, settings, state, full = draft.context, draft.settings, draft.state, draft.full
    # It will be adopted next turn at the soonest, when two more messages have arrived.
    cut = pricing.latest_cut(context, settings, max(1, settings.keep_recent - 2))
    ends, start = msgspec.structs.replace(ends, text=cut), ends.text or full.instructions_end
    at_best = _gain_at_best(draft, ends) - (
        0 if state.summary else pricing.summary_tokens(settings)
    )
    if at_best <= 0 or cut <= start:
        return False
    call = pricing.summary_call_cost(context, settings, full.messages[start:cut])
    offer = pricing.offer(context, draft.prompt.tokens, at_best, _unchanged(draft), call)
    state.summary_carry_cost += offer.carry_cost - expected_recall_cost(draft, at_best)
    if (
        state.ordered
        or len(full.messages) - full.instructions_end < settings.min_messages
        or not _is_due(draft, offer, state.summary_carry_cost)
    ):
        return False
    stand_in = "word " * pricing.summary_tokens(settings)
    carry_cost = state.summary_carry_cost / at_best
    if await _reviewed(draft, ends, stand_in, carry_cost, call) is None:
        return False
    _order_summary(draft, cut)
    return True


async def _checkpoint_if_free(draft: Draft, ends: Ends) -> None:
    """Old tool results need no summary, and neither does text that an earlier summary covers."""
    state = draft.state
    if (at_best := _gain_at_best(draft, ends)) < draft.settings.min_gain_tokens:
        return
    size, unchanged = draft.prompt.tokens, _unchanged(draft)
    offer = pricing.offer(draft.context, size, at_best, unchanged)
    state.free_carry_cost += offer.carry_cost - expected_recall_cost(draft, at_best)
    if not _is_due(draft, offer, state.free_carry_cost):
        return
    carry_cost = state.free_carry_cost / at_best
    if candidate := await _reviewed(draft, ends, _summary_text(draft), carry_cost, 0):
        remaining = max(0, state.summary_carry_cost - state.free_carry_cost)
        _checkpoint(draft, candidate, "left out old text")
        state.summary_carry_cost = remaining


def _gain_at_best(draft: Draft, ends: Ends) -> int:
    """A quick estimate, which ignores the names that would be listed."""
    messages, done, roles = draft.full.messages, draft.state.ends, result_roles(draft.settings)
    start = max(first_reply(draft.full), done.turns)
    old = [m for m in messages[max(start, done.text) : ends.text] if m.role == "assistant"]
    old += [m for m in messages[max(start, done.results) : ends.results] if m.role in roles]
    return sum([max(0, text_tokens(message) - MARKER_TOKENS) for message in old])


def _unchanged(draft: Draft) -> int:
    """About how much of the prompt a checkpoint leaves as it is. The first adds a tool."""
    ends, messages = draft.state.ends, draft.full.messages
    if not draft.state.gaps:
        return 0
    return max(
        0, draft.prompt.tokens - total_tokens(messages[min(ends.text, ends.results) or ends.last :])
    )


def _is_due(draft: Draft, offer: pricing.Offer, carry_cost: float) -> bool:
    # Most conversations end soon, so the first break in a warm cache needs twice the evidence.
    doublings = draft.state.failures + (draft.is_cached and not draft.state.gaps)
    # Leaving anything out is a risk, so the first checkpoint must make a real difference.
    share = 0 if draft.state.gaps else _MIN_FIRST_GAIN_SHARE
    min_gain = max(draft.settings.min_gain_tokens, share * draft.prompt.tokens)
    return offer.gain >= min_gain and carry_cost >= offer.price * (1 << doublings)


async def _reviewed(
    draft: Draft, ends: Ends, summary: str, carry_cost_per_token: float, call: float
) -> Candidate | None:
    """The checkpoint, if it is still due once it has been written out and priced exactly."""
    state, size = draft.state, draft.prompt.tokens
    if size < state.review_at:
        return None
    candidate = await _candidate(draft, ends, summary)
    gain, unchanged = size - candidate.prompt.tokens, shared_tokens(draft.prompt, candidate.prompt)
    offer = pricing.offer(draft.context, size, gain, unchanged, call)
    if _is_due(draft, offer, carry_cost_per_token * gain):
        return candidate if await may_bet(draft, offer.price) else None
    state.review_at = round(size * _GROWTH_BETWEEN_REVIEWS)
    return None


async def _lower_to_ceiling(draft: Draft, ends: Ends, recent: int) -> None:
    """Removes the turns that a summary covers, and orders a summary of those that go next."""
    full, state, room = draft.full, draft.state, (draft.settings.max_tokens or 0) // 2
    ends = Ends(text=ends.text, results=recent, turns=ends.text)
    if ends.turns > state.ends.turns or _gain_at_best(draft, ends) >= room:
        candidate = await _candidate(draft, ends, _summary_text(draft))
        if candidate.prompt.tokens < draft.prompt.tokens:
            _checkpoint(draft, candidate, "the history passed its ceiling")
    if not draft.is_over_ceiling:
        return
    # Recent turns go too, if they alone fill more than half the room.
    messages, cut = full.messages, recent
    for index in range(recent + 1, len(messages)):
        if total_tokens(messages[cut:]) <= room:
            break
        if starts_group(messages, index):
            cut = index
    covered = max(first_reply(full), ends.text)
    min_gain = max(room // 2, 0 if state.summary else pricing.summary_tokens(draft.settings))
    if not state.ordered and total_tokens(messages[covered:cut]) >= min_gain:
        _order_summary(draft, cut)
        draft.reason += "; ordered a summary"


async def _candidate(draft: Draft, ends: Ends, summary: str) -> Candidate:
    full, settings = draft.full, draft.settings
    room = settings.max_pinned_tokens
    if ends.turns and settings.max_tokens:
        # A quarter of the ceiling is left free, or every turn would be a checkpoint.
        whole = total_tokens(full.messages[full.instructions_end : first_reply(full)])
        whole += total_tokens(full.messages[ends.turns :]) + pricing.QUOTE_FRAME_TOKENS
        spare = settings.max_tokens * 3 // 4 - whole - count_tokens(summary)
        room = min(room, max(spare, settings.max_tokens // 3))

    def build() -> Candidate:
        gaps = write_gaps(full, settings, ends, summary, room)
        return Candidate(ends, gaps, lay_out(full, gaps, ()))

    old = full.messages[: ends.last]
    return await offload(unread_bytes(old) + total_tokens(old), build)


def _checkpoint(draft: Draft, candidate: Candidate, reason: str) -> None:
    state = draft.state
    if not state.gaps and (last := draft.context.inherited):
        state.last_whole = last.sent_tokens, last.time
    # The turns quoted for a task that is still going on stay.
    still_asked = max(draft.last_user, candidate.ends.turns)
    state.recalls = tuple(r for r in state.recalls if state.gaps and r.before >= still_asked)
    state.gaps = draft.keep(msgspec.msgpack.encode(candidate.gaps))
    state.ends, draft.gaps, draft.reason = candidate.ends, candidate.gaps, reason
    state.summary_carry_cost = state.free_carry_cost = state.review_at = 0
    draft.switch_to(candidate.prompt)
    draft.lay_out()
    draft.context.observer.event(NAME, "checkpoint")


def _summary_text(draft: Draft) -> str:
    return draft.texts[summary.key].decode() if (summary := draft.state.summary) else ""


def _collect_summary(draft: Draft) -> bool:
    """Whether the summary ordered on an earlier turn has now been written."""
    state = draft.state
    if (ordered := state.ordered) is None:
        return False
    text = draft.texts.get(ordered.key)
    if text is None and draft.context.now - ordered.ordered_at < WRITING_SECONDS:
        return False
    state.ordered = None
    if text in (None, FAILED):
        state.count_failure(len(draft.full.messages), _PAUSE_AFTER_FAILED_SUMMARY)
        return False
    state.summary = ordered
    return True


def _order_summary(draft: Draft, cut: int) -> None:
    context, state, full = draft.context, draft.state, draft.full
    # The first summary reads the opening too, which says what the rest is about.
    start = state.summary.end if state.summary else full.instructions_end
    room = max_source_tokens(context)
    for index in range(start, cut):
        room -= source_tokens(full.messages[index])
        if room < 0 and index > max(start, full.opening_end) and starts_group(full.messages, index):
            cut = index
            break
    previous, words = _summary_text(draft), draft.settings.summary_words
    source = prefix_digests(full, cut, full.instructions_end)
    key = store_key(context.scope, b"summary", b"%d" % words, previous.encode(), source)
    state.ordered = Summary(key, cut, context.now)
    turns = dict(enumerate(full.messages[start:cut], start))
    draft.job_cost = pricing.summary_call_cost(context, draft.settings, full.messages[start:cut])
    job = functools.partial(write_summary, context, key, previous, turns, words)
    draft.background_job = functools.partial(run_and_score, context, job, draft.job_cost)
