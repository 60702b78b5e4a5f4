"""Batches on the local disk, from the moment they are booked until the database has them."""

import hashlib
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import msgspec

from tokenweir.ledger.batch import Batch
from tokenweir.util.private_files import private_file, take_lock, write_privately
from tokenweir.util.sqlite_files import inode_of, is_damage, open_sqlite

SPOOL_FILE, SET_ASIDE_FOLDER = "spool.sqlite", "spool-set-aside"
_SCHEMA = "CREATE TABLE IF NOT EXISTS batches (position INTEGER PRIMARY KEY, batch BLOB)"
_ALL = "SELECT position, CAST(IFNULL(batch, '') AS BLOB) FROM batches"
_MAX_SHIPMENT_BYTES = 2 * 2**20
_MIN_BATCH_BYTES = 4096
_decode = msgspec.msgpack.Decoder(Batch).decode


class Spool:
    """Not thread-safe. Each thread or process opens its own `Spool` on the same file."""

    def __init__(self, data_dir: Path) -> None:
        self.has_backlog = False
        self._path, self._lock_path = data_dir / SPOOL_FILE, data_dir / "spool.lock"
        self._set_aside_folder = data_dir / SET_ASIDE_FOLDER
        self._file = open_sqlite(self._path, _SCHEMA)
        self._opened = self._inodes()

    def append(self, batch: Batch) -> None:
        _insert(self._file, msgspec.msgpack.encode(batch))

    def oldest(self) -> dict[int, Batch]:
        """The oldest batches, for one transaction. Sets `has_backlog` if more are waiting."""
        batches, unreadable, size = {}, [], 0
        with closing(self._file.execute(f"{_ALL} ORDER BY position")) as cursor:
            for position, packed in cursor:
                try:
                    batches[position] = _decode(packed)
                except (msgspec.DecodeError, ValueError, RecursionError):
                    unreadable.append(position)
                    continue
                size += max(len(packed), _MIN_BATCH_BYTES)
                if size > _MAX_SHIPMENT_BYTES:
                    break
        for position in unreadable:
            self.set_aside(position)
        self.has_backlog = size > _MAX_SHIPMENT_BYTES
        return batches

    def remove(self, positions: Sequence[int]) -> None:
        with self._file as file:
            file.execute("DELETE FROM batches WHERE position <= ?", [max(positions)])

    def set_aside(self, position: int) -> None:
        """Moves a batch to a file of its own, where it holds up no other."""
        for _, packed in self._file.execute(f"{_ALL} WHERE position = ?", [position]).fetchall():
            name = f"{hashlib.sha256(packed).hexdigest()[:16]}.msgpack"
            write_privately(self._set_aside_folder / name, packed)
        with self._file as file:
            file.execute("DELETE FROM batches WHERE position = ?", [position])

    def set_aside_files(self) -> list[Path]:
        return list(self._set_aside_folder.glob("*.msgpack"))

    def retry_set_aside(self) -> None:
        """Another release may be able to write what the last one could not."""
        if self.set_aside_files():
            with self.turn_to_ship(0) as is_ours:
                for path in self.set_aside_files() if is_ours else ():
                    _insert(self._file, path.read_bytes())
                    path.unlink()

    def restore_if_deleted(self, wait_seconds: float) -> bool:
        """An open connection still reads a deleted file, so its batches can move to a new one."""
        if self._inodes() == self._opened:
            return False
        with self.turn_to_ship(wait_seconds) as is_ours:
            if not is_ours:
                return False
            if self._inodes()[0] == self._opened[0]:
                self._path.unlink(missing_ok=True)  # it is incomplete without its log
            new = open_sqlite(self._path, _SCHEMA)
            try:
                self._move_batches_to(new)
            except sqlite3.Error as error:
                if not is_damage(error):
                    new.close()
                    raise
            self._file.close()
            self._file, self._opened = new, self._inodes()
        return True

    @contextmanager
    def turn_to_ship(self, wait_seconds: float) -> Iterator[bool]:
        """Locks the spool for one process. Yields False if the lock is not free in time."""
        with private_file(self._lock_path).open() as lock:
            yield take_lock(lock, wait_seconds)

    def close(self) -> None:
        self._file.close()

    def _move_batches_to(self, new: sqlite3.Connection) -> None:
        """Each is removed as it goes, since other workers hold the deleted file too."""
        while rows := self._file.execute(f"{_ALL} ORDER BY position LIMIT 1").fetchall():
            [(position, packed)] = rows
            _insert(new, packed)
            self.remove([position])

    def _inodes(self) -> list[int | None]:
        return [inode_of(Path(f"{self._path}{suffix}")) for suffix in ("", "-wal")]


SPOOL_ERRORS = (sqlite3.Error, OSError)


def _insert(file: sqlite3.Connection, packed: bytes) -> None:
    with file:
        file.execute("INSERT INTO batches (batch) VALUES (?)", [packed])
