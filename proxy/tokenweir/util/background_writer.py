"""Takes slow writes off the request path."""

import asyncio
import logging
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")

log = logging.getLogger(__name__)

FLUSH_SECONDS = 0.1


class BackgroundWriter(Generic[T]):
    """Collects items and writes them in a thread, in order. Past `max_bytes`, it drops new ones."""

    def __init__(self, name: str, write: Callable[[list[T]], None], *, max_bytes: int) -> None:
        self._name, self._write, self._max_bytes = name, write, max_bytes
        self._items: list[T] = []
        self._bytes = self._dropped = 0
        self._flusher: asyncio.Task[None] | None = None

    def add(self, item: T, size: int) -> None:
        if self._bytes + size > self._max_bytes:
            self._dropped += 1
            return
        self._items.append(item)
        self._bytes += size
        if self._flusher is None:
            self._flusher = asyncio.get_running_loop().create_task(self._flush())

    async def close(self) -> None:
        if self._flusher:
            await self._flusher

    async def _flush(self) -> None:
        while self._items:
            await asyncio.sleep(FLUSH_SECONDS)
            items, self._items, self._bytes = self._items, [], 0
            try:
                await asyncio.to_thread(self._write, items)
            except Exception as error:
                log.error("could not write %d %s entries: %s", len(items), self._name, error)
            if self._dropped:
                log.error("dropped %d %s entries: writing is too slow", self._dropped, self._name)
                self._dropped = 0
        self._flusher = None
