"""Runs the server as a process: start, announce, and stop on a signal."""

import asyncio
import gc
import resource
import signal
import sqlite3
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import uvloop
from aiohttp import web
from genai_prices.data_snapshot import get_snapshot

from tokenweir.access import is_loopback
from tokenweir.config.model import Config
from tokenweir.logs import log_to_stderr
from tokenweir.overview import describe
from tokenweir.server import create_app

_DRAIN_SECONDS = 30


class StartError(Exception):
    pass


def run(config: Config, host: str, port: int) -> None:
    log_to_stderr()
    # Each call in flight holds two sockets, and the usual soft limit is 1,024.
    with suppress(ValueError, OSError):
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    uvloop.run(_serve(config, host, port))


async def _serve(config: Config, host: str, port: int) -> None:
    stopping, app = stop_signal(), create_app(config, listens_on_loopback=is_loopback(host))
    async with listening(app, config, host, port) as url:
        banner = f"tokenweir is listening. Base URL: {url}/v1  Dashboard: {url}/dashboard"
        print(f"{banner}\n{describe(config)}", file=sys.stderr)
        # The tables loaded so far are permanent, and the collector need not walk them again.
        gc.freeze()
        gc.set_threshold(20_000, 10, 10)
        await stopping.wait()


def stop_signal() -> asyncio.Event:
    stopping = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    return stopping


@asynccontextmanager
async def listening(
    app: web.Application, config: Config, host: str, port: int
) -> AsyncIterator[str]:
    """Gives the server's URL. On the way out, requests in flight may finish."""
    get_snapshot()  # loads the price table now, and not during the first request
    runner = web.AppRunner(
        app,
        access_log=None,
        handler_cancellation=True,  # a client that leaves ends its upstream call
        shutdown_timeout=_DRAIN_SECONDS,
    )
    try:
        await runner.setup()
    except (OSError, sqlite3.Error) as error:
        raise StartError(
            f"cannot keep state in {config.data_dir}: {error}; set data_dir to a writable folder"
        ) from None
    try:
        try:
            await web.TCPSite(runner, host, port, backlog=4096).start()
        except OSError as error:
            raise StartError(
                f"cannot listen on {host}:{port}: {error.strerror}; choose another --host or --port"
            ) from None
        address = f"[{host}]" if ":" in host else host
        yield f"http://{address}:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()
