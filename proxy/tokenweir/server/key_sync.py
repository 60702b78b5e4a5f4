"""Copies the issued keys from the ledger's database into memory, where requests look them up."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress

import msgspec

from tokenweir.access.keys import Grant, KeyRing
from tokenweir.config.model import Config
from tokenweir.ledger import LedgerError
from tokenweir.ledger.writer import Ledger
from tokenweir.telemetry.health import Health
from tokenweir.util.private_files import setting_up, write_privately
from tokenweir.util.threads import in_own_thread, in_watched_thread

log = logging.getLogger(__name__)

POLL_SECONDS = 1.0
COPY_FILE = "issued_keys.json"
_TIMEOUT_SECONDS = 10
_PART = "issued keys"


class KeySync:
    def __init__(self, ledger: Ledger, keys: KeyRing, health: Health) -> None:
        self._ledger, self._keys, self._health = ledger, keys, health
        self._version: object = None

    async def run(self, config: Callable[[], Config]) -> None:
        """Waits for each read however long it takes, so a hung database blocks only one thread."""
        while True:
            await asyncio.sleep(POLL_SECONDS)
            if config().issues_keys:
                await self._refresh(config())
            else:
                self._health.recover(_PART)

    async def catch_up(self, config: Config) -> None:
        """For keys that are about to be accepted for the first time."""
        if not config.issues_keys:
            return
        with suppress(TimeoutError):
            await asyncio.wait_for(self._refresh(config), _TIMEOUT_SECONDS)
        if self._keys.issued is None and config.ledger_url:
            copy = await in_own_thread(lambda: _read_copy(config))
            if self._keys.issued is None:
                self._keys.issued = copy

    async def _refresh(self, config: Config) -> None:
        try:
            changed = await in_watched_thread(
                lambda: self._read(config), lambda: self._fail("the ledger does not answer")
            )
        except LedgerError as error:
            self._fail(str(error))
            return
        self._health.recover(_PART)
        if changed:
            self._version, self._keys.issued = changed

    def _read(self, config: Config) -> tuple[object, dict[str, Grant]] | None:
        from tokenweir.ledger.issued_keys import keys_version, read_keys  # slow to load

        with self._ledger.database().connect() as connection:
            # The version is read first, so a change between the two reads is seen next time.
            if (version := keys_version(connection)) == self._version:
                return None
            rows = read_keys(connection)
        grants = {row.hash: Grant(row.app, row.end_user, row.expires, row.revoked) for row in rows}
        if config.ledger_url:
            _write_copy(config, grants)
        return version, grants

    def _fail(self, cause: str) -> None:
        self._health.fail(_PART, f"New and revoked keys are not seen, because {cause}.")


def _write_copy(config: Config, grants: dict[str, Grant]) -> None:
    """For a replica that starts while the database is down."""
    path = config.data_dir / COPY_FILE
    try:
        with setting_up(config.data_dir, "issued_keys.lock"):
            path.unlink(missing_ok=True)  # on a full disk, an old copy would revive revoked keys
            write_privately(path, msgspec.json.encode(grants))
    except OSError as error:
        log.warning("%s was not written: %s", COPY_FILE, error)


def _read_copy(config: Config) -> dict[str, Grant] | None:
    with suppress(OSError, msgspec.DecodeError):
        copy = (config.data_dir / COPY_FILE).read_bytes()
        return msgspec.json.decode(copy, type=dict[str, Grant])
    return None
