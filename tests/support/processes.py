"""Real processes on free loopback ports."""

import asyncio
import contextlib
import os
import shutil
import socket
import subprocess
import time
import urllib.request

import pytest


def program(name, package, *folders):
    """The path of a program that a test needs."""
    path = os.pathsep.join([os.environ["PATH"], *map(str, folders)])
    if found := shutil.which(name, path=path):
        return found
    reason = f"needs {name}; on Debian, install the package {package}"
    return pytest.fail(reason) if os.environ.get("CI") else pytest.skip(reason)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextlib.contextmanager
def running(command, ready_url, **options):
    with subprocess.Popen(list(map(str, command)), **options) as process:
        try:
            deadline = time.monotonic() + 120
            while not _answers(ready_url):
                assert process.poll() is None, f"{command[0]} exited"
                assert time.monotonic() < deadline, f"{command[0]} did not start"
                time.sleep(0.05)
            yield process
        finally:
            process.terminate()


async def until(condition, seconds=20):
    async with asyncio.timeout(seconds):
        while not (result := condition()):  # noqa: ASYNC110
            await asyncio.sleep(0.005)
    return result


def _answers(url):
    with contextlib.suppress(OSError), urllib.request.urlopen(url, timeout=2):
        return True
    return False
