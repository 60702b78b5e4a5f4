"""Reads the ledger every few seconds, and raises alerts."""

import asyncio
from collections.abc import Callable, Sequence

import aiohttp

from tokenweir.alerts.alerter import update_alerts
from tokenweir.alerts.model import Alert, Finding
from tokenweir.alerts.sinks import AlertSink, NotDelivered, sinks_of
from tokenweir.alerts.trials import returned_tasks
from tokenweir.config.model import Config
from tokenweir.config.money import Budget
from tokenweir.ledger import LedgerError
from tokenweir.ledger.days import day_of
from tokenweir.ledger.writer import Ledger
from tokenweir.telemetry.health import Health
from tokenweir.telemetry.metrics import Metrics
from tokenweir.util.threads import in_own_thread
from tokenweir_policies.core.store import Store
from tokenweir_policies.trials.board import TaskBoard

_OUTAGE = "outage"
_READ_SECONDS = 10

Reading = tuple[list[Finding], list[tuple[Budget, int]]]


class AlertMonitor:
    def __init__(
        self,
        config: Callable[[], Config],
        ledger: Ledger,
        store: Store,
        health: Health,
        metrics: Metrics,
        http: aiohttp.ClientSession,
        clock: Callable[[], float],
        trials: TaskBoard,
    ) -> None:
        self._trials = trials
        self._config, self._ledger, self._store = config, ledger, store
        self._health, self._metrics, self._http, self._clock = health, metrics, http, clock
        self._reading: asyncio.Task[Reading] | None = None

    async def run(self) -> None:
        while True:
            await asyncio.sleep(self._config().alerts.check_seconds)
            await self.check()

    async def check(self) -> None:
        config, now = self._config(), self._clock()
        reading = await self._read(config, now)
        findings, budgets = reading or ([], [])
        for budget, spent in budgets:
            self._metrics.set_budget_used(*budget[:3], spent / max(1, budget.nanos))
        findings += returned_tasks(self._trials, now)
        for part, problem in self._health.current_problems().items():
            findings.append(Finding(_OUTAGE, part, "critical", problem))

        def has_cleared(alert: Alert) -> bool:
            # Another replica may still see the problem, so wait for at least two checks.
            quiet = max(config.alerts.resolve_seconds, 2 * config.alerts.check_seconds)
            is_known = reading is not None or alert.finding.kind == _OUTAGE
            return is_known and now - alert.seen > quiet

        # The dashboard shows an open alert as it stands now.
        dashboard = AlertSink("ledger", self._record, wants_reminders=True)
        sinks = [*sinks_of(config.alerts, self._http, now), dashboard]
        await update_alerts(self._store, findings, sinks, now, has_cleared)

    async def _read(self, config: Config, now: float) -> Reading | None:
        """A hung database blocks only one thread, and the outage alert is still sent."""
        if self._reading is None or self._reading.done():
            self._reading = asyncio.create_task(
                in_own_thread(lambda: self._evaluate_rules(config, now))
            )
        health = self._health
        try:
            reading = await asyncio.wait_for(asyncio.shield(self._reading), _READ_SECONDS)
        except (LedgerError, TimeoutError) as error:
            if "ledger" not in health.problems:
                cause = str(error) or "the ledger does not answer"
                health.fail("ledger reads", f"Alerts cannot be checked, because {cause}.")
            return None
        except Exception as error:
            health.crashed("alert rules", error)  # outages must still be sent, this one too
            return None
        health.recover("ledger reads")
        return reading

    def _evaluate_rules(self, config: Config, now: float) -> Reading:
        from tokenweir.alerts.rules import Rules
        from tokenweir.reports.queries import Queries

        with self._ledger.database().connect() as connection:
            queries = Queries(connection, config)
            budgets = queries.budgets(day_of(now, config.timezone))
            return Rules(queries, now).findings(budgets), budgets

    async def _record(self, alerts: Sequence[Alert]) -> None:
        if self._health.problems.keys() & {"ledger", "ledger reads"}:
            raise NotDelivered("the ledger is unavailable")

        def record() -> None:
            from tokenweir.alerts.history import record_alerts  # slow to load

            with self._ledger.database().connect() as connection:
                record_alerts(connection, alerts)

        await in_own_thread(record)
