"""What the policies in shadow would have saved."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from tokenweir_policies.core.context import PolicyContext
from tokenweir_policies.core.costs import Usage
from tokenweir_policies.engine.registry import CAP_OUTPUT, CONTROL_CACHE
from tokenweir_policies.engine.savings import Billed, expected_usage, saving, tier_price_share


class Forecast(NamedTuple):
    by_policy: dict[str, int]
    """What each policy in shadow would have saved on top of the real ones."""
    dry_run: Billed | None = None


def forecast(
    context: PolicyContext,
    dry_run: PolicyContext | None,
    real: Billed,
    simulate: Callable[[PolicyContext], Usage],
) -> Forecast:
    """`simulate` knows what other conversations left in the cache, but only this process's."""
    for name, decision in context.shadow_decisions.items():
        if decision.ends_request:
            return Forecast({name: real.cost})
    if dry_run is None:
        return Forecast({})
    usage = real.usage
    scale = usage.input / max(1, context.prompt.tokens)
    simulated = Usage(*(round(tokens * scale) for tokens in simulate(dry_run)))
    expected = expected_usage(dry_run, scale)
    predicted = expected if expected.cached > simulated.cached + 1 else simulated
    predicted = predicted._replace(output=usage.output)
    model_info = dry_run.model_info
    if dry_run.diverted_by:
        model_info = context.models.model_info_of(dry_run.prompt.model)
        predicted = predicted._replace(cached=0, written=0)
    model_info = model_info.times(tier_price_share(dry_run))
    is_longer = dry_run.prompt.lifetime != dry_run.asked_lifetime
    cost = model_info.with_lifetime(dry_run.prompt.lifetime * is_longer).bill(predicted)
    billed = Billed(predicted, cost, saving(dry_run, predicted, cost).by_policy)
    shares = _beyond(real.saved, billed.saved)
    options = dry_run.prompt.options
    excess = usage.output - options.max_tokens * options.choices if options.max_tokens else 0
    for name, decision in dry_run.decisions.items():
        if excess > 0 and name in CAP_OUTPUT:
            shares[name] = shares.get(name, 0) + round(excess * model_info.price.output)
        if decision.job_cost:
            shares[name] = shares.get(name, 0) - decision.job_cost
    return Forecast({n: share for n, share in shares.items() if n not in context.decisions}, billed)


def _beyond(real: Mapping[str, int], dry: Mapping[str, int]) -> dict[str, int]:
    """One policy is credited with all that the cache gains, so the real ones' gain comes off."""
    gained = sum(real.get(name, 0) for name in CONTROL_CACHE)
    return {name: share - gained * (name in CONTROL_CACHE) for name, share in dry.items()}
