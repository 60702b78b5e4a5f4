"""What requests share for as long as the process runs."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any

from tokenweir.access.people import CallerNames
from tokenweir.apis.registry import open_dialects
from tokenweir.config.model import Config
from tokenweir.http.client import open_session
from tokenweir.ledger.writer import Ledger
from tokenweir.limits.budgets import Budgets
from tokenweir.limits.client_timeouts import ClientTimers
from tokenweir.limits.memory import InFlightRequests
from tokenweir.limits.reservation import Reserver
from tokenweir.pipeline.backoffs import Backoffs
from tokenweir.pipeline.capture import CAPTURE_FILE, DISAGREEMENTS_FILE, Capture
from tokenweir.pipeline.jobs import BackgroundJobs
from tokenweir.pipeline.pinger import Pinger
from tokenweir.pipeline.singleflight import SingleFlight
from tokenweir.stores.embedded import EmbeddedStore
from tokenweir.telemetry.entry import EntrySink, Recorder
from tokenweir.telemetry.health import Health
from tokenweir.telemetry.logs import RequestLog
from tokenweir.telemetry.metrics import Metrics
from tokenweir.telemetry.supervision import supervised_task
from tokenweir.upstreams.breaker import Breakers
from tokenweir.util.threads import in_own_thread
from tokenweir_policies.engine.cache_model import SimulatedCache
from tokenweir_policies.trials.board import TaskBoard

_SWEEP_SECONDS = 60


class Services:
    def __init__(
        self, config: Config, extra_sinks: Sequence[EntrySink], clock: Callable[[], float]
    ) -> None:
        self.config, self.clock = config, clock
        self.metrics = Metrics()
        self.health = Health(self.metrics)
        self.store = self._open_store()
        self.in_flight, self.budgets = InFlightRequests(), Budgets(self.store)
        self.reserver = Reserver(self.store, self.budgets, clock, config.timezone)
        self.caller_names = CallerNames()
        self.breakers = Breakers(self.health, clock)
        self.ledger = Ledger(config, self.health, clock)
        self.http = open_session()
        self.dialects = open_dialects()
        self.singleflight = SingleFlight(self.store)
        self.backoffs, self.shadow_cache = Backoffs(clock), SimulatedCache(16 * 2**20)
        self.capture = Capture(lambda: self.config, self.health.incident, CAPTURE_FILE)
        self.disagreements = Capture(lambda: self.config, self.health.incident, DISAGREEMENTS_FILE)
        self.trials = TaskBoard()
        self._log = RequestLog(self.health.incident)
        self.recorder = Recorder([self.ledger, self.metrics, self._log, *extra_sinks], clock)
        self.use(config)
        self.jobs = BackgroundJobs(self.metrics, self.health)
        self.pings = Pinger(self.jobs, clock)
        self.client_timers = ClientTimers(lambda: self.config)
        self._tasks = [
            supervised_task("sweep", self._sweep, self.health),
            supervised_task("pings", self.pings.run, self.health),
            supervised_task("client timeouts", self.client_timers.run, self.health),
        ]

    def use(self, config: Config) -> None:
        self.config = self.ledger.batch_builder.config = config
        self._log.is_on, self.reserver.timezone = config.log_requests, config.timezone

    def _open_store(self) -> EmbeddedStore:
        config = self.config
        bounds: dict[str, Any] = {
            "max_bytes": round(config.state_mb * 2**20),
            "idle_seconds": config.state_idle_hours * 3600,
            "clock": self.clock,
        }
        if config.redis_url is None:
            path = config.data_dir / "state.sqlite"
            return EmbeddedStore(path, report=self.health.incident, **bounds)
        from tokenweir.stores.redis import RedisStore  # slow to load
        from tokenweir.stores.redis_client import RedisClient

        return RedisStore(RedisClient(config.redis_url.get_secret_value(), self.health), **bounds)

    async def finish_work(self) -> None:
        await self.singleflight.close()
        for task in self._tasks:
            task.cancel()
        await self.jobs.close()

    async def close(self) -> None:
        """Call `finish_work` first."""
        await self.http.close()
        await asyncio.gather(
            self.store.close(),
            self.capture.close(),
            self.disagreements.close(),
            self._log.close(),
            in_own_thread(self.ledger.close),
        )

    async def _sweep(self) -> None:
        while True:
            self.store.sweep()
            self.breakers.sweep()
            self.ledger.check_progress()
            await asyncio.sleep(_SWEEP_SECONDS)
