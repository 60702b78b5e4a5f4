"""Starts each waiting ping when it is due."""

import asyncio
import functools
from collections.abc import Awaitable, Callable

from tokenweir.pipeline.jobs import BackgroundJobs
from tokenweir_policies.engine.ping_queue import PingQueue, Waiting

Send = Callable[[], Awaitable[bool]]
"""Makes one ping if it is still wanted. False if no more should follow."""

MAX_BYTES = 256 * 2**20
_TICK_SECONDS = 0.1


class Pinger(PingQueue[Send]):
    def __init__(self, jobs: BackgroundJobs, clock: Callable[[], float]) -> None:
        super().__init__(MAX_BYTES)
        self._jobs, self._clock = jobs, clock

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            self.start_due()

    def start_due(self) -> None:
        while self._jobs.has_room and (waiting := self.take_due(self._clock())):
            self._jobs.start(functools.partial(self._ping, waiting))

    async def _ping(self, waiting: Waiting[Send]) -> None:
        if await waiting.call():
            self.put_back(waiting)
