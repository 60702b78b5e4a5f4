"""The listening socket, and the processes that share it."""

import multiprocessing
import os
import resource
import signal
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess

from tokenweir.config.file import POLL_SECONDS, ConfigFile
from tokenweir.config.loader import ConfigError
from tokenweir.server.errors import StartError
from tokenweir.util.pipes import STDERR, LineQueue

# A worker that fails this soon after its start is not restarted, since it would fail again.
_STARTING_SECONDS = 5
_CANNOT_START = 3


def bind(host: str, port: int) -> socket.socket:
    """Binds the socket. Listening starts only when the server is ready."""
    # Each call in flight holds two sockets, and the usual soft limit is 1,024.
    with suppress(ValueError, OSError):
        _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((host, port))
    except OSError as error:
        listener.close()
        raise StartError(
            f"cannot listen on {host}:{port}: {error.strerror}; choose another --host or --port"
        ) from None
    return listener


class Supervisor:
    """Passes signals on to the workers, and replaces one that dies."""

    def __init__(
        self, serve: Callable[[bool], None], listener: socket.socket, source: ConfigFile
    ) -> None:
        """`serve` is told whether it is the first."""
        self._serve, self._listener, self._source = serve, listener, source
        self._started: dict[BaseProcess, float] = {}
        self._is_stopping = False
        self._log = LineQueue(STDERR, "{} lines were dropped".format)

    def run(self, count: int) -> bool:
        """False if the workers could not start."""
        with tempfile.TemporaryDirectory(prefix="tokenweir-metrics-") as folder:
            # The library reads this as it is imported.
            os.environ["PROMETHEUS_MULTIPROC_DIR"] = folder
            from prometheus_client.multiprocess import mark_process_dead

            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                signal.signal(number, lambda number, _: self._forward_signal(number))
            for index in range(count):
                self._start(is_first=index == 0)
            is_healthy = True
            while self._started:
                ended = wait([worker.sentinel for worker in self._started], POLL_SECONDS)
                if self._source.has_changed() or ended:
                    with suppress(ConfigError):  # a new worker starts with the last valid config
                        self._source.reload()
                for worker in [each for each in self._started if not each.is_alive()]:
                    mark_process_dead(worker.pid)  # type: ignore[no-untyped-call]
                    age = time.monotonic() - self._started.pop(worker)
                    if self._is_stopping:
                        continue
                    status = worker.exitcode
                    self._log.add(f"worker {worker.pid} ended with status {status}")
                    if status == _CANNOT_START or (status == 1 and age < _STARTING_SECONDS):
                        is_healthy = False
                        self._forward_signal(signal.SIGTERM)
                    else:
                        self._start(is_first=False)
        self._log.flush()
        return is_healthy

    def _start(self, *, is_first: bool) -> None:
        worker = multiprocessing.get_context("fork").Process(target=self._work, args=[is_first])
        worker.start()
        self._started[worker] = time.monotonic()

    def _work(self, is_first: bool) -> None:
        os.setpgrp()  # or Ctrl-C would arrive twice
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_DFL)
        threading.Thread(target=_exit_with_parent, args=[os.getppid()], daemon=True).start()
        try:
            self._serve(is_first)
        except StartError as error:
            print(error, file=sys.stderr)
            sys.exit(_CANNOT_START)

    def _forward_signal(self, number: int) -> None:
        if number != signal.SIGHUP:
            self._is_stopping = True
            self._listener.close()
        for worker in list(self._started):
            if worker.pid:
                with suppress(ProcessLookupError):
                    os.kill(worker.pid, number)


def _exit_with_parent(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(1)
    os.kill(os.getpid(), signal.SIGTERM)
