"""Batches on the local disk, from the moment they are booked until the database has them."""

import fcntl
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import msgspec

from tokenweir.ledger.batch import Batch
from tokenweir.util.private_files import open_sqlite, private_file

_MAX_SHIPMENT_BYTES = 2 * 2**20
_MIN_BATCH_BYTES = 4096
_decode = msgspec.msgpack.Decoder(Batch).decode


class Spool:
    """Not thread-safe. Each thread or process opens its own `Spool` on the same file."""

    def __init__(self, data_dir: Path) -> None:
        self.has_backlog = False
        self._lock_path = data_dir / "spool.lock"
        self._file = open_sqlite(
            data_dir / "spool.sqlite",
            "CREATE TABLE IF NOT EXISTS batches (position INTEGER PRIMARY KEY, batch BLOB)",
        )

    def append(self, batch: Batch) -> None:
        with self._file as file:
            file.execute("INSERT INTO batches (batch) VALUES (?)", [msgspec.msgpack.encode(batch)])

    def oldest(self) -> dict[int, Batch]:
        """The oldest batches, for one transaction. Sets `has_backlog` if more are waiting."""
        batches, size = {}, 0
        with closing(self._file.execute("SELECT * FROM batches ORDER BY position")) as cursor:
            for position, packed in cursor:
                batches[position] = _decode(packed)
                size += max(len(packed), _MIN_BATCH_BYTES)
                if size > _MAX_SHIPMENT_BYTES:
                    break
        self.has_backlog = size > _MAX_SHIPMENT_BYTES
        return batches

    def remove(self, positions: Sequence[int]) -> None:
        with self._file as file:
            file.execute("DELETE FROM batches WHERE position <= ?", [max(positions)])

    @contextmanager
    def turn_to_ship(self, wait_seconds: float) -> Iterator[bool]:
        """Locks the spool for one process. Yields False if the lock is not free in time."""
        deadline = time.monotonic() + wait_seconds
        with private_file(self._lock_path).open() as lock:
            while not (is_ours := _try_lock(lock.fileno())) and time.monotonic() < deadline:
                time.sleep(0.02)
            yield is_ours

    def close(self) -> None:
        self._file.close()


SPOOL_ERRORS = (sqlite3.Error, OSError)


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
