"""Lets identical requests share one call: live within a process, through the store across them."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import NamedTuple

import msgspec
from multidict import CIMultiDict

from tokenweir.accounting import Entry
from tokenweir.errors import ApiError
from tokenweir.outlet import Outlet
from tokenweir_policies.contract import Share, Store, Turn
from tokenweir_policies.dedupe import Dedupe

# Suffixes of store keys. The key itself holds the finished answer.
_LEASE, _WANTED, _ABANDONED, _ADOPTED = b"lease", b"wanted", b"abandoned", b"adopted"
# If a replica dies, others wait this long for its call at most.
_LEASE_SECONDS = 120
_POLL_SECONDS = 0.1
_MAX_STORED_BYTES = 4 * 2**20


class Result(NamedTuple):
    worth: int | None
    """What one more such request would have cost direct."""
    is_reusable: bool


Fetch = Callable[[Outlet], Awaitable[Result]]


class _Answer(msgspec.Struct, array_like=True):
    content_type: str
    body: bytes
    worth: int | None


_decode_answer = msgspec.msgpack.Decoder(_Answer).decode


class Flight:
    """An outlet that keeps what it is given, for any number of readers."""

    def __init__(self) -> None:
        self.status, self.headers = 0, CIMultiDict[str]()
        self.chunks: list[bytes] = []
        self.is_stream = self.is_abandoned = False
        self.result: Result | Exception | None = None
        self.readers = 0
        self._news = asyncio.Event()

    def send(self, status: int, passed: CIMultiDict[str], body: bytes) -> None:
        self.status, self.headers, self.chunks = status, passed, [body]

    async def open(self, status: int, passed: CIMultiDict[str]) -> None:
        self.status, self.headers, self.is_stream = status, passed, True
        self.announce()

    async def write(self, data: bytes) -> None:
        self.chunks.append(data)
        self.announce()

    def announce(self) -> None:
        self._news.set()
        self._news.clear()

    async def pour(self, outlet: Outlet, on_result: Callable[[Result], None] | None = None) -> None:
        self.readers += 1
        try:
            while self.result is None and not self.is_stream:
                await self._news.wait()
            if self.is_stream:
                await self._pour_stream(outlet)
        finally:
            self.readers -= 1
        if isinstance(self.result, Exception):
            raise self.result
        if on_result and self.result:
            on_result(self.result)
        if not self.is_stream:
            outlet.send(self.status, self.headers.copy(), self.chunks[0])

    async def _pour_stream(self, outlet: Outlet) -> None:
        await outlet.open(self.status, self.headers.copy())
        sent = 0
        while self.result is None or sent < len(self.chunks):
            if unsent := self.chunks[sent : sent + 100]:
                sent += len(unsent)
                await outlet.write(b"".join(unsent))
            else:
                await self._news.wait()


class Flights:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._flights: dict[bytes, Flight] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    async def serve(
        self, entry: Entry, outlet: Outlet, turn: Turn, share: Share, fetch: Fetch
    ) -> None:
        if share.only_if_abandoned:
            if turn.envelope.retries and await self._take_over(entry, outlet, turn.request_key):
                return
            key = entry.request_id.encode()
        else:
            key = turn.request_key
            while True:
                if await self._join(entry, outlet, key):
                    return
                if await self._store.claim(key + _LEASE, _LEASE_SECONDS):
                    break
        flight = self._flights[key] = Flight()
        task = asyncio.create_task(self._fly(key, flight, share, fetch))
        self._tasks.add(task)
        try:
            await flight.pour(outlet)
        except (asyncio.CancelledError, ConnectionError):
            # The handler stays until the call is over, since it is the one to book it.
            await self._see_out(key, flight, task, turn, share)
            if not (flight.is_stream and isinstance(flight.result, Result)):
                raise
        finally:
            self._tasks.discard(task)

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        while self._tasks:  # noqa: ASYNC110
            await asyncio.sleep(0.01)

    async def _fly(self, key: bytes, flight: Flight, share: Share, fetch: Fetch) -> None:
        is_known = not share.only_if_abandoned
        try:
            flight.result = result = await fetch(flight)
            is_small = sum(map(len, flight.chunks)) <= _MAX_STORED_BYTES
            if result.is_reusable and is_small and (is_known or flight.is_abandoned):
                kind = flight.headers.get("content-type", "application/json")
                answer = _Answer(kind, b"".join(flight.chunks), result.worth)
                self._store.put(key, msgspec.msgpack.encode(answer), share.seconds)
        except Exception as error:
            flight.result = error
        finally:
            flight.result = flight.result or ApiError(
                503, "call_ended", "The shared call was ended."
            )
            flight.announce()
            if self._flights.get(key) is flight:
                del self._flights[key]
            if is_known or flight.is_abandoned:
                self._store.delete(key + _LEASE)

    async def _see_out(
        self, key: bytes, flight: Flight, task: asyncio.Task[None], turn: Turn, share: Share
    ) -> None:
        if share.only_if_abandoned and not task.done():
            flight.is_abandoned = True
            self._store.put(key + _LEASE, b"1", _LEASE_SECONDS)
            self._store.put(turn.request_key + _ABANDONED, key, _LEASE_SECONDS)
        patience = 0 if turn.original.options.is_stream else share.linger_seconds
        wanted_at = time.monotonic()
        while not task.done():
            if (await self._store.get_many([key + _WANTED]))[0] or flight.readers:
                wanted_at = time.monotonic()
            elif time.monotonic() - wanted_at >= patience and not task.cancelling():
                self._flights.pop(key, None)
                task.cancel()
            await asyncio.wait([task], timeout=_POLL_SECONDS)

    async def _take_over(self, entry: Entry, outlet: Outlet, request_key: bytes) -> bool:
        [key] = await self._store.get_many([request_key + _ABANDONED])
        if key is None or not await self._store.claim(key + _ADOPTED, 3600):
            return False
        try:
            return await self._join(entry, outlet, key)
        except asyncio.CancelledError:
            self._store.delete(key + _ADOPTED)
            self._store.put(request_key + _ABANDONED, key, _LEASE_SECONDS)
            raise

    async def _join(self, entry: Entry, outlet: Outlet, key: bytes) -> bool:
        """False if nobody has the answer or is fetching it."""
        while (flight := self._flights.get(key)) is None:
            lease, stored = await self._store.get_many([key + _LEASE, key])
            if stored:
                answer, flight = _decode_answer(stored), Flight()
                flight.send(200, CIMultiDict({"Content-Type": answer.content_type}), answer.body)
                flight.result = Result(answer.worth, is_reusable=True)
                break
            if not lease:
                return False
            self._store.put(key + _WANTED, b"1", 10 * _POLL_SECONDS)
            await asyncio.sleep(_POLL_SECONDS)

        def book(result: Result) -> None:
            entry.status, entry.is_estimated = flight.status, True
            entry.outcome = "shared" if flight.status == 200 else "upstream_error"
            if result.worth:
                entry.baseline, entry.saved = result.worth, {Dedupe.name: result.worth}

        entry.policies = {Dedupe.name: "shared an identical request's call"}
        await flight.pour(outlet, book)
        return True
