"""State for one process: served from memory, and mirrored to a file that outlives restarts."""

import time
from collections import OrderedDict
from collections.abc import Callable, Sequence
from pathlib import Path

from tokenweir.util.background_writer import BackgroundWriter, Report
from tokenweir.util.sqlite_files import open_sqlite, set_aside_if_damaged
from tokenweir_policies.core.store import Count

_ENTRY_OVERHEAD_BYTES = 250
# Using an entry renews it. The renewal is written to the file only this often.
_RENEWAL_SECONDS = 600
_SCHEMA = "CREATE TABLE IF NOT EXISTS state (key BLOB PRIMARY KEY, value BLOB NOT NULL, used REAL)"
_SOUND_ROWS = (
    "SELECT key, value, used FROM state "
    "WHERE (typeof(key), typeof(value), typeof(used)) = ('blob', 'blob', 'real') ORDER BY used"
)
_MAX_COUNTERS = 100_000

# A key, its value and when it was last used. A value of None deletes the entry.
Write = tuple[bytes, bytes | None, float]


class _TtlEntries:
    """Entries with a fixed lifetime. They hold replies, so they never reach the disk."""

    def __init__(self, max_bytes: int, clock: Callable[[], float]) -> None:
        self.entries: OrderedDict[bytes, tuple[bytes, float]] = OrderedDict()
        self._max_bytes, self._clock, self._bytes = max_bytes, clock, 0

    def get(self, key: bytes) -> bytes | None:
        value, until = self.entries.get(key, (None, 0))
        return value if until > self._clock() else None

    def put(self, key: bytes, value: bytes, seconds: float) -> None:
        self.delete(key)
        self.entries[key] = value, self._clock() + seconds
        self._bytes += len(value) + _ENTRY_OVERHEAD_BYTES
        while self._bytes > self._max_bytes:
            self.delete(next(iter(self.entries)))

    def delete(self, key: bytes) -> None:
        if (old := self.entries.pop(key, None)) is not None:
            self._bytes -= len(old[0]) + _ENTRY_OVERHEAD_BYTES

    def sweep(self) -> None:
        now = self._clock()
        for key in [key for key, (_, until) in self.entries.items() if until <= now]:
            self.delete(key)


class EmbeddedStore:
    def __init__(
        self,
        path: Path | None,
        *,
        max_bytes: int,
        idle_seconds: float,
        clock: Callable[[], float] = time.time,
        report: Report = lambda part, problem: None,
    ) -> None:
        self._max_bytes, self._idle_seconds, self._clock = max_bytes, idle_seconds, clock
        self._entries: OrderedDict[bytes, tuple[bytes, float]] = OrderedDict()
        self._bytes = 0
        self._expiring = _TtlEntries(max_bytes // 2, clock)
        self._counters: OrderedDict[bytes, tuple[int, float]] = OrderedDict()
        if path and (problem := set_aside_if_damaged(path)):
            report("state", problem)
        self._file = open_sqlite(path, _SCHEMA) if path else None
        self._writes = BackgroundWriter[Write](
            "state", self._write, report, max_bytes=max_bytes // 4
        )
        if self._file:
            for key, value, used in self._file.execute(_SOUND_ROWS):
                self._entries[key] = value, used
                self._bytes += len(value) + _ENTRY_OVERHEAD_BYTES

    async def get_many(self, keys: Sequence[bytes]) -> list[bytes | None]:
        entries, expiring = self._entries, self._expiring
        return [
            self._get(key)
            if key in entries
            else expiring.get(key)
            if key in expiring.entries
            else None
            for key in keys
        ]

    async def get_latest(self, key: bytes) -> bytes | None:
        return self._get(key)

    def put(self, key: bytes, value: bytes, seconds: float | None = None) -> None:
        if seconds is not None:
            self._expiring.put(key, value, seconds)
            return
        if (old := self._entries.pop(key, None)) is not None:
            self._bytes -= len(old[0]) + _ENTRY_OVERHEAD_BYTES
        now, size = self._clock(), len(value) + _ENTRY_OVERHEAD_BYTES
        self._entries[key] = value, now
        self._bytes += size
        if self._file:
            self._writes.add((key, value, now), size)
        while self._bytes > self._max_bytes:
            self._drop_oldest()

    def touch(self, key: bytes, seconds: float) -> None:
        _, until = self._expiring.entries.get(key, (None, 0))
        if until < self._clock() + seconds / 2:
            self.put(key, b"1", seconds)

    def delete(self, key: bytes) -> None:
        self._expiring.delete(key)
        if key in self._entries:
            self._entries.move_to_end(key, last=False)
            self._drop_oldest()

    async def claim(self, key: bytes, seconds: float) -> bool:
        if self._expiring.get(key):
            return False
        self._expiring.put(key, b"1", seconds)
        return True

    async def count(self, counts: Sequence[Count]) -> list[int]:
        return self._count(counts)

    def add(self, counts: Sequence[Count]) -> None:
        self._count(counts)

    def _count(self, counts: Sequence[Count]) -> list[int]:
        counters, now, totals = self._counters, self._clock(), []
        for key, amount, seconds, at_least in counts:
            value, until = counters.pop(key, (0, 0))
            if until <= now:
                value, until = 0, now + seconds
            totals.append(value := max(0, max(value, at_least) + amount))
            counters[key] = value, until
        while len(counters) > _MAX_COUNTERS:
            counters.popitem(last=False)
        return totals

    def sweep(self) -> None:
        """Deletes what has expired, so that no summary stays on disk past its retention."""
        self._expiring.sweep()
        oldest = self._clock() - self._idle_seconds
        while self._entries and next(iter(self._entries.values()))[1] < oldest:
            self._drop_oldest()

    async def close(self) -> None:
        if await self._writes.close() and self._file:
            self._file.close()

    def _get(self, key: bytes) -> bytes | None:
        if (entry := self._entries.get(key)) is None:
            return None
        value, idle = entry[0], self._clock() - entry[1]
        if idle > self._idle_seconds:
            return None
        if idle > min(_RENEWAL_SECONDS, self._idle_seconds / 10):
            self.put(key, value)
        else:
            self._entries.move_to_end(key)
        return value

    def _drop_oldest(self) -> None:
        key, (value, _) = self._entries.popitem(last=False)
        self._bytes -= len(value) + _ENTRY_OVERHEAD_BYTES
        if self._file:
            self._writes.add((key, None, 0), _ENTRY_OVERHEAD_BYTES)

    def _write(self, writes: list[Write]) -> None:
        if self._file:
            latest = {write[0]: write for write in writes}.values()
            with self._file as file:
                kept = [write for write in latest if write[1] is not None]
                file.executemany("INSERT OR REPLACE INTO state VALUES (?, ?, ?)", kept)
                gone = [write[:1] for write in latest if write[1] is None]
                file.executemany("DELETE FROM state WHERE key = ?", gone)
