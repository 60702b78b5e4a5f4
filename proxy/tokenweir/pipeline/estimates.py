"""What a call may cost before it is made, and what it did cost if the vendor never says."""

import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

from msgspec import Raw

from tokenweir.apis import sizing
from tokenweir.apis.billed_units import LONG_WRITES
from tokenweir.apis.raw_json import read_field, split_body
from tokenweir.limits.reservation import UNCAPPED_OUTPUT_TOKENS, BudgetSpent, CostEstimate
from tokenweir.upstreams.charges import REGION_MULTIPLIERS, Terms, model_info_on
from tokenweir.upstreams.upstream import Upstream
from tokenweir_policies.core.costs import Usage

MIN_LOWERED_CAP = 8192
# A vendor may serve a cheaper tier at the standard price, but never the reverse.
_DEARER_TIERS = ("priority", "fast", "ultrafast")
_LONG_CACHE = re.compile(rb'"ttl"\s*:\s*"(\d+h)"')
# Some vendors bill an image at several times our guess.
_ATTACHMENT_MARGIN = 3


class Expected(NamedTuple):
    """What is known of a call before its reply."""

    input: Callable[[], Usage]
    """Gives no input where the cost cannot be known."""
    cap: int | None = None
    reports_usage: bool = True


def estimate_usage(expected: Expected, seen: int | None, *, may_reason: bool) -> Usage:
    """`seen` is the output that arrived. It is None if no reply began."""
    usage, cap = expected.input(), expected.cap
    if not usage.input or cap == 0:
        return usage
    # The vendor finishes a plain call that nobody waits for, and does not show its reasoning.
    unseen = min(cap or UNCAPPED_OUTPUT_TOKENS, MIN_LOWERED_CAP)
    if seen is None:
        return usage._replace(output=unseen)
    hidden = max(0, min(UNCAPPED_OUTPUT_TOKENS, (cap or 2**31) - seen)) if may_reason else 0
    return usage._replace(output=seen + hidden)


def estimate_cost(
    upstream: Upstream,
    model: str,
    fields: Mapping[str, Raw],
    now: float,
    *,
    tokens: int,
    attached_tokens: int,
    cap: int | None,
    tier: str | None = None,
) -> CostEstimate:
    """The most that a request should cost, with the surcharges that it asks for."""
    if tier is None:
        asked = (read_field(fields, name, str) for name in ("speed", "service_tier"))
        tier = next((each for each in asked if each in _DEARER_TIERS), None)
    region = read_field(fields, "inference_geo", str)
    lifetimes = {
        f"cache_write_{ttl.decode()}_tokens"
        for raw in fields.values()
        for ttl in _LONG_CACHE.findall(raw)
    }
    writes = tuple((unit, 1.0) for unit in LONG_WRITES if unit in lifetimes)
    terms = Terms(tier, region if region in REGION_MULTIPLIERS else None, writes)
    return CostEstimate(
        model_info_on(terms, upstream, model, now).if_known,
        tokens,
        cap,
        sizing.copies(fields),
        is_cheap=model == upstream.settings.cheap_model,
        spare_input=(_ATTACHMENT_MARGIN - 1) * attached_tokens,
    )


def affordable_cap(refusal: BudgetSpent, estimate: CostEstimate, body: bytes) -> int | None:
    """What half of the remaining budget buys, if that still leaves room for a real answer."""
    if not estimate.cap or estimate.cap <= MIN_LOWERED_CAP:
        return None
    floor = MIN_LOWERED_CAP + sizing.thinking_budget(split_body(body).fields)
    # First without the money that other calls hold, so that this one need not wait for them.
    free = min(room.budget.nanos - room.spent - room.reserved for room in refusal.rooms)
    unspent = min(room.budget.nanos - room.spent for room in refusal.rooms)
    caps = (estimate.cap_for(money / 2) for money in (free, unspent))
    return next((cap for cap in caps if floor <= cap < estimate.cap), None)
