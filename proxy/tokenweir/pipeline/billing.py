"""Fills in what a request would have cost direct, and what each policy saved."""

from tokenweir.pipeline.attempt import Attempt
from tokenweir.telemetry.entry import Entry
from tokenweir_policies.core.costs import Usage
from tokenweir_policies.core.policy import PolicyContext
from tokenweir_policies.core.tokens import count_tokens
from tokenweir_policies.engine import savings
from tokenweir_policies.engine.cache_model import SimulatedCache


def book_savings(
    entry: Entry,
    attempt: Attempt,
    context: PolicyContext,
    dry_run: PolicyContext | None,
    shadow_cache: SimulatedCache,
) -> None:
    """For an entry that `attempt` has charged."""
    if tier := attempt.usage_report.service_tier:
        context.model_info = attempt.upstream.model_info(context.original.model, entry.time, tier)
    if entry.cost is not None and context.model_info.is_known:
        entry.baseline, entry.saved = savings.saving(context, entry.usage, entry.cost)
        if dry_run or context.shadow_decisions:
            entry.shadow_saved = savings.shadow_saving(
                context, dry_run, entry.usage, entry.cost, shadow_cache.input_of
            )


def book_local_answer(entry: Entry, context: PolicyContext, answer: str) -> None:
    """The model is taken to have answered at the same length."""
    entry.is_estimated = True
    if context.model_info.is_known:
        usage = Usage(output=count_tokens(answer))
        entry.baseline, entry.saved = savings.saving(context, usage, 0)


def book_as_loss(entry: Entry, policy: str) -> None:
    """Going direct would not have made this call, so all of it counts against `policy`."""
    entry.baseline, entry.saved = 0, {policy: -entry.cost} if entry.cost else {}
