"""Raises the budgets' counters to the spend in the ledger, after a restart or a lost Redis."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from tokenweir.config.model import Config
from tokenweir.config.money import Budget
from tokenweir.ledger import LedgerError
from tokenweir.ledger.days import day_of
from tokenweir.ledger.writer import Ledger
from tokenweir.limits.budgets import Budgets
from tokenweir.util.threads import in_own_thread

_TIMEOUT_SECONDS = 10


class BudgetSync:
    def __init__(self, ledger: Ledger, budgets: Budgets, clock: Callable[[], float]) -> None:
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

        def read() -> list[tuple[Budget, int]]:
            from tokenweir.reports.queries import Queries  # slow to load

            with self._ledger.sync().connect() as connection:
                return Queries(connection, config).budgets(today)

        if config.budgets():
            with suppress(LedgerError):  # the alert monitor reports it
                self._budgets.catch_up(await in_own_thread(read), today)
