"""Runs the server in one process: start, announce, reload, and drain on a signal."""

import asyncio
import gc
import signal
import socket
import sqlite3
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import uvloop
from aiohttp import web
from genai_prices.data_snapshot import get_snapshot

from tokenweir.config.file import ConfigFile
from tokenweir.config.model import Config
from tokenweir.http.client import is_loopback
from tokenweir.server.app import PROXY, Proxy, create_app
from tokenweir.server.config_summary import describe
from tokenweir.server.reload import keep_current
from tokenweir.server.workers import StartError
from tokenweir.telemetry.logs import log_to_stderr

_DEFAULT_NOTICE_SECONDS = 5


def run(source: ConfigFile, listener: socket.socket, *, announces: bool) -> None:
    log_to_stderr()
    uvloop.run(_serve(source, listener, announces))


async def _serve(source: ConfigFile, listener: socket.socket, announces: bool) -> None:
    config = source.current
    stopping, hung_up = on_signal(signal.SIGINT, signal.SIGTERM), on_signal(signal.SIGHUP)
    is_local = is_loopback(listener.getsockname()[0])
    app = create_app(config, listens_on_loopback=is_local)
    async with listening(app, config, listener) as site:
        if announces:
            urls = f"Base URL: {site.name}/v1  Dashboard: {site.name}/dashboard"
            print(f"tokenweir is listening. {urls}\n{describe(config)}", file=sys.stderr)
        # The tables loaded so far are permanent, and the collector need not walk them again.
        gc.freeze()
        gc.set_threshold(20_000, 10, 10)
        # While a thread reads a large request, the event loop waits this long to regain the GIL.
        sys.setswitchinterval(0.0005)
        reloader = asyncio.create_task(keep_current(app[PROXY], source, hung_up))
        await stopping.wait()
        reloader.cancel()
        drain = asyncio.create_task(_drain(app[PROXY], site, is_local))
        asyncio.get_running_loop().add_signal_handler(signal.SIGINT, drain.cancel)
        await asyncio.wait([drain])


async def _drain(proxy: Proxy, site: web.BaseSite, is_local: bool) -> None:
    """aiohttp's own drain would stop reading the bodies that are still arriving."""
    config, in_flight = proxy.services.config, proxy.services.in_flight
    proxy.is_draining, notice = True, config.drain_notice_seconds
    if notice is None:
        notice = 0 if is_local else _DEFAULT_NOTICE_SECONDS
    await asyncio.sleep(notice)
    await site.stop()
    with suppress(TimeoutError):
        async with asyncio.timeout(config.drain_seconds):
            await asyncio.sleep(0.05)
            while in_flight.requests:  # noqa: ASYNC110
                await asyncio.sleep(0.05)


def on_signal(*numbers: int) -> asyncio.Event:
    event = asyncio.Event()
    for number in numbers:
        asyncio.get_running_loop().add_signal_handler(number, event.set)
    return event


@asynccontextmanager
async def listening(
    app: web.Application, config: Config, listener: socket.socket
) -> AsyncIterator[web.BaseSite]:
    get_snapshot()  # loads the price table now, and not during the first request
    runner = web.AppRunner(
        app,
        access_log=None,
        handler_cancellation=True,  # a client that leaves ends its upstream call
        shutdown_timeout=1,
    )
    try:
        await runner.setup()
    except (OSError, sqlite3.Error) as error:
        raise StartError(
            f"cannot keep state in {config.data_dir}: {error}; set data_dir to a writable folder"
        ) from None
    try:
        await (site := web.SockSite(runner, listener, backlog=4096)).start()
        yield site
    finally:
        await runner.cleanup()
