"""Files in `data_dir`, which only the proxy's user may read, and the locks on them."""

import fcntl
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

_SETUP_SECONDS = 30


def private_file(path: Path) -> Path:
    # Opening and closing a database file would drop the locks that SQLite holds on it.
    if not path.exists():
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.touch(mode=0o600)
    return path


def write_privately(path: Path, content: bytes) -> None:
    """A reader finds all of the content, or no file."""
    draft = private_file(path.with_name(f".{path.name}.draft"))
    draft.write_bytes(content)
    draft.replace(path)


def take_lock(file: IO[str], wait_seconds: float, kind: int = fcntl.LOCK_EX) -> bool:
    """False if the lock is not free in time. Closing the file releases it."""
    deadline = time.monotonic() + wait_seconds
    while True:
        try:
            fcntl.flock(file, kind | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() >= deadline:
                return False
            time.sleep(0.02)
        else:
            return True


@contextmanager
def setting_up(folder: Path, lock_name: str = "setup.lock") -> Iterator[None]:
    """Lets one process at a time create files and tables."""
    with private_file(folder / lock_name).open() as lock:
        if not take_lock(lock, _SETUP_SECONDS):
            raise TimeoutError(f"another process holds {folder / lock_name}")
        yield
