"""The real process: reloads, workers, draining and a full disk."""

import asyncio
import json
import os
import resource
import signal
from collections import Counter
from contextlib import asynccontextmanager
from pathlib import Path

import aiohttp
import pytest

from tests.support.messages import user
from tests.support.processes import until
from tests.support.vendor import DONE, Vendor, bill_the_cap, event, open_stream
from tokenweir.util.private_files import setting_up


async def eventually(condition):
    async with asyncio.timeout(30):
        while not await condition():  # noqa: ASYNC110
            await asyncio.sleep(0.01)


@asynccontextmanager
async def under_load(call, callers=8):
    """No call may fail."""
    statuses, is_over = Counter(), False

    async def keep_calling():
        while not is_over:
            statuses[(await call()).status] += 1

    load = asyncio.gather(*(keep_calling() for _ in range(callers)))
    try:
        yield
    finally:
        is_over = True
        await load
    assert set(statuses) == {200}


async def refuses_connections(replica):
    try:
        _, writer = await asyncio.open_connection("127.0.0.1", replica.port)
    except ConnectionError:
        return True
    writer.close()
    return False


def capped(replica, tokens):
    return json.dumps(replica.settings | {"policies": {"output_cap": {"max_tokens": tokens}}})


async def test_a_hundred_reloads_under_load_fail_no_request(start_replica, vendor):
    replica = await start_replica()
    async with under_load(replica.chat, callers=4):
        for number in range(1, 101):
            text = "upstreams: [" if number % 5 == 1 else capped(replica, 100 + number)
            (draft := replica.folder / "draft").write_text(text)
            draft.replace(replica.config_file)
            replica.process.send_signal(signal.SIGHUP)

            async def is_counted(number=number):
                return await replica.metric("config_reloads_total") >= number

            await eventually(is_counted)
    await replica.chat()
    assert vendor.last.body["max_tokens"] == 200
    assert await replica.metric('config_reloads_total{result="rejected"}') == 20


async def test_a_config_map_swap_is_seen_and_a_bad_file_changes_nothing(start_replica, vendor):
    replica = await start_replica()
    folder = replica.folder

    def swap(version, text):
        (folder / version).mkdir()
        (folder / version / "config.yaml").write_text(text)
        (folder / "..new").symlink_to(version)
        (folder / "..new").replace(folder / "..data")

    swap("v1", capped(replica, 111))
    replica.config_file.unlink()
    replica.config_file.symlink_to("..data/config.yaml")
    await until(lambda: "reloaded" in replica.log)
    swap("v2", json.dumps(replica.settings | {"data_dir": "elsewhere"}))
    await until(lambda: "data_dir can change only with a restart" in replica.log)
    await replica.chat()
    assert vendor.last.body["max_tokens"] == 111
    assert await replica.metric('failing{part="config"}') == 1
    swap(
        "v3", json.dumps(replica.settings | {"apps": {"default": {"budget": {"daily_usd": 0.002}}}})
    )
    await until(lambda: "config has recovered" in replica.log)
    assert (await replica.chat()).status == 402


async def test_a_rolling_restart_breaks_no_stream(start_replica, vendor):
    finish = asyncio.Event()

    async def answer(request, body):
        response = await open_stream(request)
        await response.write(event("Well"))
        if body.get("long"):
            await finish.wait()
        await response.write(event(finish="stop") + DONE)
        return response

    vendor.answer = answer
    pair = await asyncio.gather(*(start_replica(drain_notice_seconds=2) for _ in range(2)))
    ready = list(pair)

    async def stream(replica=None, **fields):
        response = await (replica or ready[0]).chat(stream=True, **fields)
        assert (await response.text()).endswith(DONE.decode())
        return response

    async with under_load(stream):
        for replica in pair:
            finish.clear()
            streams = asyncio.gather(*(stream(replica, long=replica.port) for _ in range(20)))
            await until(
                lambda r=replica: sum(x.body.get("long") == r.port for x in vendor.received) == 20
            )
            replica.process.terminate()

            async def is_draining(replica=replica):
                return "draining" in await replica.get("/readyz")

            await eventually(is_draining)
            ready.remove(replica)
            await eventually(lambda replica=replica: refuses_connections(replica))
            if replica is pair[-1]:
                # It waits for its streams past the two seconds after which aiohttp would end them.
                with pytest.raises(TimeoutError):
                    await asyncio.wait_for(replica.process.wait(), 3)
            finish.set()
            await streams
            assert await replica.process.wait() == 0
            ready.append(await replica.start())


@pytest.mark.skipif(not Path("/proc/self/io").exists(), reason="needs Linux")
async def test_workers_share_metrics_and_a_dead_one_is_replaced(start_replica, redis, vendor):
    replica = await start_replica(options=["--workers", 2], redis_url=redis.url)
    pid = replica.process.pid

    def workers():
        return set(map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split()))

    def bytes_read():
        return int(Path(f"/proc/{pid}/io").read_text().split()[1])

    async def has_counted(count):
        await asyncio.gather(*(replica.chat() for _ in range(100)))

        async def is_complete():
            return await replica.metric("requests_total") == count

        await eventually(is_complete)

    await has_counted(100)
    size = replica.config_file.write_text(capped(replica, 111))
    # The supervisor reloads in silence: two reads to see a change, and two to load it.
    loaded = bytes_read() + 5 * size
    await until(lambda: replica.log.count("reloaded") == 2 and bytes_read() >= loaded)
    replica.config_file.write_text("upstreams: [")
    dead, survivor = workers()
    os.kill(dead, signal.SIGKILL)
    await until(lambda: len(workers() - {dead}) == 2)
    with setting_up(replica.config_file.parent / ".tokenweir"):  # or it might stop with that lock
        os.kill(survivor, signal.SIGSTOP)  # so that only the new one can take a new connection
    try:
        url, body = (
            f"{replica.url}/v1/chat/completions",
            {"model": "strong", "messages": [user("Hm?")]},
        )
        async with asyncio.timeout(60), aiohttp.request("POST", url, json=body) as response:
            assert response.status == 200
    finally:
        os.kill(survivor, signal.SIGCONT)
    await has_counted(201)
    assert {each.body["max_tokens"] for each in vendor.received[100:]} == {111}
    await replica.stop()
    replica.config_file.write_text(capped(replica, 111))
    assert (replica.process.returncode, len(replica.ledger()[0])) == (0, 201)


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
async def test_with_no_room_on_disk_it_serves_enforces_alerts_and_recovers(
    start_replica, vendor, aiohttp_server
):
    vendor.answer, receiver = bill_the_cap, await Vendor().start(aiohttp_server)
    alerts = {"webhooks": [{"url": receiver.url}], "check_seconds": 0.2, "resolve_seconds": 0}
    replica = await start_replica(apps={"default": {"budget": {"daily_usd": 0.035}}}, alerts=alerts)

    def allow_files_of(size):
        resource.prlimit(replica.process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    def heard():
        alerts = [alert for each in receiver.received for alert in each.body["alerts"]]
        return [alert["status"] for alert in alerts if alert["id"] == "outage:disk"]

    allow_files_of(0)
    assert [(await replica.chat(max_tokens=1000)).status for _ in range(4)] == [200] * 3 + [402]
    await until(heard)
    allow_files_of(resource.RLIM_INFINITY)
    await until(lambda: heard() == ["firing", "resolved"])
    await replica.stop()
    assert len(replica.ledger()[0]) == 4
