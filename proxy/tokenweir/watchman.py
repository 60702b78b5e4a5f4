"""Reads the ledger every few seconds, and raises alerts."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from tokenweir.alerts.alerter import update_alerts
from tokenweir.alerts.model import Alert, Finding
from tokenweir.alerts.sinks import NotDelivered, Sink, sinks_of
from tokenweir.config.model import Config
from tokenweir.config.money import Budget
from tokenweir.ledger import LedgerError
from tokenweir.ledger.days import day_of
from tokenweir.threads import in_own_thread

if TYPE_CHECKING:
    from tokenweir.services import Services

log = logging.getLogger(__name__)

_OUTAGE = "outage"
_READ_SECONDS = 10

Reading = tuple[list[Finding], list[tuple[Budget, int]]]


class Watchman:
    def __init__(self, services: "Services") -> None:
        self._services = services
        self._reading: asyncio.Task[Reading] | None = None

    async def keep_watch(self) -> None:
        while True:
            await asyncio.sleep(self._services.config.alerts.check_seconds)
            try:
                await self.check()
            except Exception as error:
                log.error("alerts could not be checked", exc_info=error)

    async def check(self) -> None:
        services = self._services
        config, now = services.config, services.clock()
        reading = await self._read(config, now)
        findings, budgets = reading or ([], [])
        if reading:
            services.budgets.catch_up(budgets, day_of(now, config.timezone))
        for budget, spent in budgets:
            services.metrics.set_budget_used(*budget[:3], spent / max(1, budget.nanos))
        for part, trouble in list(services.health.troubles.items()):
            findings.append(Finding(_OUTAGE, part, "critical", trouble))

        def has_cleared(alert: Alert) -> bool:
            # Another replica may be the one that sees it, so it must stay away for two rounds.
            quiet = max(config.alerts.resolve_seconds, 2 * config.alerts.check_seconds)
            is_known = reading is not None or alert.finding.kind == _OUTAGE
            return is_known and now - alert.seen > quiet

        sinks = [*sinks_of(config.alerts, services.http, now), Sink("ledger", self._record)]
        await update_alerts(services.store, findings, sinks, now, has_cleared)

    async def recall_spending(self, config: Config) -> None:
        """Tells the budgets what was spent before they were first enforced here."""
        services, today = self._services, day_of(self._services.clock(), config.timezone)

        def read() -> list[tuple[Budget, int]]:
            from tokenweir.reports.queries import Queries

            with services.ledger.sync().connect() as connection:
                return Queries(connection, config).budgets(today)

        if config.budgets():
            with suppress(LedgerError, TimeoutError):  # the next check will report it
                booked = await asyncio.wait_for(in_own_thread(read), _READ_SECONDS)
                services.budgets.catch_up(booked, today)

    async def _read(self, config: Config, now: float) -> Reading | None:
        """A database that hangs holds one thread, and delays no alert about itself."""
        if self._reading is None or self._reading.done():
            self._reading = asyncio.create_task(in_own_thread(lambda: self._judge(config, now)))
        health = self._services.health
        try:
            reading = await asyncio.wait_for(asyncio.shield(self._reading), _READ_SECONDS)
        except (LedgerError, TimeoutError) as error:
            if "ledger" not in health.troubles:
                cause = str(error) or "the ledger does not answer"
                health.fail("ledger reads", f"Alerts cannot be checked, because {cause}.")
            return None
        health.recover("ledger reads")
        return reading

    def _judge(self, config: Config, now: float) -> Reading:
        from tokenweir.alerts.rules import Rules
        from tokenweir.reports.queries import Queries

        with self._services.ledger.database().connect() as connection:
            queries = Queries(connection, config)
            budgets = queries.budgets(day_of(now, config.timezone))
            return Rules(queries, now).findings(budgets), budgets

    async def _record(self, alerts: Sequence[Alert]) -> None:
        services = self._services
        if services.health.troubles.keys() & {"ledger", "ledger reads"}:
            raise NotDelivered("it is out of order")
        await in_own_thread(lambda: services.ledger.database().record_alerts(alerts))
