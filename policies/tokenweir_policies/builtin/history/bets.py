"""Holds back a checkpoint where the template's earlier ones have not paid."""

from collections.abc import Awaitable, Callable

from tokenweir_policies.builtin.history.draft import NAME, Draft
from tokenweir_policies.core.context import PolicyContext
from tokenweir_policies.core.costs import Usage
from tokenweir_policies.core.decision import Bill
from tokenweir_policies.templates.scores import add_to_score, read_score

_UNBILLED_SECONDS = 600
_BETS_AT_ONCE, _TRIAL_EVERY = 8, 100


async def may_bet(draft: Draft, price: float) -> bool:
    """`price` is what the checkpoint costs before it saves anything."""
    if price <= 0:
        return True
    context = draft.context
    score = await read_score(context, NAME)
    draft.weighs_a_bet = True
    if score.gain >= _BETS_AT_ONCE * price:
        return True
    # A checkpoint pays back slowly, so one that winnings do not cover is only a rare trial.
    is_trial_due = score.allows_a_bet() and score.requests_since_loss >= _TRIAL_EVERY
    if score.gain >= price or is_trial_due:
        # The next bet waits until this one is on the score.
        draft.has_claim = await context.store.claim(_claim_key(draft), _UNBILLED_SECONDS)
    if not draft.has_claim:
        draft.reason = "its earlier checkpoints have not paid yet"
    return draft.has_claim


def is_betting(draft: Draft) -> bool:
    return draft.weighs_a_bet or bool(draft.state.gaps) or draft.reused_tokens is not None


async def keep_score(draft: Draft, bill: Bill) -> None:
    await add_to_score(draft.context, NAME, bill)
    if draft.has_claim:
        draft.context.store.delete(_claim_key(draft))


async def run_and_score(
    context: PolicyContext, job: Callable[[], Awaitable[None]], estimate: int
) -> None:
    """The request's bill holds the job's estimated cost. This corrects it to the real one."""
    before = context.models.spent
    await job()
    if cost := context.models.spent - before:
        await add_to_score(context, NAME, Bill(Usage(), 0, estimate - cost))


def _claim_key(draft: Draft) -> bytes:
    return draft.context.template + b"unbilled checkpoint"
