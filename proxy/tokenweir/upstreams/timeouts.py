"""Timeouts for an upstream's calls. One timer checks them all; aiohttp would set one per read."""

import asyncio
import time
from collections.abc import Callable

from tokenweir.config.upstream import Timeouts

_CHECK_SECONDS = 0.25


class CallTimer:
    """The timeouts of one call."""

    __slots__ = ("_calls", "_ends_at", "_timeouts", "expire", "is_streaming", "waiting_since")

    def __init__(
        self, calls: set["CallTimer"], timeouts: Timeouts, expire: Callable[[], None]
    ) -> None:
        self._calls, self._timeouts, self.expire = calls, timeouts, expire
        self.waiting_since: float | None = time.monotonic()
        """None while the proxy is waiting for its client, not for the upstream."""
        self._ends_at, self.is_streaming = self.waiting_since + timeouts.total_seconds, False
        calls.add(self)

    def is_overdue(self, now: float) -> bool:
        timeouts = self._timeouts
        timeout = timeouts.idle_seconds if self.is_streaming else timeouts.first_byte_seconds
        return now > self._ends_at or now - (self.waiting_since or now) > timeout

    def end(self) -> None:
        self._calls.discard(self)
        self.expire = _nothing  # breaks the reference cycle between the response and its timer


def _nothing() -> None:
    pass


class TimeoutSweeper:
    def __init__(self) -> None:
        self._calls, self._is_checking = set[CallTimer](), False

    def __len__(self) -> int:
        return len(self._calls)

    def begin(self, timeouts: Timeouts, expire: Callable[[], None]) -> CallTimer:
        if not self._is_checking:
            self._check_soon()
        return CallTimer(self._calls, timeouts, expire)

    def _check_soon(self) -> None:
        self._is_checking = True
        asyncio.get_running_loop().call_later(_CHECK_SECONDS, self._check)

    def _check(self) -> None:
        self._is_checking, now = False, time.monotonic()
        for call in [call for call in self._calls if call.is_overdue(now)]:
            call.expire()
            call.end()
        if self._calls:
            self._check_soon()
