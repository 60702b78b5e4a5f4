"""What a request would have cost direct, and which policy made the difference."""

from collections.abc import Callable
from typing import NamedTuple

from tokenweir_policies.contract import Turn
from tokenweir_policies.costs import Usage
from tokenweir_policies.output_cap import OutputCap
from tokenweir_policies.prompt_cache import PromptCache


class Saving(NamedTuple):
    baseline: int
    by_policy: dict[str, int]
    """Adds up to the baseline less the cost. A share can be negative."""


def saving(turn: Turn, usage: Usage, cost: int) -> Saving:
    """`usage` is the vendor's for the prompt as sent, or only the output of a local answer."""
    removed, shares = dict(turn.acted), dict[str, int]()
    if turn.inherited and turn.inherited.diverted_by and turn.is_warm and turn.uses_cache:
        # This request writes to the cache what the diverted one did not.
        removed.setdefault(turn.inherited.diverted_by, 0)
    if turn.diverted_by:
        usage = _undiverted_usage(turn, usage)
        shares[turn.diverted_by] = turn.tariff.bill(usage) - cost
        cost += shares[turn.diverted_by]
        removed = {name: tokens for name, tokens in removed.items() if tokens}
    if not removed:
        return Saving(cost, shares)
    baseline = turn.tariff.bill(_direct_usage(turn, usage))
    rest = baseline - cost
    if removed.pop(PromptCache.name, None) is not None:
        shares[PromptCache.name] = turn.tariff.bill(_as_client_caches(turn, usage)) - cost
        rest -= shares[PromptCache.name]
    token_price = turn.tariff.bill(usage._replace(output=0)) / max(1, usage.input)
    for name, share in _split(rest, removed, token_price).items():
        shares[name] = shares.get(name, 0) + share
    return Saving(baseline, shares)


def _split(amount: int, removed: dict[str, int], token_price: float) -> dict[str, int]:
    """A policy that added tokens pays for them. The rest goes by the tokens removed."""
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
    turn: Turn, rehearsal: Turn | None, usage: Usage, cost: int, simulate: Callable[[Turn], Usage]
) -> dict[str, int]:
    """What each policy in shadow would have saved on top of the real ones.

    `simulate` knows what other conversations left in the cache, but only those of this process.
    """
    for name, change in turn.watched.items():
        if change.ends_request:
            return {name: cost}
    if rehearsal is None:
        return {}
    scale = usage.input / max(1, turn.prompt.tokens)
    simulated = Usage(*(round(tokens * scale) for tokens in simulate(rehearsal)))
    imagined = max(simulated, expected_usage(rehearsal, scale), key=lambda each: each.cached)
    imagined = imagined._replace(output=usage.output)
    tariff = rehearsal.tariff
    if rehearsal.diverted_by:
        tariff = turn.helper.tariff_of(rehearsal.prompt.model)
        imagined = imagined._replace(cached=0, written=0)
    shares = saving(rehearsal, imagined, tariff.bill(imagined)).by_policy
    options = rehearsal.prompt.options
    if options.max_tokens and (excess := usage.output - options.max_tokens * options.choices) > 0:
        shares[OutputCap.name] = shares.get(OutputCap.name, 0) + round(excess * tariff.price.output)
    for name, change in rehearsal.changes.items():
        if change.spends:
            shares[name] = shares.get(name, 0) - change.spends
    return {name: share for name, share in shares.items() if name not in turn.changes}


def repeat_cost(turn: Turn, usage: Usage) -> int:
    """What the same request would cost direct a moment later, when the vendor has it cached."""
    tokens = round(turn.original.tokens * usage.input / max(1, turn.prompt.tokens))
    is_cached = _is_cached(turn, turn.original.has_markers)
    cached = tokens if is_cached and tokens >= turn.tariff.cache.min_tokens else 0
    return turn.tariff.bill(Usage(tokens, cached, output=usage.output))


def expected_usage(turn: Turn, scale: float = 1, reused_tokens: int | None = None) -> Usage:
    """The input that the vendor should report for `turn.prompt`."""
    tokens, minimum = round(turn.prompt.tokens * scale), turn.tariff.cache.min_tokens
    is_cached = _is_cached(turn, turn.prompt.has_markers) and not turn.prompt.options.skips_cache
    if not is_cached or tokens < minimum:
        return Usage(tokens)
    reused = min(tokens, round((reused_tokens or turn.reused_tokens) * scale))
    cached = reused if reused >= minimum else 0
    return Usage(tokens, cached, tokens - cached)


def _undiverted_usage(turn: Turn, usage: Usage) -> Usage:
    """What the model asked for would have reported. Where in doubt, the lower figure."""
    scale = usage.input / max(1, turn.prompt.tokens) or 1
    expected = expected_usage(turn, scale, turn.likely_reused_tokens)
    return expected._replace(output=max(0, usage.output - usage.reasoning))


def _is_cached(turn: Turn, has_markers: bool) -> bool:
    mode = turn.tariff.cache.mode
    return mode == "automatic" or (mode == "markers" and has_markers)


def _as_client_caches(turn: Turn, usage: Usage) -> Usage:
    """Without our markers nothing is cached; without our opting out, all of it is written."""
    is_written = turn.prompt.options.skips_cache and usage.input >= turn.tariff.cache.min_tokens
    return usage._replace(cached=0, written=usage.input if is_written else 0)


def _direct_usage(turn: Turn, usage: Usage) -> Usage:
    """The usage of the client's own request, with the cache discount that it would have had."""
    # Vendors' tokenizers differ from ours, and attachments are guessed, so sizes are scaled.
    scale = min(2, max(0.5, usage.input / max(1, turn.prompt.tokens)))
    tokens = max(0, usage.input + round((turn.original.tokens - turn.prompt.tokens) * scale))
    minimum = turn.tariff.cache.min_tokens
    if PromptCache.name in turn.acted:
        return _as_client_caches(turn, usage._replace(input=tokens))
    caches = _is_cached(turn, turn.original.has_markers) and tokens >= minimum
    if not caches and not usage.cached:
        return usage._replace(input=tokens, written=0)

    if turn.inherited is not None and turn.is_warm:
        added = round((turn.original.tokens - turn.inherited.original_tokens) * scale)
        cached = tokens - added if tokens - added >= minimum else 0
        expected = turn.reused_tokens * scale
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
    # A vendor that could have charged us for a write and did not would not charge the client.
    is_charged = usage.written or usage.input < minimum or usage.cached == usage.input
    return usage._replace(input=tokens, cached=cached, written=tokens - cached if is_charged else 0)
