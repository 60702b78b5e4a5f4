"""Optional background work that a request starts, such as writing a summary."""

import asyncio

from tokenweir.telemetry.health import Health
from tokenweir.telemetry.metrics import Metrics
from tokenweir_policies.engine.memory import Job

_MAX_JOBS = 256
_GRACE_SECONDS = 5


class BackgroundJobs:
    def __init__(self, metrics: Metrics, health: Health) -> None:
        self._metrics, self._health = metrics, health
        self.running: set[asyncio.Task[None]] = set()

    @property
    def has_room(self) -> bool:
        return len(self.running) < _MAX_JOBS

    def start(self, job: Job) -> None:
        """Drops the job if too many are running already."""
        if not self.has_room:
            self._metrics.event("background", "shed")
            return
        task = asyncio.create_task(self._run(job))
        self.running.add(task)
        task.add_done_callback(self.running.discard)

    async def close(self) -> None:
        if self.running:
            await asyncio.wait(self.running, timeout=_GRACE_SECONDS)
        for task in self.running:
            task.cancel()
        if self.running:
            await asyncio.wait(self.running)

    async def _run(self, job: Job) -> None:
        try:
            await job()
        except Exception as error:
            self._metrics.event("background", "error")
            self._health.crashed("policy", error)
