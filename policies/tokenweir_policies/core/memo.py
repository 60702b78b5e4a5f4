"""A bounded cache, and functions that keep large work off the event loop."""

import asyncio
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")

# Handing work to a thread costs about as much as reading this much text.
LARGE_TEXT_BYTES = 32_768
_LARGE_SCAN_BYTES = 2**20


class Memo(Generic[K, V]):
    """A cache bounded in bytes, where a hit is one dictionary lookup.

    Entries live in two generations. When the young one is full the old one is dropped, and an old
    entry that is used moves back to the young. Threads may share it: a race only repeats work.
    """

    def __init__(self, max_bytes: int, weigh: Callable[[K, V], int]) -> None:
        self._generation_bytes = max_bytes // 2
        self._weigh = weigh
        self._young: dict[K, V] = {}
        self._old: dict[K, V] = {}
        self._young_bytes = 0

    def get(self, key: K) -> V | None:
        if (value := self._young.get(key)) is None and (value := self._old.get(key)) is not None:
            self.put(key, value)
        return value

    def get_many(self, keys: list[K]) -> list[V | None]:
        found = list(map(self._young.get, keys))
        if all(found):
            return found
        return [value or self.get(key) for key, value in zip(keys, found, strict=True)]

    def put(self, key: K, value: V) -> V:
        weight = self._weigh(key, value)
        if weight <= self._generation_bytes:
            if self._young_bytes + weight > self._generation_bytes:
                self._old, self._young, self._young_bytes = self._young, {}, 0
            self._young[key] = value
            self._young_bytes += weight
        return value


async def offload_scan(size: int, work: Callable[[], V]) -> V:
    """As `offload`, for work that only scans or copies its bytes."""
    return await asyncio.to_thread(work) if size > _LARGE_SCAN_BYTES else work()


async def offload(text_bytes: int, work: Callable[[], V]) -> V:
    """Runs `work`, in a thread if it has much text to read."""
    return await asyncio.to_thread(work) if text_bytes > LARGE_TEXT_BYTES else work()
