import asyncio
import signal
from contextlib import closing

from tests.support.books import entry
from tests.support.processes import until
from tokenweir.config.loader import load_config
from tokenweir.http.headers import REQUEST_ID
from tokenweir.ledger.spool import Spool
from tokenweir.ledger.writer import MAX_ROWS_IN_MEMORY


async def send(replica, count):
    responses = await asyncio.gather(*(replica.chat() for _ in range(count)))
    assert {response.status for response in responses} == {200}
    return [response.headers[REQUEST_ID] for response in responses]


async def test_sigterm_loses_no_row(start_replica, ledger_settings):
    replica = await start_replica(**ledger_settings)
    sent = await send(replica, 300)
    await replica.stop()
    rows, totals = replica.ledger()
    assert (sorted(rows), totals["cost"]) == (sorted(sent), 300 * 2_500_000)


async def test_a_kill_under_load_keeps_what_was_spooled_and_corrupts_nothing(
    start_replica, ledger_settings, vendor
):
    replica = await start_replica(**ledger_settings)
    data_dir = load_config(replica.config_file).data_dir
    # While the test has the turn to ship, rows stay in the spool and can be counted there.
    with closing(Spool(data_dir)) as spool, spool.turn_to_ship(20) as is_ours:
        assert is_ours
        sent = await send(replica, 200)
        await until(lambda: sum(len(batch.rows) for batch in spool.oldest().values()) == 200)
    load = asyncio.gather(*(replica.chat() for _ in range(300)), return_exceptions=True)
    await until(lambda: len(vendor.received) >= 300)
    replica.process.send_signal(signal.SIGKILL)
    await asyncio.gather(load, replica.process.wait())
    sent += await send(await replica.start(), 10)
    await replica.stop()
    rows, totals = replica.ledger()
    assert set(sent) <= set(rows)
    assert len(rows) == len(set(rows)) == totals["requests"]


async def test_an_outage_loses_and_doubles_no_row_even_across_a_restart(start_replica, postgres):
    replica = await start_replica(ledger_url=postgres.new_database())
    sent = await send(replica, 100)
    postgres.stop()
    sent += await send(replica, 100)
    await until(lambda: "Rows wait in data_dir" in replica.log)
    await replica.stop()
    sent += await send(await replica.start(), 100)
    await asyncio.to_thread(postgres.start)
    await replica.stop()
    rows, totals = replica.ledger()
    assert (sorted(rows), totals["requests"]) == (sorted(sent), 300)


async def test_a_long_outage_holds_no_rows_in_memory(start_proxy, postgres):
    proxy = await start_proxy(ledger_url=postgres.new_database())
    ledger, problems = proxy.services.ledger, proxy.services.health.problems
    postgres.stop()
    for _ in range(30_000):
        ledger(entry(proxy.services.clock()))
    await until(lambda: "ledger" in problems and not ledger._entries and not ledger._pending.rows)
    assert (await proxy.chat()).status == 200
    assert (await proxy.client.get("/api/report")).status == 503
    await asyncio.to_thread(postgres.start)
    await until(lambda: "ledger" not in problems)
    report = await (await proxy.client.get("/api/report")).json()
    assert (report["totals"]["requests"], report["totals"]["lost_rows"]) == (30_001, 0)


async def test_a_stuck_spool_raises_an_alert(proxy):
    ledger, problems = proxy.services.ledger, proxy.services.health.problems
    ledger.check_progress()
    assert not problems

    def is_reported():
        ledger._flushed_at -= 3600
        ledger.check_progress()
        return "spool writes" in problems

    with ledger._flushing:
        await until(is_reported)


async def test_rows_lost_to_a_full_disk_stay_in_the_totals_and_are_marked(proxy):
    ledger, problems = proxy.services.ledger, proxy.services.health.problems

    def allow_pages(count):
        with ledger._flushing:
            ledger._spool._file.execute(f"PRAGMA max_page_count = {count}")

    allow_pages(1)
    for count in (MAX_ROWS_IN_MEMORY, 500):
        ledger._entries.extend([entry(proxy.services.clock()) for _ in range(count)])
        await until(lambda: "disk" in problems and not ledger._entries)
    allow_pages(10**6)
    await until(lambda: not problems)
    report = await (await proxy.client.get("/api/report")).json()
    assert report["totals"]["cost_usd"] == MAX_ROWS_IN_MEMORY + 500
    assert report["notes"] == [
        "The totals include 500 calls whose details were lost to a full disk."
    ]
