"""Fills in what a request would have cost direct, and what each policy saved."""

from dataclasses import replace

from tokenweir.pipeline.attempt import Attempt
from tokenweir.telemetry.entry import Entry
from tokenweir.upstreams.charges import Charge, model_info_on
from tokenweir_policies.core.context import PolicyContext
from tokenweir_policies.core.costs import ModelInfo, Usage
from tokenweir_policies.core.tokens import count_tokens
from tokenweir_policies.engine import savings, shadow
from tokenweir_policies.engine.cache_model import SimulatedCache
from tokenweir_policies.engine.savings import Billed


def book_savings(
    entry: Entry,
    attempt: Attempt,
    context: PolicyContext,
    dry_run: PolicyContext | None,
    shadow_cache: SimulatedCache,
) -> tuple[Billed, Billed | None] | None:
    """For an entry that `attempt` has charged. Returns its bill, and the dry run's."""
    if (charge := attempt.charge) is None or not entry.usage.input:
        return None
    if entry.cost is None:
        # At a typical price, which the ledger never sees, the policies can still keep score.
        cost = context.model_info.bill(entry.usage)
        return Billed(entry.usage, cost, savings.saving(context, entry.usage, cost).by_policy), None
    usage, surcharge = entry.usage, 0
    if entry.units or entry.served_model != attempt.model:
        usage = charge.answer_usage
        direct, surcharge = _direct_prices(charge, entry, attempt, context)
        context.model_info = replace(direct, cache=context.model_info.cache)
        if dry_run:
            dry_run.model_info = context.model_info
    if not context.model_info.is_known:
        return None
    baseline, entry.saved = savings.saving(context, usage, entry.cost - surcharge)
    entry.baseline = baseline + surcharge
    billed, dry_bill = Billed(usage, entry.cost, entry.saved), None
    if dry_run or context.shadow_decisions:
        entry.shadow_saved, dry_bill = shadow.forecast(
            context, dry_run, billed, shadow_cache.input_of
        )
    return billed, dry_bill


def _direct_prices(
    charge: Charge, entry: Entry, attempt: Attempt, context: PolicyContext
) -> tuple[ModelInfo, int]:
    """The prices of going direct, and the part of the cost that no policy could have changed."""
    upstream, cost = attempt.upstream, entry.cost or 0
    terms = charge.terms
    if context.prompt.options.service_tier != context.original.options.service_tier:
        terms = terms._replace(tier=None)
    if context.prompt.lifetime != context.original.lifetime:
        terms = terms._replace(long_writes=())
    if context.diverted_by:
        requested = model_info_on(terms, upstream, context.original.model, entry.time)
        return requested, min(cost, charge.surcharge)
    # Going direct would have reached the same model on the same terms, but for a policy's.
    answering = model_info_on(charge.terms, upstream, charge.model, entry.time)
    # A reported cost below the list price is a discount on every token. One above it may be a fee.
    listed = answering.bill(charge.answer_usage)
    if 0 <= cost - charge.surcharge < listed:
        answering = answering.times((cost - charge.surcharge) / listed)
    surcharge = cost - answering.bill(charge.answer_usage)
    if terms != charge.terms:
        answering = model_info_on(terms, upstream, charge.model, entry.time)
    return answering, surcharge


def book_local_answer(entry: Entry, context: PolicyContext, answer: str) -> None:
    """The model is taken to have answered at the same length."""
    entry.is_estimated = True
    if context.model_info.is_known:
        usage = Usage(output=count_tokens(answer))
        entry.baseline, entry.saved = savings.saving(context, usage, 0)


def book_as_loss(entry: Entry, policy: str) -> None:
    """Going direct would not have made this call, so all of it counts against `policy`."""
    entry.baseline, entry.saved = 0, {policy: -entry.cost} if entry.cost else {}
