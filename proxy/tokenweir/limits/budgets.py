"""Reserves a call's highest cost before it is made, then replaces that with the actual cost."""

import asyncio
import random
import time
from collections.abc import Sequence
from datetime import date, timedelta
from typing import NamedTuple

from tokenweir.config.money import PERIODS, Budget, Owner, Period
from tokenweir_policies.core.store import Count, Store

WAIT_SECONDS = 10
# Reservations are counted by the half hour, so that those of a dead replica expire.
_BUCKET_SECONDS = 1800
_SPENT_SECONDS = 35 * 86_400


class Reservation(NamedTuple):
    held: list[Count]
    spent_keys: list[bytes]
    cost: int


class Room(NamedTuple):
    """Where a budget stands."""

    budget: Budget
    spent: int
    reserved: int
    """By other calls in flight."""


class NoRoom(Exception):
    def __init__(self, room: Room, rooms: Sequence[Room]) -> None:
        """`room` is the budget that refused, and `rooms` are all that can."""
        self.room, self.rooms = room, rooms


class Budgets:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._spent: dict[bytes, int] = {}
        """The last known value of each counter, in case the store loses it."""

    def catch_up(self, booked: Sequence[tuple[Budget, int]], today: date) -> None:
        """Raises the counters to what the ledger holds."""
        keys = {_spent_key(budget, today): spent for budget, spent in booked}
        # A new time zone can make yesterday or tomorrow the current day.
        periods = tuple(_period(today + timedelta(n), p) for n in (-1, 0, 1) for p in PERIODS)
        self._spent = {key: spent for key, spent in self._spent.items() if key.endswith(periods)}
        self._spent |= {key: max(spent, self._spent.get(key, 0)) for key, spent in keys.items()}
        self._store.add([self._spending(key, 0) for key in keys])

    def catch_up_people(self, booked: dict[bytes, int]) -> None:
        """By `spent_key`. They are many, so the store hears of each only at its next call."""
        known = self._spent
        known.update({key: spent for key, spent in booked.items() if spent > known.get(key, 0)})

    async def spent_by(self, person_id: str, period: Period, today: date) -> int:
        """With what the person's batches hold."""
        key = spent_key("user", person_id, period, today)
        return sum(await self._store.count([self._spending(key, 0), _batches(key, 0)]))

    def carry_over(self, before: date, after: date) -> None:
        """When a new time zone changes today's date, what was spent today still counts."""
        for period in PERIODS:
            old, new = _period(before, period), _period(after, period)
            for key in [key for key in self._spent if key.endswith(old)]:
                moved = key.removesuffix(old) + new
                self._spent[moved] = max(self._spent[key], self._spent.get(moved, 0))
                self._store.add([self._spending(moved, 0)])

    def hold_for_batch(self, budgets: Sequence[Budget], cost: int, day: date) -> None:
        """Counts against that day and month until it is given back, with a negative `cost`."""
        self._store.add([_batches(_spent_key(each, day), cost) for each in budgets])

    def spend(self, budgets: Sequence[Budget], cost: int, today: date) -> None:
        """For a cost that had no reservation."""
        self.settle(Reservation([], [_spent_key(each, today) for each in budgets], 0), cost)

    async def reserve(
        self, budgets: Sequence[Budget], min_cost: int, max_cost: int, now: float, today: date
    ) -> Reservation:
        """Reserves `max_cost` if `min_cost` fits. Waits if only calls in flight block it."""
        keys, bucket = [_spent_key(budget, today) for budget in budgets], now // _BUCKET_SECONDS
        held = [Count(_held_key(each, bucket), max_cost, 2 * _BUCKET_SECONDS) for each in budgets]
        earlier = [Count(_held_key(each, bucket - 1), 0, _BUCKET_SECONDS) for each in budgets]
        batches = [_batches(key, 0) for key in keys]
        reservation, give_up_at = Reservation(held, keys, max_cost), time.monotonic() + WAIT_SECONDS
        while True:
            try:
                totals = await self._store.count(
                    [*(self._spending(key, 0) for key in keys), *held, *earlier, *batches]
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
    rooms = []
    for at, budget in enumerate(budgets):
        spent, held, earlier, batches = totals[at :: len(budgets)]
        if budget.settings.when_spent != "alert":
            rooms.append(Room(budget, spent + batches, max(0, held + earlier - max_cost)))
    has_room = True
    for room in rooms:
        left = room.budget.nanos - room.spent - max(1, min_cost)
        if left < room.reserved:
            if left < 0 or not may_wait or room.budget.settings.when_spent == "cheap_model":
                raise NoRoom(room, rooms)
            has_room = False
    return has_room


def _period(day: date, period: Period) -> bytes:
    return b" " + day.isoformat()[: 10 if period == "daily" else 7].encode()


def spent_key(owner: Owner, name: str, period: Period, today: date) -> bytes:
    return f"spent {owner} {name}".encode() + _period(today, period)


def _spent_key(budget: Budget, today: date) -> bytes:
    return spent_key(budget.owner, budget.name, budget.period, today)


def _batches(key: bytes, cost: int) -> Count:
    return Count(b"batches " + key, cost, _SPENT_SECONDS)


def _held_key(budget: Budget, bucket: float) -> bytes:
    return f"held {budget.owner} {budget.name} {budget.period} {bucket:.0f}".encode()
