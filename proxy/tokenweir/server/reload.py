"""Reloads a running proxy's config, when the file changes or on SIGHUP."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from tokenweir.config.file import POLL_SECONDS, ConfigFile
from tokenweir.config.loader import ConfigError
from tokenweir.server.app import Proxy
from tokenweir.util.threads import in_watched_thread

T = TypeVar("T")

log = logging.getLogger(__name__)


async def keep_current(proxy: Proxy, source: ConfigFile, asked: asyncio.Event) -> None:
    while True:
        if await _read_file(proxy, source.has_changed) or asked.is_set():
            asked.clear()
            await reload(proxy, source)
        with suppress(TimeoutError):
            await asyncio.wait_for(asked.wait(), POLL_SECONDS)


async def reload(proxy: Proxy, source: ConfigFile) -> None:
    services = proxy.services
    try:
        config = await _read_file(proxy, source.reload)
        if config != services.config:
            await proxy.use(config)
            services.metrics.count_reload("applied")
            log.info("the config was reloaded")
    except Exception as error:
        cause = error if isinstance(error, ConfigError) else type(error).__name__
        services.metrics.count_reload("rejected")
        services.health.fail(
            "config", f"The new config was rejected, and the old one runs: {cause}"
        )
    else:
        services.health.recover("config")


async def _read_file(proxy: Proxy, read: Callable[[], T]) -> T:
    problem = "Reading the config file is stuck, so changes to it are not seen."
    return await in_watched_thread(
        read, lambda: proxy.services.health.incident("config file", problem)
    )
