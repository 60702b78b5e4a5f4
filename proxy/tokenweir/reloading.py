"""Gives a running proxy its config file again, when the file changes or on SIGHUP."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from tokenweir.config.loader import ConfigError
from tokenweir.config.model import Config
from tokenweir.server import Proxy
from tokenweir.threads import in_own_thread

log = logging.getLogger(__name__)

POLL_SECONDS = 0.25
_NEED_A_RESTART = ("data_dir", "redis_url", "ledger_url", "state_mb", "state_idle_hours")


async def keep_current(
    proxy: Proxy, path: Path | None, load: Callable[[], Config], asked: asyncio.Event
) -> None:
    """Compares contents, which works through symbolic links, mounts and network disks alike."""
    last = loaded = None
    while True:
        content = await asyncio.to_thread(_content, path)
        # A file that is still being written may be valid and lack half of its limits.
        if asked.is_set() or content == last != loaded:
            asked.clear()
            loaded = content
            await reload(proxy, load)
        last = content
        with suppress(TimeoutError):
            await asyncio.wait_for(asked.wait(), POLL_SECONDS)


async def reload(proxy: Proxy, load: Callable[[], Config]) -> None:
    services = proxy.services
    try:
        config = await in_own_thread(load)
        for name in _NEED_A_RESTART:
            if getattr(config, name) != getattr(services.config, name):
                raise ConfigError(f"{name} can change only with a restart")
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


def _content(path: Path | None) -> bytes | None:
    with suppress(OSError):
        return path.read_bytes() if path else None
    return None
