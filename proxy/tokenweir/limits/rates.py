"""Limits a minute, over a window that slides across this clock minute and the last."""

import math

from tokenweir.errors import ApiError
from tokenweir_policies.contract import Count, Store

_LIFETIME_SECONDS = 180


async def take(store: Store, app: str, unit: str, amount: int, limit: int, now: float) -> Count:
    """Raises a 429 that says when there will be room."""
    minute, passed = divmod(now / 60, 1)
    this, last = (f"rate {app} {unit} {each:.0f}".encode() for each in (minute, minute - 1))
    taken = Count(this, amount, _LIFETIME_SECONDS)
    used, before = await store.count([taken, Count(last, 0, _LIFETIME_SECONDS)])
    if used + before * (1 - passed) <= limit:
        return taken
    store.add([taken._replace(amount=-amount)])
    if used <= limit:
        minutes = 1 - (limit - used) / before - passed
    else:
        minutes = 2 - (limit - amount) / (used - amount) - passed
    message = f"The app `{app}` is limited to {limit:,} {unit} a minute."
    raise ApiError(429, "rate_limit_exceeded", message, retry_after=math.floor(60 * minutes) + 1)
