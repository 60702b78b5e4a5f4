"""Timeouts for clients that stop sending or reading. One job checks them all, so that no request
or chunk needs a timer."""

import asyncio
import time
from collections.abc import Awaitable, Callable

from aiohttp import web

from tokenweir.config.model import Config
from tokenweir.http.errors import ApiError
from tokenweir.telemetry.entry import Entry

_CHECK_SECONDS = 0.25


class ClientTimer:
    """The timeouts of one request. It outlasts the handler, until the reply has been sent."""

    __slots__ = ("_began_at", "_moved_at", "_position", "_upload", "entry")

    def __init__(self, entry: Entry | None) -> None:
        self.entry = entry
        """None once the handler has returned."""
        self._began_at = self._moved_at = time.monotonic()
        self._position = 0
        self._upload: tuple[web.BaseRequest, asyncio.Timeout] | None = None

    async def upload(self, request: web.BaseRequest, reading: Awaitable[bytes]) -> bytes:
        try:
            async with asyncio.timeout(None) as timeout:
                self._upload = request, timeout
                return await reading
        except TimeoutError:
            message = "The request's body did not arrive in time."
            raise ApiError(408, "request_timeout", message, retry_after=1) from None
        finally:
            self._upload, self._position, self._began_at = None, 0, time.monotonic()

    def check(self, transport: asyncio.Transport, config: Config, now: float) -> bool:
        """Ends the request if its client is overdue. False if there is nothing left to watch."""
        limits, elapsed = config.client_timeouts, now - self._began_at
        if self._upload:
            request, timeout = self._upload
            idle = self._idle_seconds(request.content.total_bytes, now)
            is_overdue = idle > limits.upload_idle_seconds or elapsed > limits.upload_seconds
            if is_overdue and not timeout.expired():
                timeout.reschedule(0)
            return True
        unsent = transport.get_write_buffer_size()
        idle = self._idle_seconds(unsent, now)
        if not unsent:
            return self.entry is not None
        # A handler that waits for its client cannot notice that its call has timed out.
        upstream = config.upstreams.get(self.entry.upstream) if self.entry else None
        if idle > limits.read_idle_seconds or (
            upstream and elapsed > upstream.timeouts.total_seconds
        ):
            transport.abort()
            return False
        return True

    def _idle_seconds(self, position: int, now: float) -> float:
        if position != self._position:
            self._position, self._moved_at = position, now
        return now - self._moved_at


class ClientTimers:
    def __init__(self, config: Callable[[], Config]) -> None:
        self._config = config
        self._timers: dict[asyncio.Transport, ClientTimer] = {}

    def begin(self, request: web.BaseRequest, entry: Entry | None = None) -> ClientTimer:
        timer = ClientTimer(entry)
        if transport := request.transport:
            self._timers[transport] = timer
        return timer

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_CHECK_SECONDS)
            config, now = self._config(), time.monotonic()
            for transport, timer in list(self._timers.items()):
                if not timer.check(transport, config, now):
                    del self._timers[transport]
