"""Lets identical requests share one call: live within a process, through the store across them."""

import asyncio
import functools
import time
from collections.abc import Awaitable, Callable
from typing import NamedTuple

import msgspec
from multidict import CIMultiDict

from tokenweir.http.errors import ApiError
from tokenweir.pipeline.response_writer import ResponseWriter
from tokenweir.telemetry.entry import Entry
from tokenweir_policies.core.context import PolicyContext
from tokenweir_policies.core.decision import DedupeRule
from tokenweir_policies.core.store import Store

# Suffixes of store keys. The key itself holds the finished answer.
_LEASE, _WANTED, _ABANDONED, _ADOPTED = b"lease", b"wanted", b"abandoned", b"adopted"
# If a replica dies, others wait this long for its call at most.
_LEASE_SECONDS = 120
_POLL_SECONDS = 0.1
_MAX_STORED_BYTES = 4 * 2**20


class Result(NamedTuple):
    direct_cost: int | None
    """What one more such request would have cost direct."""
    is_worth_storing: Callable[[bytes], bool] | None = None
    """Judges the reply. Without it, the reply is never served again."""


Fetch = Callable[[ResponseWriter], Awaitable[Result]]


class _Answer(msgspec.Struct, array_like=True):
    content_type: str
    body: bytes
    direct_cost: int | None


_decode_answer = msgspec.msgpack.Decoder(_Answer).decode


class SharedCall:
    """A response writer that keeps what it is given, for any number of readers."""

    def __init__(self) -> None:
        self.status, self.headers = 0, CIMultiDict[str]()
        self.chunks: list[bytes] = []
        self.is_open = self.is_abandoned = False
        self.result: Result | Exception | None = None
        self.readers = 0
        self._updated = asyncio.Event()

    def send(self, status: int, passed: CIMultiDict[str], body: bytes) -> None:
        self.status, self.headers, self.chunks = status, passed, [body]

    async def open(self, status: int, passed: CIMultiDict[str]) -> None:
        self.status, self.headers, self.is_open = status, passed, True
        self.announce()

    async def write(self, data: bytes) -> None:
        self.chunks.append(data)
        self.announce()

    def announce(self) -> None:
        self._updated.set()
        self._updated.clear()

    async def copy_to(
        self, writer: ResponseWriter, on_result: Callable[[Result], None] | None = None
    ) -> None:
        self.readers += 1
        try:
            while self.result is None and not self.is_open:
                await self._updated.wait()
            if self.is_open:
                await self._copy_stream(writer)
        finally:
            self.readers -= 1
        if isinstance(self.result, Exception):
            raise self.result
        if on_result and self.result:
            on_result(self.result)
        if not self.is_open:
            writer.send(self.status, self.headers.copy(), self.chunks[0])

    async def _copy_stream(self, writer: ResponseWriter) -> None:
        await writer.open(self.status, self.headers.copy())
        sent = 0
        while self.result is None or sent < len(self.chunks):
            if unsent := self.chunks[sent : sent + 100]:
                sent += len(unsent)
                await writer.write(b"".join(unsent))
            else:
                await self._updated.wait()


class SingleFlight:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._calls: dict[bytes, SharedCall] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    async def serve(
        self, entry: Entry, writer: ResponseWriter, context: PolicyContext, fetch: Fetch
    ) -> None:
        """Serves a request that a policy has allowed to share a call."""
        assert context.shared_by
        policy, rule = context.shared_by
        join = functools.partial(self._join, policy, entry, writer)
        if rule.only_if_abandoned:
            if context.request_info.retries and await self._take_over(join, rule.key):
                return
            key = entry.request_id.encode()
        else:
            key = rule.key
            while True:
                if await join(key):
                    return
                if await self._store.claim(key + _LEASE, _LEASE_SECONDS):
                    break
        call = self._calls[key] = SharedCall()
        task = asyncio.create_task(self._run(key, call, rule, fetch))
        self._tasks.add(task)
        try:
            await call.copy_to(writer)
        except (asyncio.CancelledError, ConnectionError):
            # This handler books the call, so it must wait until the call is over.
            await self._finish_after_disconnect(key, call, task, context, rule)
            if not (writer.is_open and isinstance(call.result, Result)):
                raise
        finally:
            self._tasks.discard(task)

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        while self._tasks:  # noqa: ASYNC110
            await asyncio.sleep(0.01)

    async def _run(self, key: bytes, call: SharedCall, rule: DedupeRule, fetch: Fetch) -> None:
        is_shared = not rule.only_if_abandoned
        try:
            call.result = result = await fetch(call)
            if result.is_worth_storing and (is_shared or call.is_abandoned):
                body = b"".join(call.chunks)
                if len(body) <= _MAX_STORED_BYTES and result.is_worth_storing(body):
                    kind = call.headers.get("content-type", "application/json")
                    answer = _Answer(kind, body, result.direct_cost)
                    self._store.put(key, msgspec.msgpack.encode(answer), rule.seconds)
        except Exception as error:
            call.result = error
        finally:
            call.result = call.result or ApiError(503, "call_ended", "The shared call was ended.")
            call.announce()
            if self._calls.get(key) is call:
                del self._calls[key]
            if is_shared or call.is_abandoned:
                self._store.delete(key + _LEASE)

    async def _finish_after_disconnect(
        self,
        key: bytes,
        call: SharedCall,
        task: asyncio.Task[None],
        context: PolicyContext,
        rule: DedupeRule,
    ) -> None:
        if rule.only_if_abandoned and not task.done():
            call.is_abandoned = True
            self._store.put(key + _LEASE, b"1", _LEASE_SECONDS)
            self._store.put(rule.key + _ABANDONED, key, _LEASE_SECONDS)
        timeout = 0 if context.original.options.is_stream else rule.linger_seconds
        wanted_at = time.monotonic()
        while not task.done():
            if (await self._store.get_many([key + _WANTED]))[0] or call.readers:
                wanted_at = time.monotonic()
            elif time.monotonic() - wanted_at >= timeout and not task.cancelling():
                self._calls.pop(key, None)
                task.cancel()
            await asyncio.wait([task], timeout=_POLL_SECONDS)

    async def _take_over(
        self, join: Callable[[bytes], Awaitable[bool]], request_key: bytes
    ) -> bool:
        """Joins the call of an identical request whose client has left."""
        [key] = await self._store.get_many([request_key + _ABANDONED])
        if key is None or not await self._store.claim(key + _ADOPTED, 3600):
            return False
        try:
            return await join(key)
        except asyncio.CancelledError:
            self._store.delete(key + _ADOPTED)
            self._store.put(request_key + _ABANDONED, key, _LEASE_SECONDS)
            raise

    async def _join(self, policy: str, entry: Entry, writer: ResponseWriter, key: bytes) -> bool:
        """False if nobody has the answer or is fetching it."""
        while (call := self._calls.get(key)) is None:
            lease, stored = await self._store.get_many([key + _LEASE, key])
            if stored:
                answer, call = _decode_answer(stored), SharedCall()
                call.send(200, CIMultiDict({"Content-Type": answer.content_type}), answer.body)
                call.result = Result(answer.direct_cost)
                break
            if not lease:
                return False
            self._store.put(key + _WANTED, b"1", 10 * _POLL_SECONDS)
            await asyncio.sleep(_POLL_SECONDS)

        def book(result: Result) -> None:
            entry.status, entry.is_estimated = call.status, True
            entry.outcome = "shared" if call.status == 200 else "upstream_error"
            if result.direct_cost:
                entry.baseline, entry.saved = result.direct_cost, {policy: result.direct_cost}

        entry.policies = {policy: "shared an identical request's call"}
        await call.copy_to(writer, book)
        return True
