"""State for a fleet. The embedded store beneath it is its cache, and its fallback in an outage."""

from collections.abc import Callable, Sequence

from tokenweir.stores.embedded import EmbeddedStore
from tokenweir.stores.redis_client import PREFIX, Operation, RedisClient, milliseconds
from tokenweir_policies.core.store import Count

# A value's first byte says whether a reader may cache it.
_CACHEABLE, _EXPIRING = b"L", b"B"


class RedisStore(EmbeddedStore):
    def __init__(
        self, redis: RedisClient, *, max_bytes: int, idle_seconds: float, clock: Callable[[], float]
    ) -> None:
        super().__init__(None, max_bytes=max_bytes, idle_seconds=idle_seconds, clock=clock)
        self._redis = redis

    async def get_many(self, keys: Sequence[bytes]) -> list[bytes | None]:
        known = {key: self._get(key) for key in keys if key in self._entries}
        if missing := [key for key in keys if known.get(key) is None]:
            if (found := await self._redis.ask(Operation(reads=missing))) is None:
                return await super().get_many(keys)
            for key, value in zip(missing, found, strict=True):
                if value is not None:
                    known[key] = self._unpack(key, value)
        return list(map(known.get, keys))

    async def get_latest(self, key: bytes) -> bytes | None:
        found = await self._redis.ask(Operation(reads=[key]))
        if found is None:
            return await super().get_latest(key)
        super().delete(key)
        return None if found[0] is None else self._unpack(key, found[0])

    def put(self, key: bytes, value: bytes, seconds: float | None = None) -> None:
        super().put(key, value, seconds)
        packed, lifetime = (
            (_EXPIRING if seconds else _CACHEABLE) + value,
            seconds or self._idle_seconds,
        )
        command = "SET", PREFIX + key, packed, "PX", milliseconds(lifetime)
        self._redis.send(Operation(command, size=len(value), outlives_outage=seconds is None))

    def delete(self, key: bytes) -> None:
        super().delete(key)
        self._redis.send(Operation(("DEL", PREFIX + key), outlives_outage=True))

    async def claim(self, key: bytes, seconds: float) -> bool:
        command = "SET", PREFIX + key, _EXPIRING + b"1", "NX", "PX", milliseconds(seconds)
        found = await self._redis.ask(Operation(command))
        return await super().claim(key, seconds) if found is None else bool(found[0])

    async def count(self, counts: Sequence[Count]) -> list[int]:
        if (totals := await self._redis.ask(Operation(counts=counts))) is None:
            return self._count(counts)
        for count, total in zip(counts, totals, strict=True):
            self._counters.pop(count.key, None)
            self._count([Count(count.key, total, count.seconds)])
        return totals

    def add(self, counts: Sequence[Count]) -> None:
        super().add(counts)
        if not self._redis.is_up:
            # Queue only releases, or they would stay reserved. `at_least` restores additions later.
            counts = [count for count in counts if count.amount < 0]
        if counts:
            self._redis.send(Operation(counts=counts, outlives_outage=not self._redis.is_up))

    async def close(self) -> None:
        await self._redis.close()

    def _unpack(self, key: bytes, packed: bytes) -> bytes:
        if packed.startswith(_CACHEABLE):
            super().put(key, packed[1:])
            self._redis.send(Operation(("PEXPIRE", PREFIX + key, milliseconds(self._idle_seconds))))
        return packed[1:]
