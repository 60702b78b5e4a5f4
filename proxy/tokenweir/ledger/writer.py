"""Takes entries to the ledger, off the request path: memory, then the spool, then the database."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import closing
from typing import TYPE_CHECKING

from tokenweir.config.model import Config
from tokenweir.ledger import LedgerError
from tokenweir.ledger.batch import Batch, BatchBuilder
from tokenweir.ledger.spool import SPOOL_ERRORS, Spool
from tokenweir.telemetry.entry import Entry
from tokenweir.telemetry.health import Health

if TYPE_CHECKING:
    from tokenweir.ledger.database import Database

log = logging.getLogger(__name__)

SPOOL_SECONDS, SHIP_SECONDS = 0.1, 0.5
MAX_ROWS_IN_MEMORY = 20_000
_MAX_QUEUED_ENTRIES = 200_000
_PRUNE_SECONDS = 3600
_CLOSING_SECONDS = 5


class Ledger:
    def __init__(self, config: Config, health: Health, clock: Callable[[], float]) -> None:
        self.batch_builder = BatchBuilder(config)
        self._health, self._clock = health, clock
        self._entries = deque[Entry](maxlen=_MAX_QUEUED_ENTRIES)
        self._pending, self._spool = Batch(), Spool(config.data_dir)
        self._database: Database | None = None
        self._opening, self._flushing = threading.Lock(), threading.Lock()
        self._stopping, self._stopped = threading.Event(), threading.Event()
        self._spooler = threading.Thread(target=self._keep_spooling, name="spool", daemon=True)
        self._shipper = threading.Thread(target=self._keep_shipping, name="ledger", daemon=True)
        self._spooler.start()
        self._shipper.start()

    def __call__(self, entry: Entry) -> None:
        self._entries.append(entry)

    def database(self) -> "Database":
        """Opened on first use, since SQLAlchemy is slow to load. Call it in a thread."""
        with self._opening:
            if self._database is None:
                from tokenweir.ledger.database import Database

                self._database = Database(self.batch_builder.config)
            return self._database

    def sync(self) -> "Database":
        """The database, once it holds what has been booked so far. Call it in a thread."""
        self._flush()
        self._ship(_CLOSING_SECONDS)
        return self.database()

    def close(self) -> None:
        """What the database cannot take now stays in the spool, for the next start."""
        self._stopping.set()
        self._spooler.join()
        self._stopped.set()
        self._shipper.join(_CLOSING_SECONDS)
        if self._pending.totals:
            log.error("the last ledger entries are lost: they could not be written to data_dir")
        self._spool.close()

    def _keep_spooling(self) -> None:
        while not self._stopping.wait(SPOOL_SECONDS):
            self._flush()
        self._flush()

    def _flush(self) -> None:
        with self._flushing:
            entries = [self._entries.popleft() for _ in range(len(self._entries))]
            # While the disk is full, rows over the limit are dropped, but totals are still kept.
            has_room = len(self._pending.rows) < MAX_ROWS_IN_MEMORY
            self.batch_builder.enter(self._pending, entries, with_rows=has_room)
            if not self._pending.totals:
                return
            try:
                self._spool.append(self._pending)
            except SPOOL_ERRORS as error:
                self._health.fail("disk", f"The ledger's spool cannot be written: {error}.")
            else:
                self._pending = Batch()
                self._health.recover("disk")

    def _keep_shipping(self) -> None:
        prune_at = 0.0
        while not self._stopped.wait(SHIP_SECONDS):
            if self._ship(0) and time.monotonic() > prune_at:
                prune_at = time.monotonic() + (0 if self._prune() else _PRUNE_SECONDS)
        self._ship(_CLOSING_SECONDS)
        if self._database:
            self._database.close()

    def _ship(self, wait_seconds: float) -> bool:
        try:
            with closing(Spool(self.batch_builder.config.data_dir)) as spool:
                self.database().drain(spool, wait_seconds)
        except (LedgerError, *SPOOL_ERRORS) as error:
            self._health.fail("ledger", f"Rows wait in data_dir, because {error}.")
            return False
        self._health.recover("ledger")
        return True

    def _prune(self) -> bool:
        try:
            return self.database().prune(
                self._clock(), self.batch_builder.config.ledger_detail_days
            )
        except LedgerError as error:
            log.warning("old rows were not deleted: %s", error)
            return False
