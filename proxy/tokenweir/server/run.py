"""Runs the server in one process: start, announce, reload, and drain on a signal."""

import asyncio
import functools
import gc
import logging
import signal
import socket
import sqlite3
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import uvloop
from aiohttp import web
from genai_prices.data_snapshot import get_snapshot

from tokenweir.access.admin_token import token_file
from tokenweir.config.file import ConfigFile
from tokenweir.config.loader import ConfigError
from tokenweir.config.model import Config
from tokenweir.http.client import is_loopback
from tokenweir.server.app import PROXY, Proxy, create_app
from tokenweir.server.config_summary import describe
from tokenweir.server.errors import StartError, unusable_data_dir
from tokenweir.server.reload import keep_current
from tokenweir.telemetry.health import Health
from tokenweir.telemetry.logs import log_to_stderr
from tokenweir.telemetry.supervision import supervised_task
from tokenweir.util.pipes import LineQueue

log = logging.getLogger(__name__)

_DEFAULT_NOTICE_SECONDS = 5


def run(source: ConfigFile, listener: socket.socket, *, announces: bool) -> None:
    stderr = log_to_stderr()
    try:
        uvloop.run(_serve(source, listener, stderr if announces else None))
    finally:
        stderr.flush()


async def _serve(source: ConfigFile, listener: socket.socket, banner: LineQueue | None) -> None:
    config = source.current
    stopping, hung_up = on_signal(signal.SIGINT, signal.SIGTERM), on_signal(signal.SIGHUP)
    is_local = is_loopback(listener.getsockname()[0])
    app = create_app(config)
    async with listening(app, config, listener) as site:
        health = app[PROXY].services.health
        asyncio.get_running_loop().set_exception_handler(lambda _, event: _report(event, health))
        if banner:
            urls = f"Base URL: {site.name}/v1  Dashboard: {site.name}/dashboard"
            banner.add(f"tokenweir is listening. {urls}")
            banner.add(f"{_how_to_sign_in(config)}\n{describe(config)}")
        # The tables loaded so far are permanent, and the collector need not walk them again.
        gc.freeze()
        gc.set_threshold(20_000, 10, 10)
        # While a thread reads a large request, the event loop waits this long to regain the GIL.
        sys.setswitchinterval(0.0005)
        reloading = functools.partial(keep_current, app[PROXY], source, hung_up)
        reloader = supervised_task("reload", reloading, health)
        await stopping.wait()
        reloader.cancel()
        drain = asyncio.create_task(_drain(app[PROXY], site, is_local))
        asyncio.get_running_loop().add_signal_handler(signal.SIGINT, drain.cancel)
        await asyncio.wait([drain])


def _how_to_sign_in(config: Config) -> str:
    """Says where the token is. The token itself must stay out of the log."""
    where = "the config's admin_token"
    if config.admin_token is None:
        where = f"the token in {token_file(config).absolute()}"
    return f"Sign in with {where}. /metrics and /api take it as a bearer token."


def _report(event: dict[str, Any], health: Health) -> None:
    """For the timers and one-off tasks that nothing awaits."""
    error = event.get("exception")
    if error is None or isinstance(error, OSError):  # a connection's failure, and not ours
        log.warning("%s", event["message"], exc_info=error)
    else:
        health.crashed("event loop", error)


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
        raise unusable_data_dir(config.data_dir, error) from None
    except ConfigError as error:
        raise StartError(str(error)) from None
    try:
        await (site := web.SockSite(runner, listener, backlog=4096)).start()
        yield site
    finally:
        await runner.cleanup()
