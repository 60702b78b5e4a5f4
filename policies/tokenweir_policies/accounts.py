"""What a request would have cost direct, and which policy made the difference."""

from typing import NamedTuple

from tokenweir_policies.contract import Turn
from tokenweir_policies.costs import Usage
from tokenweir_policies.prompt_cache import PromptCache


class Saving(NamedTuple):
    baseline: int
    by_policy: dict[str, int]
    """Adds up to the baseline less the cost. A share can be negative."""


def saving(turn: Turn, usage: Usage, cost: int) -> Saving:
    """`usage` is the vendor's for the prompt as sent."""
    if not turn.acted:
        return Saving(cost, {})
    baseline = turn.tariff.bill(_direct_usage(turn, usage))
    shares, rest = {}, baseline - cost
    if PromptCache.name in turn.acted:
        shares[PromptCache.name] = turn.tariff.bill(usage._replace(cached=0, written=0)) - cost
        rest -= shares[PromptCache.name]
    weights = {name: abs(tokens) or 1 for name, tokens in turn.acted.items() if name not in shares}
    left = sum(weights.values())
    for name, weight in weights.items():
        shares[name] = rest * weight // left
        rest, left = rest - shares[name], left - weight
    return Saving(baseline, shares)


def shadow_saving(turn: Turn, rehearsal: Turn, usage: Usage) -> dict[str, int]:
    """What each policy that only rehearsed would have saved on top of the real ones."""
    scale = usage.input / max(1, turn.prompt.tokens)
    imagined = expected_usage(rehearsal, scale)._replace(output=usage.output)
    shares = saving(rehearsal, imagined, rehearsal.tariff.bill(imagined)).by_policy
    for name, change in rehearsal.changes.items():
        if change.spends:
            shares[name] = shares.get(name, 0) - change.spends
    return {name: share for name, share in shares.items() if name not in turn.changes}


def expected_usage(turn: Turn, scale: float = 1) -> Usage:
    """The input that the vendor should report for `turn.prompt`."""
    tokens, minimum = round(turn.prompt.tokens * scale), turn.tariff.cache.min_tokens
    if not _is_cached(turn, turn.prompt.has_markers) or tokens < minimum:
        return Usage(tokens)
    reused = min(tokens, round(turn.reused_tokens * scale))
    cached = reused if reused >= minimum else 0
    return Usage(tokens, cached, tokens - cached)


def _is_cached(turn: Turn, has_markers: bool) -> bool:
    mode = turn.tariff.cache.mode
    return mode == "automatic" or (mode == "markers" and has_markers)


def _direct_usage(turn: Turn, usage: Usage) -> Usage:
    """The usage of the client's own request, with the cache discount that it would have had."""
    # Vendors' tokenizers differ from ours, and attachments are guessed, so sizes are scaled.
    scale = min(2, max(0.5, usage.input / max(1, turn.prompt.tokens)))
    tokens = max(0, usage.input + round((turn.original.tokens - turn.prompt.tokens) * scale))
    minimum = turn.tariff.cache.min_tokens
    if PromptCache.name in turn.acted:
        return usage._replace(input=tokens, cached=0, written=0)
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
