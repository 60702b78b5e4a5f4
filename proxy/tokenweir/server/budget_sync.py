"""Raises the budgets' counters to the spend in the ledger, after a restart or a lost Redis."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from itertools import product
from typing import NamedTuple

from tokenweir.access.people import CallerNames, person_id
from tokenweir.config.model import Config
from tokenweir.config.money import PERIODS, Budget
from tokenweir.ledger import LedgerError
from tokenweir.ledger.days import day_of
from tokenweir.ledger.writer import Ledger
from tokenweir.limits.budgets import Budgets, spent_key
from tokenweir.util.threads import in_own_thread

_TIMEOUT_SECONDS = 10


class _Booked(NamedTuple):
    budgets: list[tuple[Budget, int]]
    people: dict[bytes, int]
    names: dict[str, list[str]]
    """By app, the names that callers supplied this month."""


class BudgetSync:
    def __init__(
        self, ledger: Ledger, budgets: Budgets, names: CallerNames, clock: Callable[[], float]
    ) -> None:
        self._names = names
        self._ledger, self._budgets, self._clock = ledger, budgets, clock

    async def run(self, config: Callable[[], Config]) -> None:
        """Waits for each read however long it takes, so a hung database blocks only one thread."""
        while True:
            await asyncio.sleep(config().alerts.check_seconds)
            await self._catch_up(config())

    async def catch_up(self, config: Config) -> None:
        """For budgets that are about to be enforced for the first time."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._catch_up(config), _TIMEOUT_SECONDS)

    async def _catch_up(self, config: Config) -> None:
        today = day_of(self._clock(), config.timezone)

        counted = [name for name, app in config.apps.items() if app.per_user or app.issued_keys]

        def read() -> _Booked:
            from tokenweir.reports.queries import Queries  # slow to load

            with self._ledger.sync().connect() as connection:
                queries = Queries(connection, config)
                booked = _Booked(queries.budgets(today), {}, defaultdict(list))
                for app, period in product(counted, PERIODS):
                    for named_by, name, spent in queries.spent_by_people(app, period, today):
                        key = spent_key("user", person_id(app, named_by, name), period, today)
                        booked.people[key] = spent
                        if named_by == "caller":
                            booked.names[app].append(name)
                return booked

        if config.budgets() or counted:
            with suppress(LedgerError):  # the alert monitor reports it
                booked = await in_own_thread(read)
                self._budgets.catch_up(booked.budgets, today)
                self._budgets.catch_up_people(booked.people)
                for app, names in booked.names.items():
                    self._names.catch_up(app, names, today)
