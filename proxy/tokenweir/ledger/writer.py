"""Takes entries to the ledger, off the request path: memory, then the spool, then the database."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import closing, suppress
from typing import TYPE_CHECKING

from tokenweir.config.model import Config
from tokenweir.ledger import LEDGER_FILE, LedgerError
from tokenweir.ledger.batch import Batch, BatchBuilder
from tokenweir.ledger.spool import SET_ASIDE_FOLDER, SPOOL_ERRORS, SPOOL_FILE, Spool
from tokenweir.telemetry.entry import Entry
from tokenweir.telemetry.health import Health
from tokenweir.telemetry.supervision import supervised_thread
from tokenweir.util.sqlite_files import set_aside_if_damaged

if TYPE_CHECKING:
    from tokenweir.ledger.database import Database

log = logging.getLogger(__name__)

SPOOL_SECONDS, SHIP_SECONDS = 0.1, 0.5
MAX_ROWS_IN_MEMORY = 20_000
_MAX_QUEUED_ENTRIES = 200_000
_PRUNE_SECONDS, _STUCK_SECONDS = 3600, 60
_CLOSING_SECONDS, _LAST_FLUSH_SECONDS = 5, 30


class Ledger:
    def __init__(self, config: Config, health: Health, clock: Callable[[], float]) -> None:
        self.batch_builder = BatchBuilder(config)
        self._health, self._clock = health, clock
        self._entries = deque[Entry](maxlen=_MAX_QUEUED_ENTRIES)
        if problem := set_aside_if_damaged(config.data_dir / SPOOL_FILE):
            health.incident("spool", f"{problem} Any rows that waited in it are not in the ledger.")
        self._pending, self._spool = Batch(), Spool(config.data_dir)
        with suppress(*SPOOL_ERRORS):  # they stay where they are, and their alert says so
            self._spool.retry_set_aside()
        self._flushed_at = time.monotonic()
        self._database: Database | None = None
        self._opening, self._flushing = threading.Lock(), threading.Lock()
        self._stopping, self._stopped = threading.Event(), threading.Event()
        self._spooler = supervised_thread("spool", self._keep_spooling, health)
        self._shipper = supervised_thread("ledger", self._keep_shipping, health)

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
        self._flush(_CLOSING_SECONDS)
        self._ship(_CLOSING_SECONDS)
        return self.database()

    def check_progress(self) -> None:
        """A thread that waits for a hung disk cannot report that itself."""
        if time.monotonic() - self._flushed_at > _STUCK_SECONDS:
            self._health.incident("spool writes", "Writing to the ledger's spool is stuck.")

    def close(self) -> None:
        """What the database cannot take now stays in the spool, for the next start."""
        self._stopping.set()
        self._spooler.join(_LAST_FLUSH_SECONDS)
        self._stopped.set()
        self._shipper.join(_CLOSING_SECONDS)
        is_stuck = self._spooler.is_alive()
        if is_stuck or self._pending.totals:
            log.error("the last ledger entries are lost: they could not be written to data_dir")
        if not is_stuck:
            self._spool.close()

    def _keep_spooling(self) -> None:
        while not self._stopping.wait(SPOOL_SECONDS):
            self._flush(0)
            self._flushed_at = time.monotonic()
        self._flush(_CLOSING_SECONDS)

    def _flush(self, wait_seconds: float) -> None:
        with self._flushing:
            entries = [self._entries.popleft() for _ in range(len(self._entries))]
            try:
                self._append(entries)
            except Exception:
                for entry in entries:  # so that one bad entry loses no other
                    try:
                        self._append([entry])
                    except Exception as error:
                        self._health.crashed("spool", error)
            try:
                if self._spool.restore_if_deleted(wait_seconds):
                    log.warning("%s was deleted; its rows have moved to a new one", SPOOL_FILE)
            except SPOOL_ERRORS as error:
                self._health.incident("spool", f"{SPOOL_FILE} cannot be made again: {error}.")

    def _append(self, entries: list[Entry]) -> None:
        """If this raises, nothing has changed."""
        # While the disk is full, rows over the limit are dropped, but totals are still kept.
        has_room, batch = len(self._pending.rows) < MAX_ROWS_IN_MEMORY, Batch()
        self.batch_builder.enter(batch, entries, with_rows=has_room)
        batch.absorb(self._pending)
        if not batch.totals:
            return
        try:
            self._spool.append(batch)
        except SPOOL_ERRORS as error:
            self._pending = batch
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
            if self.database().reopen_if_replaced():
                problem = f"{LEDGER_FILE} was deleted or replaced. New rows go to the new file."
                self._health.incident("ledger file", problem)
            with closing(Spool(self.batch_builder.config.data_dir)) as spool:
                self.database().drain(spool, wait_seconds)
                self._report_set_aside(len(spool.set_aside_files()))
        except (LedgerError, *SPOOL_ERRORS) as error:
            self._health.fail("ledger", f"Rows wait in data_dir, because {error}.")
            return False
        self._health.recover("ledger")
        return True

    def _report_set_aside(self, count: int) -> None:
        if count:
            problem = f"The ledger lacks {count} unusable batches, in data_dir/{SET_ASIDE_FOLDER}."
            self._health.fail("set-aside batches", problem)
        else:
            self._health.recover("set-aside batches")

    def _prune(self) -> bool:
        try:
            return self.database().prune(
                self._clock(), self.batch_builder.config.ledger_detail_days
            )
        except LedgerError as error:
            log.warning("old rows were not deleted: %s", error)
            return False
