"""Reserves a call's highest cost before it is made, then replaces that with the actual cost."""

import asyncio
import random
import time
from collections.abc import Sequence
from datetime import date
from typing import NamedTuple

from tokenweir.config.money import Budget
from tokenweir.http.errors import ApiError
from tokenweir_policies.core.policy import Count, Store

WAIT_SECONDS = 10
# Reservations are counted by the half hour, so that those of a dead replica expire.
_BUCKET_SECONDS = 1800
_SPENT_SECONDS = 35 * 86_400


class Reservation(NamedTuple):
    held: list[Count]
    spent_keys: list[bytes]


class BudgetSpent(ApiError):
    def __init__(self, budget: Budget) -> None:
        super().__init__(402, "budget_exceeded", f"There is no room for this call in {budget}.")
        self.budget = budget


class Budgets:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._spent: dict[bytes, int] = {}
        """The last known value of each counter, in case the store loses it."""

    def catch_up(self, booked: Sequence[tuple[Budget, int]], today: date) -> None:
        """Raises the counters to what the ledger holds."""
        keys = {_spent_key(budget, today): spent for budget, spent in booked}
        self._spent = {key: max(spent, self._spent.get(key, 0)) for key, spent in keys.items()}
        self._store.add([self._spending(key, 0) for key in keys])

    async def reserve(
        self, budgets: Sequence[Budget], min_cost: int, max_cost: int, now: float, today: date
    ) -> Reservation:
        """Reserves `max_cost` if `min_cost` fits. Waits if only calls in flight block it."""
        keys, bucket = [_spent_key(budget, today) for budget in budgets], now // _BUCKET_SECONDS
        held = [Count(_held_key(each, bucket), max_cost, 2 * _BUCKET_SECONDS) for each in budgets]
        earlier = [Count(_held_key(each, bucket - 1), 0, _BUCKET_SECONDS) for each in budgets]
        reservation, give_up_at = Reservation(held, keys), time.monotonic() + WAIT_SECONDS
        while True:
            try:
                totals = await self._store.count(
                    [*(self._spending(key, 0) for key in keys), *held, *earlier]
                )
                self._spent.update(zip(keys, totals, strict=False))
                is_late = time.monotonic() > give_up_at
                if _has_room(budgets, totals, min_cost, max_cost, may_wait=not is_late):
                    return reservation
            except BaseException:
                self.settle(reservation, 0)
                raise
            self.settle(reservation, 0)
            await asyncio.sleep(random.uniform(0.05, 0.25))

    def settle(self, reservation: Reservation, cost: int) -> None:
        spent = [self._spending(key, cost) for key in reservation.spent_keys if cost]
        self._store.add(
            [*spent, *(each._replace(amount=-each.amount) for each in reservation.held)]
        )
        self._spent.update((each.key, each.at_least + cost) for each in spent)

    def _spending(self, key: bytes, cost: int) -> Count:
        return Count(key, cost, _SPENT_SECONDS, self._spent.get(key, 0))


def _has_room(
    budgets: Sequence[Budget], totals: list[int], min_cost: int, max_cost: int, *, may_wait: bool
) -> bool:
    """False if there may be room after the calls in flight settle. Raises if there is none."""
    has_room = True
    for at, budget in enumerate(budgets):
        spent, held, earlier = totals[at :: len(budgets)]
        room = budget.nanos - spent - max(1, min_cost)
        if budget.settings.when_spent != "alert" and room < held + earlier - max_cost:
            if room < 0 or not may_wait or budget.settings.when_spent == "cheap_model":
                raise BudgetSpent(budget)
            has_room = False
    return has_room


def _spent_key(budget: Budget, today: date) -> bytes:
    period = today.isoformat()[: 10 if budget.period == "daily" else 7]
    return f"spent {budget.owner} {budget.name} {period}".encode()


def _held_key(budget: Budget, bucket: float) -> bytes:
    return f"held {budget.owner} {budget.name} {budget.period} {bucket:.0f}".encode()
