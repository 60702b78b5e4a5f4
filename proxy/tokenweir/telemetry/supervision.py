"""Runs the jobs that must last as long as the process. One that crashes alerts and restarts."""

import asyncio
import threading
import time
from collections.abc import Awaitable, Callable

from tokenweir.telemetry.health import Health

RESTART_SECONDS = 1.0


def supervised_task(
    name: str, job: Callable[[], Awaitable[None]], health: Health
) -> asyncio.Task[None]:
    """The task ends when `job` returns, or when it is cancelled."""

    async def run() -> None:
        while True:
            try:
                return await job()
            except asyncio.CancelledError as error:
                if task.cancelling():
                    raise
                health.crashed(name, error)  # something that the job awaited was cancelled
            except Exception as error:
                health.crashed(name, error)
            await asyncio.sleep(RESTART_SECONDS)

    task = asyncio.create_task(run(), name=name)
    return task


def supervised_thread(name: str, job: Callable[[], None], health: Health) -> threading.Thread:
    """The thread ends when `job` returns."""

    def run() -> None:
        while True:
            try:
                return job()
            except Exception as error:
                health.crashed(name, error)
            time.sleep(RESTART_SECONDS)

    thread = threading.Thread(target=run, name=name, daemon=True)
    thread.start()
    return thread
