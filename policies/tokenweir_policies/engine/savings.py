"""What a request would have cost direct, and which policy made the difference."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from tokenweir_policies.core.costs import Usage
from tokenweir_policies.core.policy import PolicyContext
from tokenweir_policies.engine.registry import CAP_OUTPUT, CONTROL_CACHE


class Saving(NamedTuple):
    baseline: int
    by_policy: dict[str, int]
    """Adds up to the baseline less the cost. A share can be negative."""


def saving(context: PolicyContext, usage: Usage, cost: int) -> Saving:
    """`usage` is the vendor's for the prompt as sent, or only the output of a local answer."""
    removed, shares = dict(context.acted), dict[str, int]()
    if (
        context.inherited
        and context.inherited.diverted_by
        and context.is_warm
        and context.uses_cache
    ):
        # This request writes to the cache what the diverted one did not.
        removed.setdefault(context.inherited.diverted_by, 0)
    if context.diverted_by:
        usage = _undiverted_usage(context, usage)
        shares[context.diverted_by] = context.model_info.bill(usage) - cost
        cost += shares[context.diverted_by]
        removed = {name: tokens for name, tokens in removed.items() if tokens}
    if not removed:
        return Saving(cost, shares)
    baseline = context.model_info.bill(_direct_usage(context, usage))
    rest = baseline - cost
    if name := _first_of(CONTROL_CACHE, removed):
        del removed[name]
        shares[name] = context.model_info.bill(_as_client_caches(context, usage)) - cost
        rest -= shares[name]
    token_price = context.model_info.bill(usage._replace(output=0)) / max(1, usage.input)
    for name, share in _split(rest, removed, token_price).items():
        shares[name] = shares.get(name, 0) + share
    return Saving(baseline, shares)


def _first_of(wanted: frozenset[str], names: Iterable[str]) -> str | None:
    return next(filter(wanted.__contains__, names), None)


def _split(amount: int, removed: dict[str, int], token_price: float) -> dict[str, int]:
    """A policy that added tokens pays for them. The rest is split by the tokens removed."""
    weights = {name: tokens for name, tokens in removed.items() if tokens > 0}
    shares = {name: round(tokens * token_price) for name, tokens in removed.items() if tokens < 0}
    if not weights:
        weights, shares = {name: -tokens or 1 for name, tokens in removed.items()}, {}
    amount, left = amount - sum(shares.values()), sum(weights.values())
    for name, weight in weights.items():
        shares[name] = amount * weight // left
        amount, left = amount - shares[name], left - weight
    return shares


def shadow_saving(
    context: PolicyContext,
    dry_run: PolicyContext | None,
    usage: Usage,
    cost: int,
    simulate: Callable[[PolicyContext], Usage],
) -> dict[str, int]:
    """What each policy in shadow would have saved on top of the real ones.

    `simulate` knows what other conversations left in the cache, but only those of this process.
    """
    for name, decision in context.shadow_decisions.items():
        if decision.ends_request:
            return {name: cost}
    if dry_run is None:
        return {}
    scale = usage.input / max(1, context.prompt.tokens)
    simulated = Usage(*(round(tokens * scale) for tokens in simulate(dry_run)))
    predicted = max(simulated, expected_usage(dry_run, scale), key=lambda each: each.cached)
    predicted = predicted._replace(output=usage.output)
    model_info = dry_run.model_info
    if dry_run.diverted_by:
        model_info = context.models.model_info_of(dry_run.prompt.model)
        predicted = predicted._replace(cached=0, written=0)
    shares = saving(dry_run, predicted, model_info.bill(predicted)).by_policy
    options = dry_run.prompt.options
    excess = usage.output - options.max_tokens * options.choices if options.max_tokens else 0
    if excess > 0 and (cap_policy := _first_of(CAP_OUTPUT, dry_run.decisions)):
        shares[cap_policy] = shares.get(cap_policy, 0) + round(excess * model_info.price.output)
    for name, decision in dry_run.decisions.items():
        if decision.job_cost:
            shares[name] = shares.get(name, 0) - decision.job_cost
    return {name: share for name, share in shares.items() if name not in context.decisions}


def repeat_cost(context: PolicyContext, usage: Usage) -> int:
    """What the same request would cost direct a moment later, when the vendor has it cached."""
    tokens = round(context.original.tokens * usage.input / max(1, context.prompt.tokens))
    is_cached = _is_cached(context, context.original.has_markers)
    cached = tokens if is_cached and tokens >= context.model_info.cache.min_tokens else 0
    return context.model_info.bill(Usage(tokens, cached, output=usage.output))


def expected_usage(
    context: PolicyContext, scale: float = 1, reused_tokens: int | None = None
) -> Usage:
    """The input that the vendor should report for `context.prompt`."""
    tokens, minimum = round(context.prompt.tokens * scale), context.model_info.cache.min_tokens
    is_cached = (
        _is_cached(context, context.prompt.has_markers) and not context.prompt.options.skips_cache
    )
    if not is_cached or tokens < minimum:
        return Usage(tokens)
    reused = min(tokens, round((reused_tokens or context.reused_tokens) * scale))
    cached = reused if reused >= minimum else 0
    return Usage(tokens, cached, tokens - cached)


def _undiverted_usage(context: PolicyContext, usage: Usage) -> Usage:
    """The usage that the requested model would have reported. In doubt, the lower figure."""
    scale = usage.input / max(1, context.prompt.tokens) or 1
    expected = expected_usage(context, scale, context.likely_reused_tokens)
    return expected._replace(output=max(0, usage.output - usage.reasoning))


def _is_cached(context: PolicyContext, has_markers: bool) -> bool:
    mode = context.model_info.cache.mode
    return mode == "automatic" or (mode == "markers" and has_markers)


def _as_client_caches(context: PolicyContext, usage: Usage) -> Usage:
    """Usage without our cache control: nothing is read, and a skipped cache write is charged."""
    is_written = (
        context.prompt.options.skips_cache and usage.input >= context.model_info.cache.min_tokens
    )
    return usage._replace(cached=0, written=usage.input if is_written else 0)


def _direct_usage(context: PolicyContext, usage: Usage) -> Usage:
    """The usage of the client's own request, with the cache discount that it would have had."""
    # Vendors' tokenizers differ from ours, and attachments are guessed, so sizes are scaled.
    scale = min(2, max(0.5, usage.input / max(1, context.prompt.tokens)))
    tokens = max(0, usage.input + round((context.original.tokens - context.prompt.tokens) * scale))
    minimum = context.model_info.cache.min_tokens
    if not CONTROL_CACHE.isdisjoint(context.acted):
        return _as_client_caches(context, usage._replace(input=tokens))
    caches = _is_cached(context, context.original.has_markers) and tokens >= minimum
    if not caches and not usage.cached:
        return usage._replace(input=tokens, written=0)

    if context.inherited is not None and context.is_warm:
        added = round((context.original.tokens - context.inherited.original_tokens) * scale)
        cached = tokens - added if tokens - added >= minimum else 0
        expected = context.reused_tokens * scale
        if expected >= minimum and usage.cached < expected:
            # The vendor lost part of our prefix, and would have lost as much of the client's.
            lost = round(expected) - usage.cached
            cached = max(0, cached - lost) if usage.cached else 0
        elif usage.cached > expected >= minimum:
            cached += usage.cached - round(expected)
        cached = max(cached, usage.cached)
    else:
        cached = usage.cached * tokens // max(1, usage.input)
    cached = min(cached, tokens)
    # If the vendor did not charge us for a cache write, it would not have charged the client.
    is_charged = usage.written or usage.input < minimum or usage.cached == usage.input
    return usage._replace(input=tokens, cached=cached, written=tokens - cached if is_charged else 0)
