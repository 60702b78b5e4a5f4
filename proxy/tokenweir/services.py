"""What requests share for as long as the process runs."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from tokenweir.accounting import Accountant, Sink
from tokenweir.breakers import Breakers
from tokenweir.capture import Capture
from tokenweir.config.model import Config
from tokenweir.dialects.apis import open_apis
from tokenweir.flights import Flights
from tokenweir.health import Health
from tokenweir.ledger.writer import Ledger
from tokenweir.limits.budgets import Budgets
from tokenweir.limits.load import Load
from tokenweir.logs import RequestLog
from tokenweir.metrics import Metrics
from tokenweir.outbound import open_session
from tokenweir.simulation.billing import SimulatedCache
from tokenweir.stores.embedded import EmbeddedStore
from tokenweir.threads import in_own_thread
from tokenweir.watchman import Watchman
from tokenweir_policies.memo import Memo

log = logging.getLogger(__name__)

BACKOFF_SECONDS = 600
_MAX_BACKGROUND_JOBS = 256
_SWEEP_SECONDS = 60
_JOB_GRACE_SECONDS = 5


class Backoffs:
    """The rewrites that a vendor has refused lately, by app and model."""

    def __init__(self) -> None:
        self._until = Memo[tuple[str, str], dict[str, float]](
            2**20, lambda key, _: 500 + len(key[1])
        )

    def start(self, app: str, model: str, rewrite: str) -> None:
        log.warning("%s refused our %s for %s; pausing that for ten minutes", model, rewrite, app)
        others = self._until.get((app, model)) or {}
        self._until.put((app, model), others | {rewrite: time.time() + BACKOFF_SECONDS})

    def paused(self, app: str, model: str) -> frozenset[str]:
        if (until := self._until.get((app, model))) is None:
            return frozenset()
        return frozenset(rewrite for rewrite, end in until.items() if end > time.time())


class Services:
    def __init__(
        self, config: Config, extra_sinks: Sequence[Sink], clock: Callable[[], float]
    ) -> None:
        self.config, self.clock = config, clock
        self.metrics = Metrics()
        self.health = Health(self.metrics)
        self.store = self._open_store()
        self.load, self.budgets = Load(), Budgets(self.store)
        self.breakers = Breakers(self.health, clock)
        self.ledger = Ledger(config, self.health, clock)
        self.http = open_session()
        self.apis = open_apis()
        self.flights = Flights(self.store)
        self.backoffs, self.shadow_cache = Backoffs(), SimulatedCache(16 * 2**20)
        self.watchman = Watchman(self)
        self.capture, self._log = Capture(lambda: self.config), RequestLog()
        self.accountant = Accountant([self.ledger, self.metrics, self._log, *extra_sinks], clock)
        self.use(config)
        self.jobs: set[asyncio.Task[None]] = set()
        self._chores = list(map(asyncio.create_task, (self._sweep(), self.watchman.keep_watch())))

    def use(self, config: Config) -> None:
        self.config = self.ledger.bookkeeper.config = config
        self._log.is_on = config.log_requests

    def _open_store(self) -> EmbeddedStore:
        config = self.config
        bounds: dict[str, Any] = {
            "max_bytes": round(config.state_mb * 2**20),
            "idle_seconds": config.state_idle_hours * 3600,
            "clock": self.clock,
        }
        if config.redis_url is None:
            return EmbeddedStore(config.data_dir / "state.sqlite", **bounds)
        from tokenweir.stores.redis import RedisStore  # slow to load
        from tokenweir.stores.redis_link import RedisLink

        return RedisStore(RedisLink(config.redis_url.get_secret_value(), self.health), **bounds)

    def start_job(self, job: Callable[[], Awaitable[None]]) -> None:
        """Runs optional work in the background, unless too much is running already."""
        if len(self.jobs) >= _MAX_BACKGROUND_JOBS:
            self.metrics.event("background", "shed")
            return
        task = asyncio.create_task(self._run(job))
        self.jobs.add(task)
        task.add_done_callback(self.jobs.discard)

    async def close(self) -> None:
        await self.flights.close()
        if self.jobs:
            await asyncio.wait(self.jobs, timeout=_JOB_GRACE_SECONDS)
        unfinished = [*self._chores, *self.jobs]
        for task in unfinished:
            task.cancel()
        await asyncio.wait(unfinished)
        await self.http.close()
        await asyncio.gather(
            self.store.close(),
            self.capture.close(),
            self._log.close(),
            in_own_thread(self.ledger.close),
        )

    async def _run(self, job: Callable[[], Awaitable[None]]) -> None:
        try:
            await job()
        except Exception as error:
            self.metrics.failure("background", error)

    async def _sweep(self) -> None:
        while True:
            self.store.sweep()
            self.breakers.sweep()
            await asyncio.sleep(_SWEEP_SECONDS)
