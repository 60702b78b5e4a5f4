"""Opens the ledger for the commands that need its rows, and not only its totals."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from tokenweir.config.model import Config
from tokenweir.ledger.database import Database
from tokenweir.reports.reading import open_ledger


@contextmanager
def open_database(config: Config) -> Iterator[Database]:
    with open_ledger(config):
        pass  # it checks that there is a ledger, and moves in what waits in the spool
    with closing(Database(config)) as database:
        yield database
