"""Tells the holder of an issued key what they have spent, and what is left. Reads no database."""

from typing import Any

from tokenweir.access.callers import Caller
from tokenweir.config.money import PERIODS
from tokenweir.http.errors import ApiError
from tokenweir.ledger.days import day_of
from tokenweir.limits.reservation import end_of
from tokenweir.pipeline.services import Services
from tokenweir_policies.core.costs import NANOS_PER_USD

SPEND_PATH = "/v1/tokenweir/spend"


async def own_spend(caller: Caller, services: Services) -> dict[str, Any]:
    if (person := caller.person) is None or person.named_by != "key":
        message = "Only the holder of an issued key can read their spend. Send that key."
        raise ApiError(403, "issued_key_required", message)
    zone = services.config.timezone
    today, limits = day_of(services.clock(), zone), {b.period: b.nanos for b in person.budgets}
    answer: dict[str, Any] = {"app": caller.app.name, "user": person.name}
    amounts = {each: await services.budgets.spent_by(person.id, each, today) for each in PERIODS}
    if "monthly" not in limits:  # then it is read from the ledger, and may lag behind the day
        amounts["monthly"] = max(amounts.values())
    for period, spent in amounts.items():
        limit = limits.get(period)
        answer[period] = {
            "spent_usd": spent / NANOS_PER_USD,
            "budget_usd": limit and limit / NANOS_PER_USD,
            "left_usd": limit and max(0, limit - spent) / NANOS_PER_USD,
            "resets": end_of(period, today, zone).isoformat(),
        }
    return answer | {"limits": person.limits.model_dump()}
