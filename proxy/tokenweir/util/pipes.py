"""Writes to standard output and error, whose reader may stop reading.

`sys.stdout` and `sys.stderr` are avoided: a thread that is stuck in one holds its lock, and the
interpreter then cannot exit.
"""

import os
import select
import threading
from collections.abc import Callable
from contextlib import suppress

STDOUT, STDERR = 1, 2
_MAX_QUEUED_BYTES = 4 * 2**20
_FLUSH_SECONDS = 2


def write_all(descriptor: int, data: bytes) -> None:
    """Blocks while the pipe is full."""
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(descriptor, rest) :]
        except BlockingIOError:
            select.select([], [descriptor], [])


class LineQueue:
    """Any thread may add a line, and never waits. A full queue drops lines, and counts them."""

    def __init__(self, descriptor: int, describe_gap: Callable[[int], str]) -> None:
        self._descriptor, self._describe_gap = descriptor, describe_gap
        self._lines: list[bytes] = []
        self._bytes = self._dropped = 0
        self._changed = threading.Condition()
        threading.Thread(target=self._keep_writing, name="log", daemon=True).start()

    def add(self, text: str) -> None:
        line = _encode(text)
        with self._changed:
            if self._bytes > _MAX_QUEUED_BYTES:
                self._dropped += 1
                return
            self._lines.append(line)
            self._bytes += len(line)
            self._changed.notify_all()

    def flush(self) -> None:
        """Waits briefly for the queue to empty."""
        with self._changed:
            self._changed.wait_for(lambda: not self._bytes, _FLUSH_SECONDS)

    def _keep_writing(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._lines)
                lines, self._lines = self._lines, []
            for line in lines:  # one by one, so that the lines of several workers do not mix
                with suppress(OSError):  # there is nowhere left to report it
                    write_all(self._descriptor, line)
            with self._changed:
                self._bytes -= sum(map(len, lines))
                if self._dropped:
                    self._lines.append(gap := _encode(self._describe_gap(self._dropped)))
                    self._bytes, self._dropped = self._bytes + len(gap), 0
                self._changed.notify_all()


def _encode(text: str) -> bytes:
    return f"{text}\n".encode(errors="replace")
