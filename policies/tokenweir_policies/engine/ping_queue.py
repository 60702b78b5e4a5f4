"""The requests whose caches may need renewing, in bounded memory."""

import heapq
import itertools
import math
from collections.abc import Iterator
from typing import Generic, NamedTuple, TypeVar

from tokenweir_policies.core.context import PolicyContext
from tokenweir_policies.core.decision import Pings

T = TypeVar("T")


class Waiting(NamedTuple, Generic[T]):
    policy: str
    pings: Pings
    call: T
    """Whatever it takes to make one."""
    size: int


def pings_of(context: PolicyContext) -> Iterator[tuple[str, Pings]]:
    for name, decision in context.decisions.items():
        if decision.pings and decision.pings.due < math.inf:
            yield name, decision.pings


class PingQueue(Generic[T]):
    def __init__(self, max_bytes: int) -> None:
        self._max_bytes, self.bytes = max_bytes, 0
        self._waiting: dict[bytes, Waiting[T]] = {}
        self._times: list[tuple[float, int, bytes]] = []
        self._numbers = itertools.count()

    def add(self, waiting: Waiting[T]) -> None:
        """If there is no room, those that have waited longest go."""
        pings = waiting.pings
        self._drop(pings.key)
        if pings.due == math.inf or waiting.size > self._max_bytes:
            return
        self._waiting[pings.key], self.bytes = waiting, self.bytes + waiting.size
        heapq.heappush(self._times, (pings.due, next(self._numbers), pings.key))
        while self.bytes > self._max_bytes:
            self._drop(next(iter(self._waiting)))

    def put_back(self, waiting: Waiting[T]) -> None:
        """After a ping, unless a later request has come meanwhile."""
        if waiting.pings.key not in self._waiting:
            self.add(waiting)

    def _drop(self, key: bytes) -> None:
        if waiting := self._waiting.pop(key, None):
            self.bytes -= waiting.size

    def take_due(self, now: float) -> Waiting[T] | None:
        while self._times and self._times[0][0] <= now:
            due, _, key = heapq.heappop(self._times)
            if (waiting := self._waiting.get(key)) and waiting.pings.due == due:
                self._drop(key)
                return waiting
        return None
