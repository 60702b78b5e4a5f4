from pathlib import Path

import msgspec
import sqlalchemy as sa
from alembic import command, config

from tests.support.books import entry
from tokenweir import ledger
from tokenweir.ledger.batch import Batch
from tokenweir.ledger.columns import REQUEST_COLUMNS, TOTALS
from tokenweir_policies.core.costs import Usage

FIRST_COLUMNS = REQUEST_COLUMNS[: REQUEST_COLUMNS.index("units")]


def write_first_ledger(settings, batch):
    """As the release with revision 0001 did."""
    url = f"sqlite:///{settings.data_dir}/ledger.sqlite"
    if settings.ledger_url:
        url = settings.ledger_url.get_secret_value().replace("postgresql", "postgresql+psycopg")
    settings.data_dir.mkdir(exist_ok=True)
    engine = sa.create_engine(url)
    with engine.begin() as connection:
        alembic = config.Config(attributes={"connection": connection})
        alembic.set_main_option("script_location", str(Path(ledger.__file__).parent / "migrations"))
        command.upgrade(alembic, "0001")

        def insert(name, columns, rows):
            table = sa.table(name, *map(sa.column, columns))
            connection.execute(table.insert(), [dict(zip(columns, r, strict=False)) for r in rows])

        insert("requests", FIRST_COLUMNS, batch.rows)
        del batch.totals["daily_groups"]
        for name, totals in batch.totals.items():
            rows = [(*key, *values) for key, values in totals.items()]
            insert(name, TOTALS[name].keys + TOTALS[name].measures, rows)
    engine.dispose()


def test_the_first_ledger_migrates_with_the_same_totals(books):
    old = entry(usd=1, direct_usd=3, session="s"), entry(usd=2, app="desk", session="s")
    write_first_ledger(books.config, books.batch(*old))
    for by in ("app", "session"):
        totals = books.report(by)["totals"]
        assert (totals["requests"], totals["cost_usd"], totals["baseline_usd"]) == (2, 3, 5)

    new = entry(units={"web_searches": 2})
    books.add(new)
    people = [(row["user"], row["cost_usd"]) for row in books.report("user")["rows"]]
    assert people == [("", 1), ("(before totals by user were kept)", 3)]
    for by, word in (("upstream", "upstream"), ("tag:customer", "tag")):
        rows = [(row[by], row["cost_usd"]) for row in books.report(by)["rows"]]
        assert rows == [("", 1), (f"(before totals by {word} were kept)", 3)]
    with books.queries() as queries:
        units = [queries.request(each.request_id)[0]["units"] for each in (old[0], new)]
    assert units == [None, '{"web_searches":2}']


def test_spooled_totals_by_user_with_fewer_measures_ship_beside_new_ones(books):
    call = entry(end_user="ann", usage=Usage(100, 0, 30, 20, 5))
    old = books.batch(call)
    groups = old.totals["daily_groups"].items()
    old.totals["daily_groups"] = {key: sums[:9] for key, sums in groups if key[0] == "user"}
    spooled = msgspec.msgpack.decode(msgspec.msgpack.encode(old), type=Batch)
    books.database.write([spooled, books.batch(call)])
    rows = [(r["user"], r["cost_usd"], r["written_tokens"]) for r in books.report("user")["rows"]]
    assert rows == [("ann", 2, 30), ("(before totals by user were kept)", 0, 30)]


def test_a_spooled_batch_with_shorter_rows_ships_beside_a_new_one(books):
    old = books.batch(entry(session="s"))
    old.rows = [row[: len(FIRST_COLUMNS)] for row in old.rows]
    spooled = msgspec.msgpack.decode(msgspec.msgpack.encode(old), type=Batch)
    books.database.write([spooled, books.batch(entry(session="s"))])
    assert books.report("session")["totals"]["cost_usd"] == 2
