from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from tests.support.books import NOON, entry
from tokenweir.ledger import LedgerError, tables
from tokenweir.ledger.database import Database
from tokenweir.ledger.spool import Spool
from tokenweir_policies.core.costs import Usage


def test_the_migrations_build_the_tables_that_the_code_expects(books):
    with books.database.connect() as connection:
        context = MigrationContext.configure(connection)
        assert compare_metadata(context, tables.metadata) == []
        assert context.get_current_revision() == tables.REVISION


def test_replicas_may_start_and_write_together(books):
    def write(_):
        with closing(Database(books.config)) as database:
            database.write([books.batch(entry(), entry(app="other"))])

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(write, range(8)))
    assert books.report()["totals"]["requests"] == 16


def test_a_ledger_from_a_newer_release_is_left_alone(books):
    with books.database.connect() as connection:
        connection.execute(sa.text("UPDATE alembic_version SET version_num = '9999'"))
    with closing(Database(books.config)) as older, pytest.raises(LedgerError, match="newer"):
        older.write([books.batch(entry())])


def test_a_row_keeps_every_field(books):
    names = {"team": "客服", "scene": "s", "end_user": "u'; --", "session": "x", "trace_id": "t"}
    made = entry(usage=Usage(9, 4, 3, 2, 1), served_model="cheap", tools=("find",), **names)
    books.add(made)
    with books.queries() as queries:
        [row] = queries.request(made.request_id)
    assert row.items() >= (names | {"requested_model": "strong", "model": "cheap"}).items()
    assert (row["written_tokens"], row["cost"], row["details"]) == (3, 10**9, '{"tools":["find"]}')


def test_a_crash_between_writing_and_forgetting_a_batch_doubles_nothing(books):
    batch = books.batch(entry())
    with closing(Spool(books.config.data_dir)) as spool:
        spool.append(batch)
        books.database.write([batch])
        books.database.drain(spool)
        assert spool.oldest() == {}
    assert books.report()["totals"]["requests"] == 1


def test_totals_outlive_their_rows(books):
    old, new = entry(NOON - 70 * 86_400), entry()
    books.add(old, new)
    while books.database.prune(NOON, 62):
        pass
    with books.queries() as queries:
        assert [len(queries.request(each.request_id)) for each in (old, new)] == [0, 1]
    assert books.report()["totals"]["cost_usd"] == 2


def test_callers_cannot_grow_the_totals(books):
    books.add(*(entry(scene=f"scene-{n}") for n in range(1000)))
    report = books.report("scene")
    assert (len(report["rows"]), report["totals"]["requests"]) == (201, 1000)
