"""Opens the ledger from the command line, whether or not a proxy is running."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

from tokenweir.config.model import Config
from tokenweir.ledger import LedgerError
from tokenweir.ledger.database import Database
from tokenweir.ledger.spool import SPOOL_ERRORS, Spool
from tokenweir.reports.queries import Queries

_WAIT_SECONDS = 5


class NoLedgerError(LedgerError):
    """No proxy has run with this config."""


@contextmanager
def open_ledger(config: Config) -> Iterator[Queries]:
    has_run_here = any((config.data_dir / f"{n}.sqlite").exists() for n in ("spool", "ledger"))
    if not has_run_here and not config.ledger_url:
        raise NoLedgerError(
            f"there is no ledger in {config.data_dir}; give the proxy's own --config"
        )
    with closing(Database(config)) as database:
        if has_run_here:
            # Rows may still wait there, as after a crash.
            with suppress(*SPOOL_ERRORS), closing(Spool(config.data_dir)) as spool:
                database.drain(spool, _WAIT_SECONDS)
        with database.connect() as connection:
            yield Queries(connection, config)
