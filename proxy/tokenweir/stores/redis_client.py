"""The connection to Redis. Concurrent operations are batched into one round trip."""

import asyncio
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

from redis.asyncio import Redis, RedisCluster
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import RedisClusterException, RedisError

from tokenweir.telemetry.health import Health
from tokenweir.telemetry.supervision import supervised_task
from tokenweir_policies.core.store import Count

PREFIX = b"tokenweir:"
# The braces put all counters on one node of a cluster, where one script can change them together.
_COUNTERS = PREFIX + b"{counters}"
_COUNT = """
local totals = {}
for at, key in ipairs(KEYS) do
  local old = tonumber(redis.call('GET', key))
  local new = math.max(0, math.max(old or 0, tonumber(ARGV[3 * at])) + ARGV[3 * at - 2])
  if not old then
    redis.call('SET', key, string.format('%d', new), 'PX', ARGV[3 * at - 1])
  elseif new ~= old then
    redis.call('SET', key, string.format('%d', new), 'KEEPTTL')
  end
  totals[at] = new
end
return totals
"""
_TIMEOUT_SECONDS, _PROBE_SECONDS = 1, 0.5
_MAX_QUEUED_BYTES, _MAX_TRIP_BYTES, _ITEM_BYTES = 64 * 2**20, 2**20, 500
_FAILURES = (RedisError, RedisClusterException, OSError)

Command = tuple[Any, ...]


class Operation(NamedTuple):
    command: Command = ()
    counts: Sequence[Count] = ()
    reads: Sequence[bytes] = ()
    size: int = 0
    outlives_outage: bool = False


class RedisClient:
    def __init__(self, url: str, health: Health) -> None:
        scheme, _, rest = url.partition("://")
        self._is_cluster = scheme.endswith("+cluster")
        self._url = f"{scheme.removesuffix('+cluster').replace('valkey', 'redis')}://{rest}"
        self._health, self._client = health, self._connect()
        self._queue = deque[tuple[Operation, asyncio.Future[list[Any] | None] | None]]()
        self._queued_bytes, self._has_work = 0, asyncio.Event()
        self.is_up = True
        self._is_closing = False
        self._runner = supervised_task("redis", self._run, health)
        self._has_work.set()

    def send(self, operation: Operation) -> None:
        if (self.is_up or operation.outlives_outage) and self._queued_bytes < _MAX_QUEUED_BYTES:
            self._enqueue(operation, None)

    async def ask(self, operation: Operation) -> list[Any] | None:
        """None if Redis cannot answer."""
        if not self.is_up:
            return None
        self._enqueue(operation, answer := asyncio.get_running_loop().create_future())
        found: list[Any] | None = await answer
        return found

    async def close(self) -> None:
        self._is_closing = True
        self._has_work.set()
        await self._runner
        await self._disconnect()

    def _enqueue(
        self, operation: Operation, answer: asyncio.Future[list[Any] | None] | None
    ) -> None:
        self._queue.append((operation, answer))
        self._queued_bytes += operation.size + _ITEM_BYTES
        self._has_work.set()

    async def _run(self) -> None:
        try:
            await self._keep_sending()
        except Exception as error:
            self._mark_down(error)  # so that no request waits for the restart
            if not self._is_closing:
                raise

    async def _keep_sending(self) -> None:
        # A write, since a Redis that is full or has become a replica still answers a ping.
        probe = Operation(("SET", PREFIX + b"probe", 1, "PX", 1000))
        await self._try([probe])
        while not (self._is_closing and not (self.is_up and self._queue)):
            if not self.is_up:
                await asyncio.sleep(_PROBE_SECONDS)
                await self._try([probe])
            elif self._queue:
                await self._send_oldest()
            else:
                self._has_work.clear()
                await self._has_work.wait()

    async def _send_oldest(self) -> None:
        count = size = 0
        for operation, _ in self._queue:
            count, size = count + 1, size + operation.size + _ITEM_BYTES
            if size > _MAX_TRIP_BYTES:
                break
        results = await self._try([operation for operation, _ in islice(self._queue, count)])
        for result in results or ():
            _, answer = self._queue.popleft()
            if answer and not answer.done():
                answer.set_result(result)
        if results:
            self._queued_bytes -= size

    async def _try(self, operations: list[Operation]) -> list[list[Any]] | None:
        try:
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                results = await self._round_trip(operations)
        except _FAILURES as error:
            self._mark_down(error)
            await self._disconnect()
            self._client = self._connect()
            return None
        self.is_up = True
        self._health.recover("store")
        return results

    async def _round_trip(self, operations: list[Operation]) -> list[list[Any]]:
        commands = [operation.command for operation in operations if operation.command]
        counts = [count for operation in operations for count in operation.counts]
        reads = [PREFIX + key for operation in operations for key in operation.reads]
        pipeline = self._client.pipeline(transaction=False)
        for command in commands:
            pipeline.execute_command(*command)
        if counts:
            keys = [_COUNTERS + count.key for count in counts]
            values = [v for c in counts for v in (c.amount, milliseconds(c.seconds), c.at_least)]
            pipeline.execute_command("EVAL", _COUNT, len(keys), *keys, *values)
        if reads:
            for group in [[key] for key in reads] if self._is_cluster else [reads]:
                pipeline.execute_command("MGET", *group)
        replies = iter(await pipeline.execute())
        done = iter(list(islice(replies, len(commands))))
        totals = iter(next(replies) if counts else ())
        found = (value for group in replies for value in group)
        return [
            [next(done)] if command else [*islice(totals, len(counted)), *islice(found, len(read))]
            for command, counted, read, *_ in operations
        ]

    def _mark_down(self, error: Exception) -> None:
        if self.is_up:
            # The error's message can quote a command's values.
            problem = (
                f"Redis cannot be used ({type(error).__name__}), so each replica counts alone."
            )
            self._health.fail("store", problem)
        self.is_up = False
        waiting, self._queue, self._queued_bytes = self._queue, deque(), 0
        for operation, answer in waiting:
            if answer is None:
                self.send(operation)
            elif not answer.done():
                answer.set_result(None)

    def _connect(self) -> Any:
        kind = RedisCluster if self._is_cluster else Redis
        return kind.from_url(self._url, retry=Retry(NoBackoff(), 0), protocol=2)

    async def _disconnect(self) -> None:
        with suppress(*_FAILURES):
            await asyncio.wait_for(self._client.aclose(), _TIMEOUT_SECONDS)


def milliseconds(seconds: float) -> int:
    return max(1, round(seconds * 1000))
