"""The ledger's database, SQLite or PostgreSQL, and every write to it."""

import functools
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

import sqlalchemy as sa

from tokenweir.config.model import Config
from tokenweir.ledger import LEDGER_FILE, BadBatchError, EncodingError, LedgerError, tables
from tokenweir.ledger.batch import Batch, Row
from tokenweir.ledger.columns import REQUEST_COLUMNS, TOTALS
from tokenweir.ledger.days import slot_of
from tokenweir.ledger.spool import Spool
from tokenweir.util.private_files import setting_up
from tokenweir.util.sqlite_files import database_file, inode_of

T = TypeVar("T")

# A connection keeps every distinct statement prepared, so statements come in only these sizes.
_STATEMENT_SIZES = 64, 32, 16, 8, 4, 2, 1
_RECENT_SECONDS = 9 * 86_400
_PRUNED_AT_ONCE_SECONDS = 3600
_UPGRADING = threading.Lock()  # Alembic keeps its state in module variables
_MIGRATION_LOCK = 0x746F6B656E
# A silent network must not hold a connection forever.
_POSTGRES_TIMEOUTS = {"connect_timeout": 5, "keepalives_idle": 10, "tcp_user_timeout": 30_000}
# What a batch's own content can cause, as opposed to an outage.
_CONTENT_ERRORS = (
    *(sa.exc.DataError, sa.exc.IntegrityError),
    *(ArithmeticError, LookupError, TypeError, ValueError),
)


class Database:
    def __init__(self, config: Config) -> None:
        self._folder = None if config.ledger_url else config.data_dir
        self._is_migrated = False
        self._inode: int | None = None
        self._written_ids: list[str] = []
        if config.ledger_url is None:
            self._engine = _sqlite_engine(config.data_dir / LEDGER_FILE)
            return
        try:
            url = sa.make_url(config.ledger_url.get_secret_value())
        except (sa.exc.ArgumentError, ValueError):
            raise LedgerError(
                "ledger_url is not like postgresql://user:password@host/name"
            ) from None
        self._engine = sa.create_engine(
            url.set(drivername="postgresql+psycopg"),
            connect_args=_POSTGRES_TIMEOUTS | {"client_encoding": "utf8"},
            pool_pre_ping=True,
        )

    @contextmanager
    def connect(self) -> Iterator[sa.Connection]:
        """One transaction, on a schema that is up to date."""
        with _as_ledger_error():
            if not self._is_migrated:
                self.check_encoding()
                self._migrate()
            with self._engine.begin() as connection:
                yield connection

    def check_encoding(self) -> None:
        if self._folder:
            return
        with _as_ledger_error(), self._engine.connect() as connection:
            encoding = connection.scalar(sa.text("SHOW server_encoding"))
        if encoding != "UTF8":
            raise EncodingError(
                f"the database of ledger_url has the encoding {encoding}, which cannot hold every "
                "name; use one made with CREATE DATABASE name ENCODING 'UTF8' TEMPLATE template0"
            )

    def reopen_if_replaced(self) -> bool:
        """Open connections would go on writing to a file that was deleted."""
        if not (self._folder and self._is_migrated):
            return False
        if inode_of(self._folder / LEDGER_FILE) == self._inode:
            return False
        self._is_migrated = False
        self._engine.dispose()
        return True

    def drain(self, spool: Spool, wait_seconds: float = 0) -> None:
        """Moves what the spool holds into the ledger, exactly once."""
        with spool.turn_to_ship(wait_seconds) as is_ours:
            is_behind = is_ours
            while is_behind and (batches := spool.oldest()):
                self._ship(spool, batches)
                is_behind = spool.has_backlog

    def _ship(self, spool: Spool, batches: dict[int, Batch]) -> None:
        try:
            self.write(list(batches.values()))
        except BadBatchError:
            for position, batch in batches.items():
                if len(batches) == 1:
                    spool.set_aside(position)
                else:
                    self._ship(spool, {position: batch})
        else:
            spool.remove(list(batches))
            self._written_ids = [batch.id for batch in batches.values()]

    def write(self, batches: Sequence[Batch]) -> None:
        """Skips any batch that was written before a crash but is still in the spool."""
        with self.connect() as connection:
            try:
                self._write(connection, batches)
            except _CONTENT_ERRORS as error:
                raise BadBatchError(f"a batch was refused ({type(error).__name__})") from None

    def _write(self, connection: sa.Connection, batches: Sequence[Batch]) -> None:
        mark, whole = tables.shipped.c.batch, Batch()
        for ids in _in_statement_sizes(self._written_ids):
            connection.execute(sa.delete(tables.shipped).where(mark.in_(ids)))
        fresh = {batch.id: batch for batch in batches}
        for ids in _in_statement_sizes(list(fresh)):
            for known in connection.scalars(sa.select(mark).where(mark.in_(ids))):
                del fresh[known]
        for batch in fresh.values():
            whole.absorb(batch)
        whole.add_months()
        _insert(connection, "shipped", ("batch",), [(batch_id,) for batch_id in fresh])
        _insert(connection, "requests", tuple(REQUEST_COLUMNS), whole.rows)
        # One order for every replica, so that they cannot deadlock.
        for name, totals in sorted(whole.totals.items()):
            rows = [(*key, *values) for key, values in sorted(totals.items())]
            _insert(connection, name, TOTALS[name].keys + TOTALS[name].measures, rows)

    def prune(self, now: float, detail_days: float) -> bool:
        """Deletes some of what has expired. True if there is more."""
        time, expiry = tables.requests.c.time, now - detail_days * 86_400
        with self.connect() as connection:
            recent = tables.recent
            connection.execute(
                sa.delete(recent).where(recent.c.slot < slot_of(now - _RECENT_SECONDS))
            )
            oldest = connection.scalar(sa.select(sa.func.min(time))) or now
            until = min(expiry, oldest + _PRUNED_AT_ONCE_SECONDS)
            connection.execute(sa.delete(tables.requests).where(time < until))
        return bool(until < expiry)

    def close(self) -> None:
        self._engine.dispose()

    def _migrate(self) -> None:
        folder = self._folder
        # A lock of its own, so that a long migration keeps no worker from opening its files.
        turn = setting_up(folder, "migration.lock") if folder else nullcontext()
        with turn, self._engine.begin() as connection:
            if folder:
                # The driver would otherwise commit each table by itself.
                connection.exec_driver_sql("BEGIN")
            else:
                connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
            revision = ""
            if sa.inspect(connection).has_table("alembic_version"):
                revision = (
                    connection.scalar(sa.text("SELECT version_num FROM alembic_version")) or ""
                )
            if revision > tables.REVISION:
                raise LedgerError("the ledger was written by a newer tokenweir; upgrade this one")
            if revision != tables.REVISION:
                _upgrade(connection)
        self._inode = inode_of(folder / LEDGER_FILE) if folder else None
        self._is_migrated = True


@contextmanager
def _as_ledger_error() -> Iterator[None]:
    try:
        yield
    except (sa.exc.SQLAlchemyError, OSError) as error:
        # SQLAlchemy's message would quote the statement's values.
        cause = str(getattr(error, "orig", error)).strip().partition("\n")[0]
        raise LedgerError(f"the ledger cannot be used: {cause}") from None


def _upgrade(connection: sa.Connection) -> None:
    from alembic import command, config  # slow to load, and seldom needed

    settings = config.Config(attributes={"connection": connection})
    folder = str(Path(__file__).with_name("migrations"))
    settings.set_main_option("script_location", folder.replace("%", "%%"))
    with _UPGRADING:
        command.upgrade(settings, "head")


def _sqlite_engine(path: Path) -> sa.Engine:
    engine = sa.create_engine(
        sa.URL.create("sqlite", database=str(path)), connect_args={"timeout": 10}
    )

    @sa.event.listens_for(engine, "do_connect")
    def create_privately(*_: Any) -> None:
        with setting_up(path.parent):
            database_file(path)

    @sa.event.listens_for(engine, "connect")
    def configure(connection: Any, _: Any) -> None:
        connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")

    return engine


def _insert(
    connection: sa.Connection, table: str, columns: tuple[str, ...], rows: list[Row]
) -> None:
    """Many rows per statement: a call per row would compete with the event loop for the GIL."""
    mark = "?" if connection.dialect.paramstyle == "qmark" else "%s"
    if set(map(len, rows)) - {len(columns)}:
        raise ValueError(f"a row does not fit the table {table}")
    for some in _in_statement_sizes(rows):
        statement = _insert_statement(table, columns, mark, len(some))
        connection.exec_driver_sql(statement, tuple(chain.from_iterable(some)))


def _in_statement_sizes(items: list[T]) -> Iterator[list[T]]:
    start = 0
    for size in _STATEMENT_SIZES:
        while len(items) - start >= size:
            yield items[start : start + size]
            start += size


@functools.cache
def _insert_statement(table: str, columns: tuple[str, ...], mark: str, count: int) -> str:
    values = ", ".join([f"({', '.join([mark] * len(columns))})"] * count)
    statement = f"INSERT INTO {table} ({', '.join(columns)}) VALUES {values}"
    if (totals := TOTALS.get(table)) is None:
        return statement
    larger = "{0} = CASE WHEN excluded.{0} > {1}.{0} THEN excluded.{0} ELSE {1}.{0} END"
    updates = [
        (larger if name.startswith("max_") else "{0} = {1}.{0} + excluded.{0}").format(name, table)
        for name in totals.measures
    ]
    return f"{statement} ON CONFLICT ({', '.join(totals.keys)}) DO UPDATE SET {', '.join(updates)}"
