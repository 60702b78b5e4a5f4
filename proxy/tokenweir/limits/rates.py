"""Per-minute rate limits, over a window that slides across this clock minute and the last."""

import math

from tokenweir.http.errors import ApiError
from tokenweir_policies.core.store import Count, Store

_LIFETIME_SECONDS = 180


def counted(owner: str, unit: str, amount: int, now: float) -> Count:
    return Count(f"rate {owner} {unit} {now // 60:.0f}".encode(), amount, _LIFETIME_SECONDS)


async def take(
    store: Store, owner: str, title: str, unit: str, amount: int, limit: int, now: float
) -> Count:
    """Counts `amount` against the limit, or raises a 429 that says when to retry."""
    taken, passed = counted(owner, unit, amount, now), now / 60 % 1
    used, before = await store.count([taken, counted(owner, unit, 0, now - 60)])
    if used + before * (1 - passed) <= limit:
        return taken
    give_back(store, taken)
    if used <= limit:
        minutes = 1 - (limit - used) / before - passed
    else:
        minutes = 2 - (limit - amount) / (used - amount) - passed
    message = f"The limit for {title} is {limit:,} {unit} a minute."
    raise ApiError(429, "rate_limit_exceeded", message, retry_after=math.floor(60 * minutes) + 1)


def give_back(store: Store, taken: Count) -> None:
    store.add([taken._replace(amount=-taken.amount)])
