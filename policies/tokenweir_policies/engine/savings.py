"""What a request would have cost direct, and which policy made the difference."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from tokenweir_policies.core.context import PolicyContext
from tokenweir_policies.core.conversation import END
from tokenweir_policies.core.costs import FLEX_PRICE_SHARE, Usage
from tokenweir_policies.engine.cache_model import stored_tokens
from tokenweir_policies.engine.memory import outlived_our_clock
from tokenweir_policies.engine.registry import CHANGE_TIER, CONTROL_CACHE

_MOST_OF_IT = 0.9


class Saving(NamedTuple):
    baseline: int
    by_policy: dict[str, int]
    """Adds up to the baseline less the cost. A share can be negative."""


class Billed(NamedTuple):
    """A call's usage and cost, and each policy's share of its saving."""

    usage: Usage
    cost: int
    saved: Mapping[str, int]


def saving(context: PolicyContext, usage: Usage, cost: int) -> Saving:
    """`usage` is the vendor's for the prompt as sent, or only the output of a local answer."""
    removed, shares = dict(context.acted), dict[str, int]()
    if (name := _first_of(CHANGE_TIER, removed)) and not context.diverted_by:
        shares[name] = context.model_info.bill(usage) - cost
        cost += shares[name]
    for keeper, decision in context.decisions.items():
        if decision.unaided_tokens is not None and removed.pop(keeper, None) is not None:
            usage = _unaided_usage(context, usage, decision.unaided_tokens)
            shares[keeper] = context.model_info.bill(usage) - cost
            cost += shares[keeper]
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
    direct = _direct_usage(context, usage)
    baseline = context.model_info.bill(direct)
    rest = baseline - cost
    if name := _first_of(CONTROL_CACHE, removed):
        # The first made the cache hold, and the other could have gained little without it.
        removed = {each: tokens for each, tokens in removed.items() if each not in CONTROL_CACHE}
        if not removed:
            shares[name] = rest
        elif context.repaired_hash or context.model_info.cache.mode == "markers":
            # What the others removed is worth what it would have cost in our cache.
            direct = _unshortened_usage(context, usage, direct.input)
            shares[name] = baseline - context.model_info.bill(direct)
        else:
            shares[name] = context.model_info.bill(_as_client_caches(context, usage, direct)) - cost
        rest -= shares[name]
    token_price = context.model_info.bill(usage._replace(output=0)) / max(1, usage.input)
    bettors = {
        name: n
        for name, n in removed.items()
        if context.decisions.get(name) and context.decisions[name].on_bill
    }
    if bettors:
        # Only a bet can lose the cache, so the others get their tokens' worth and it gets the rest.
        worth = context.model_info.bill(direct._replace(output=0)) / max(1, direct.input)
        for name in removed.keys() - bettors.keys():
            shares[name] = shares.get(name, 0) + round(removed[name] * worth)
            rest -= round(removed[name] * worth)
        removed = bettors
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


def tier_price_share(context: PolicyContext) -> float:
    """For a forecast: the share of the usual price at the tier that a policy has asked for."""
    is_ours = context.prompt.options.service_tier != context.original.options.service_tier
    return FLEX_PRICE_SHARE if is_ours else 1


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
    stored = round(stored_tokens(context.prompt, context.model_info.cache) * scale)
    if stored < minimum:
        return Usage(tokens)
    reused = min(stored, round((reused_tokens or context.reused_tokens) * scale))
    cached = reused if reused >= minimum else 0
    return Usage(tokens, cached, stored - cached)


def _unaided_usage(context: PolicyContext, usage: Usage, unaided_tokens: int) -> Usage:
    lost = max(0, usage.cached - round(unaided_tokens * usage.input / context.prompt.tokens))
    return usage._replace(cached=usage.cached - lost, written=usage.written + lost)


def _undiverted_usage(context: PolicyContext, usage: Usage) -> Usage:
    """The usage that the requested model would have reported. In doubt, the lower figure."""
    scale = usage.input / max(1, context.prompt.tokens) or 1
    expected = expected_usage(context, scale, context.likely_reused_tokens)
    ratio = context.decisions[context.diverted_by or ""].output_ratio
    output = usage.output - usage.reasoning if ratio is None else round(usage.output * ratio)
    return expected._replace(output=max(0, output))


def _is_cached(context: PolicyContext, has_markers: bool) -> bool:
    mode = context.model_info.cache.mode
    return mode == "automatic" or (mode == "markers" and has_markers)


def _as_client_caches(context: PolicyContext, usage: Usage, direct: Usage) -> Usage:
    """The usage of the prompt as sent, had no policy changed what the vendor caches."""
    cached = min(usage.cached, direct.cached)
    is_written = direct.written or direct.cached
    is_written = is_written and usage.input >= context.model_info.cache.min_tokens
    is_written = is_written and _is_charged_for_writes(context, usage)
    return usage._replace(cached=cached, written=usage.input - cached if is_written else 0)


def _unshortened_usage(context: PolicyContext, usage: Usage, tokens: int) -> Usage:
    """The usage of the client's whole prompt, of this size, in the cache as the policies ran it."""
    scale, stored = _scale(context, usage), usage.cached + usage.written
    has_broken_it = any(
        each.reused_tokens is not None and name not in CONTROL_CACHE
        for name, each in context.decisions.items()
    )
    has_held = usage.cached >= _MOST_OF_IT * context.reused_tokens * scale > 0
    if stored and context.is_warm and (has_broken_it or has_held):
        cached = _conversation_hit(context, usage, tokens, scale)
    else:
        cached = _same_hit(context, usage, tokens, scale)
    cached = min(tokens, cached)
    plain = min(tokens - cached, usage.input - stored) if usage.written else tokens - cached
    return usage._replace(input=tokens, cached=cached, written=tokens - cached - plain)


def _scale(context: PolicyContext, usage: Usage) -> float:
    """Vendors' tokenizers differ from ours, and attachments are guessed."""
    return min(2, max(0.5, usage.input / max(1, context.prompt.tokens)))


def _direct_usage(context: PolicyContext, usage: Usage) -> Usage:
    """The usage of the client's own request, with the cache discount that it would have had."""
    scale = _scale(context, usage)
    tokens = max(0, usage.input + round((context.original.tokens - context.prompt.tokens) * scale))
    minimum = context.model_info.cache.min_tokens
    is_controlled = not CONTROL_CACHE.isdisjoint(context.acted)
    caches = _is_cached(context, context.original.has_markers) and tokens >= minimum
    if not caches and (is_controlled or not usage.cached):
        return usage._replace(input=tokens, cached=0, written=0)

    cached = _hit_without_help(context, usage, tokens, scale) if is_controlled else usage.cached
    if _would_continue(context, usage):
        cached = max(cached, _conversation_hit(context, usage, tokens, scale))
    elif not is_controlled:
        cached = _same_hit(context, usage, tokens, scale)
    cached = min(cached, tokens)
    written = tokens - cached if _is_charged_for_writes(context, usage) else 0
    return usage._replace(input=tokens, cached=cached, written=written)


def _would_continue(context: PolicyContext, usage: Usage) -> bool:
    """Whether the vendor would still have had the client's own last request."""
    return context.keeps_setup and (context.is_recent or outlived_our_clock(context, usage))


def _conversation_hit(context: PolicyContext, usage: Usage, tokens: int, scale: float) -> int:
    assert context.inherited
    minimum = context.model_info.cache.min_tokens
    added = round((context.original.tokens - context.inherited.original_tokens) * scale)
    cached = tokens - added if tokens - added >= minimum else 0
    asked_for = stored_tokens(context.prompt, context.model_info.cache)
    expected = min(context.reused_tokens, asked_for) * scale
    if expected >= minimum and usage.cached < expected:
        # The vendor lost part of our prefix, and would have lost as much of the client's.
        lost = round(expected) - usage.cached
        cached = max(0, cached - lost) if usage.cached else 0
    elif usage.cached > expected >= minimum:
        cached += usage.cached - round(expected)
    return cached


def _same_hit(context: PolicyContext, usage: Usage, tokens: int, scale: float) -> int:
    """Our hit in the client's tokens. Policies shorten the instructions and the rest unequally."""
    ours, theirs = (
        min(size, each.tokens_before(each.instructions_end) * scale)
        for each, size in ((context.prompt, usage.input), (context.original, tokens))
    )
    in_instructions = min(usage.cached, ours)
    in_the_rest = (usage.cached - in_instructions) * (tokens - theirs) / max(1, usage.input - ours)
    return round(in_instructions * theirs / max(1, ours) + in_the_rest)


def _hit_without_help(context: PolicyContext, usage: Usage, tokens: int, scale: float) -> int:
    """What a vendor that caches by itself would have found, with no repair and no breakpoint."""
    model, prompt = context.model_info, context.prompt
    # What it did not have of ours, as when calls come at once, it would not have had of the
    # client's, unless we had told it not to write that.
    forgone = max(each.forgone_tokens for each in context.decisions.values()) * scale
    at_most = _same_hit(
        context, usage._replace(cached=max(usage.cached, round(forgone))), tokens, scale
    )
    cached = min(round(context.direct_reused_tokens * scale), at_most)
    repairs = [each.repairs_from for each in context.decisions.values()]
    intact = next((tokens for tokens in repairs if tokens is not None), None)
    is_divided = any(each.marks and each.marks[0] < END for each in prompt.messages)
    if intact is None and (context.matches_any_prefix or not is_divided):
        cached = max(cached, usage.cached)
    elif intact and context.matches_any_prefix:
        cached = max(cached, min(usage.cached, round(intact * scale)))
    return cached if cached >= model.cache.min_tokens else 0


def _is_charged_for_writes(context: PolicyContext, usage: Usage) -> bool:
    """If the vendor did not charge us for a cache write, it would not have charged the client."""
    had_none = usage.input < context.model_info.cache.min_tokens or usage.cached == usage.input
    return bool(usage.written) or had_none or context.prompt.options.skips_cache
