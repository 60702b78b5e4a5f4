import sqlite3
from contextlib import closing

import msgspec
import pytest

from tests.support.books import entry
from tests.support.processes import until
from tokenweir.ledger.batch import Batch
from tokenweir.ledger.spool import SET_ASIDE_FOLDER, Spool
from tokenweir_policies.core.costs import Usage


def insert(data_dir, packed):
    with closing(sqlite3.connect(data_dir / "spool.sqlite")) as file, file:
        file.execute("INSERT INTO batches (batch) VALUES (?)", [packed])


async def requests_in(proxy):
    return (await (await proxy.client.get("/api/report")).json())["totals"]["requests"]


@pytest.mark.parametrize(
    "packed",
    [
        b"\xc1 not a batch",
        None,
        msgspec.msgpack.encode(Batch(rows=[(1, 2)])),
        msgspec.msgpack.encode(Batch(totals={"unknown": {("key",): [1]}})),
    ],
    ids=["undecodable", "null", "short row", "unknown table"],
)
def test_a_bad_batch_is_set_aside_and_holds_up_no_other(books, packed):
    with closing(Spool(books.config.data_dir)) as spool:
        spool.append(books.batch(entry()))
        insert(books.config.data_dir, packed)
        spool.append(books.batch(entry()))
        books.database.drain(spool)
        assert [path.read_bytes() for path in spool.set_aside_files()] == [packed or b""]
        assert spool.oldest() == {}
    assert books.report()["totals"]["requests"] == 2


async def test_a_batch_that_is_set_aside_alerts_until_it_is_removed(proxy):
    data_dir, problems = proxy.services.config.data_dir, proxy.services.health.problems
    insert(data_dir, b"\xc1")
    await proxy.chat()
    await until(lambda: "set-aside batches" in problems)
    assert await requests_in(proxy) == 1
    next((data_dir / SET_ASIDE_FOLDER).iterdir()).unlink()
    await until(lambda: not problems)


def test_what_was_set_aside_is_tried_again(books):
    with closing(Spool(books.config.data_dir)) as spool:
        spool.append(books.batch(entry()))
        spool.set_aside(*spool.oldest())
        spool.retry_set_aside()
        books.database.drain(spool)
        assert (spool.set_aside_files(), books.report()["totals"]["requests"]) == ([], 1)


async def test_an_entry_that_cannot_be_spooled_loses_no_other(proxy):
    now = proxy.services.clock()
    proxy.services.ledger._entries.extend([entry(now), entry(now, usage=Usage(2**70)), entry(now)])
    assert await requests_in(proxy) == 2
    assert "spool job" in proxy.services.health.problems


@pytest.mark.parametrize("pattern", ["spool.sqlite", "spool.sqlite*", "spool.sqlite-*"])
async def test_a_deleted_spool_loses_nothing(start_replica, pattern):
    replica = await start_replica()
    data_dir = replica.folder / ".tokenweir"
    await replica.chat()
    for path in data_dir.glob(pattern):
        path.unlink(missing_ok=True)
    for _ in range(10):
        await replica.chat()
    await replica.stop()
    assert len(replica.ledger()[0]) == 11


def test_workers_move_the_batches_of_a_deleted_spool_once(books):
    data_dir = books.config.data_dir
    with closing(Spool(data_dir)) as one, closing(Spool(data_dir)) as other:
        one.append(books.batch(entry()))
        (data_dir / "spool.sqlite").unlink()
        assert one.restore_if_deleted(0)
        other.append(books.batch(entry()))
        assert other.restore_if_deleted(0)
        assert len(one.oldest()) == 2
