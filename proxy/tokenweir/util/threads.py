"""Runs calls that may hang, such as a database query, in a thread of their own."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")

STALL_SECONDS = 10.0


async def in_own_thread(work: Callable[[], T]) -> T:
    """The shared pool has few threads, and the interpreter waits for them all at exit."""
    future = Future[T]()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(work())
            except Exception as error:
                future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(future)


async def in_watched_thread(work: Callable[[], T], on_stall: Callable[[], None]) -> T:
    """A thread cannot be ended, so `on_stall` is called for as long as this one is overdue."""
    result = asyncio.ensure_future(in_own_thread(work))
    try:
        while not (await asyncio.wait([result], timeout=STALL_SECONDS))[0]:
            on_stall()
        return result.result()
    finally:
        result.cancel()
