"""The config of a running proxy, and the file that it comes from."""

from contextlib import suppress
from pathlib import Path

from tokenweir.config.loader import ConfigError, load_config
from tokenweir.config.model import Config

POLL_SECONDS = 0.25
_NEED_A_RESTART = ("data_dir", "redis_url", "ledger_url", "state_mb", "state_idle_hours")


class ConfigFile:
    def __init__(self, path: Path | None, upstream: str | None, cheap_model: str | None) -> None:
        self._path, self._overrides = path, {"upstream": upstream, "cheap_model": cheap_model}
        self._seen = self._loaded = self._content()
        self.current = load_config(path, **self._overrides)
        """The last valid config."""

    def has_changed(self) -> bool:
        """Compares contents, which works through symbolic links, mounts and network disks alike.

        A file that is still being written may be valid and lack half of its limits, so a change
        counts only when it is seen twice.
        """
        before, self._seen = self._seen, self._content()
        return before == self._seen != self._loaded

    def reload(self) -> Config:
        self._loaded = self._content()
        config = load_config(self._path, **self._overrides)
        for name in _NEED_A_RESTART:
            if getattr(config, name) != getattr(self.current, name):
                raise ConfigError(f"{name} can change only with a restart")
        self.current = config
        return config

    def _content(self) -> bytes | None:
        with suppress(OSError):
            return self._path.read_bytes() if self._path else None
        return None
