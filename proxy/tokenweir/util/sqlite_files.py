"""Opens the SQLite files in `data_dir`, and moves damaged ones out of the way."""

import sqlite3
import time
from contextlib import closing, suppress
from pathlib import Path

from tokenweir.util.private_files import private_file, setting_up

_COMPANIONS = "-wal", "-shm"


def database_file(path: Path) -> Path:
    """Makes the file if it is missing. Call it within `setting_up`."""
    if not path.exists():
        # What a deleted database left behind may still be in use by its connections.
        for suffix in _COMPANIONS:
            Path(f"{path}{suffix}").unlink(missing_ok=True)
    return private_file(path)


def inode_of(path: Path) -> int | None:
    """Changes when the file is deleted or replaced, which an open connection does not notice."""
    try:
        return path.stat().st_ino
    except FileNotFoundError:
        return None


def open_sqlite(path: Path, schema: str) -> sqlite3.Connection:
    with setting_up(path.parent):
        file = sqlite3.connect(database_file(path), check_same_thread=False)
        file.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA secure_delete = FAST;"
            f"PRAGMA journal_size_limit = {8 * 2**20}; {schema}"
        )
    return file


def set_aside_if_damaged(path: Path) -> str | None:
    """Says what was done, if the file was damaged."""
    with setting_up(path.parent):
        if not path.exists() or _is_sound(path):
            return None
        moved = Path(f"{path}.damaged-{int(time.time())}")
        for suffix in ("", *_COMPANIONS):
            with suppress(FileNotFoundError):
                Path(f"{path}{suffix}").rename(f"{moved}{suffix}")
    return f"{path} was damaged. It is set aside as {moved.name}, and a new one is in use."


def is_damage(error: sqlite3.Error) -> bool:
    """As opposed to a full disk, a lock or a missing permission."""
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    return code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def _is_sound(path: Path) -> bool:
    try:
        with closing(sqlite3.connect(path)) as file:
            return file.execute("PRAGMA quick_check(1)").fetchall() == [("ok",)]
    except UnicodeDecodeError:  # SQLite's message quotes the damaged schema
        return False
    except sqlite3.Error as error:
        if is_damage(error):
            return False
        raise
