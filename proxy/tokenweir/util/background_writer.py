"""Takes slow writes off the request path."""

import asyncio
import functools
import sqlite3
from collections.abc import Callable
from typing import Generic, TypeVar

from tokenweir.util.threads import in_watched_thread

T = TypeVar("T")

Report = Callable[[str, str], None]
"""Takes the part that failed, and a description that holds no secret."""

FLUSH_SECONDS = 0.1
_CLOSING_SECONDS = 5


class BackgroundWriter(Generic[T]):
    """Collects items and writes them in a thread, in order. Past `max_bytes`, it drops new ones."""

    def __init__(
        self, name: str, write: Callable[[list[T]], None], report: Report, *, max_bytes: int
    ) -> None:
        self._name, self._write, self._report, self._max_bytes = name, write, report, max_bytes
        self._items: list[T] = []
        self._bytes, self._has_dropped = 0, False
        self._flusher: asyncio.Task[None] | None = None

    def add(self, item: T, size: int) -> None:
        if self._bytes + size > self._max_bytes:
            self._has_dropped = True
            return
        self._items.append(item)
        self._bytes += size
        if self._flusher is None:
            self._flusher = asyncio.get_running_loop().create_task(self._flush())

    async def close(self) -> bool:
        """False if a write is stuck, and has been left behind."""
        if flusher := self._flusher:
            await asyncio.wait([flusher], timeout=_CLOSING_SECONDS)
            return not flusher.cancel()
        return True

    async def _flush(self) -> None:
        while self._items:
            await asyncio.sleep(FLUSH_SECONDS)
            items, self._items, self._bytes = self._items, [], 0
            try:
                await in_watched_thread(
                    functools.partial(self._write, items), lambda: self._fail("a write is stuck")
                )
            except (OSError, sqlite3.Error) as error:
                self._fail(str(error))
            except Exception as error:
                self._fail(type(error).__name__)  # its message could quote an item
            if self._has_dropped:
                self._has_dropped = False
                self._fail("writing is too slow")
        self._flusher = None

    def _fail(self, cause: str) -> None:
        self._report(self._name, f"Some {self._name} entries are not written: {cause}.")
