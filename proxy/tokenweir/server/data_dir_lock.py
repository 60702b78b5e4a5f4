"""Keeps a second `serve` out of a `data_dir`, where each would spend the whole of every budget."""

import fcntl
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO
from urllib.parse import urlsplit

from tokenweir.config.model import Config
from tokenweir.server.errors import StartError, unusable_data_dir
from tokenweir.util.private_files import private_file, setting_up, take_lock

# In a restart, the old process may still be on its way out.
_WAIT_SECONDS = 3


@contextmanager
def holding_data_dir(config: Config) -> Iterator[None]:
    """Workers inherit the lock. The system releases it when the last of them ends."""
    folder = config.data_dir
    with ExitStack() as stack:
        try:
            lock = stack.enter_context(private_file(folder / "serve.lock").open("r+"))
            with setting_up(folder, "start.lock"):
                is_held = _take(lock, _redis_address(config))
        except OSError as error:
            raise unusable_data_dir(folder, error) from None
        if not is_held:
            raise StartError(
                f"another tokenweir is serving from {folder}, and each would count budgets "
                "separately; wait until it has stopped, set another data_dir, or give both the "
                "same redis_url"
            )
        yield


def _take(lock: IO[str], redis: str) -> bool:
    """The file names the Redis through which its holders share their limits."""
    if redis and lock.read() == redis and take_lock(lock, 0, fcntl.LOCK_SH):
        return True
    if not take_lock(lock, _WAIT_SECONDS):
        return False
    lock.seek(0)
    lock.truncate()
    lock.write(redis)
    lock.flush()
    return not redis or take_lock(lock, 0, fcntl.LOCK_SH)


def _redis_address(config: Config) -> str:
    """Without the password, which is a secret and may change during a rolling restart."""
    if config.redis_url is None:
        return ""
    url = urlsplit(config.redis_url.get_secret_value())
    return f"{url.hostname}:{url.port or 6379}/{url.path.strip('/') or 0}"
