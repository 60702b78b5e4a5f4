"""Files in `data_dir`, which only the proxy's user may read."""

import fcntl
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def private_file(path: Path) -> Path:
    # Opening and closing a database file would drop the locks that SQLite holds on it.
    if not path.exists():
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.touch(mode=0o600)
    return path


@contextmanager
def setting_up(folder: Path) -> Iterator[None]:
    """Lets one process at a time create tables."""
    with private_file(folder / "setup.lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def open_sqlite(path: Path, schema: str) -> sqlite3.Connection:
    with setting_up(path.parent):
        file = sqlite3.connect(private_file(path), check_same_thread=False)
        file.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA secure_delete = FAST;"
            f"PRAGMA journal_size_limit = {8 * 2**20}; {schema}"
        )
    return file
