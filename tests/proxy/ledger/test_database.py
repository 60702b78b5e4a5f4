import sqlite3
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
from tokenweir.server.errors import StartError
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


def test_batches_of_every_size_share_a_few_statements(books):
    statements = set()
    books.add(entry())
    sa.event.listen(
        books.database._engine, "before_cursor_execute", lambda *call: statements.add(call[2])
    )
    for size in range(1, 101):
        books.database.write([books.batch(entry()) for _ in range(size)])
    assert sum("INTO requests" in statement for statement in statements) == 7
    assert len(statements) < 30
    assert books.report()["totals"]["requests"] == 1 + 5050


@pytest.mark.parametrize("encoding", ["SQL_ASCII", "LATIN1"])
async def test_a_database_that_cannot_hold_the_text_is_refused(start_proxy, postgres, encoding):
    with pytest.raises(StartError, match=f"{encoding}.*ENCODING 'UTF8'"):
        await start_proxy(ledger_url=postgres.new_database(encoding))


async def test_workers_do_not_retry_a_start_that_is_refused(start_replica, postgres, redis):
    settings = {"ledger_url": postgres.new_database("LATIN1"), "redis_url": redis.url}
    with pytest.raises(AssertionError, match="has the encoding LATIN1"):
        await start_replica(options=["--workers", 2], **settings)


def test_canned_answers_leave_room_for_the_models_that_are_served(books):
    books.add(*(entry(model=f"made-up-{n}", outcome="local") for n in range(300)), entry())
    assert "strong" in [row["model"] for row in books.report("model")["rows"]]


@pytest.mark.parametrize("pattern", ["ledger.sqlite", "ledger.sqlite*"])
async def test_a_deleted_ledger_alerts_and_keeps_the_later_rows(proxy, pattern):
    data_dir = proxy.services.config.data_dir
    await proxy.chat()
    await proxy.client.get("/api/report")
    for path in data_dir.glob(pattern):
        path.unlink()
    for _ in range(3):
        await proxy.chat()
    await proxy.client.get("/api/report")
    assert "ledger file" in proxy.services.health.problems
    with closing(sqlite3.connect(data_dir / "ledger.sqlite")) as file:
        assert file.execute("SELECT COUNT(*) FROM requests").fetchone() == (3,)
