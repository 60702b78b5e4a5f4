"""What every store must do."""

import asyncio
import time

import pytest
import trustme

from tests.support.processes import free_port, until
from tests.support.redis import RedisServer
from tokenweir.stores.embedded import EmbeddedStore
from tokenweir.stores.redis import RedisStore
from tokenweir.stores.redis_client import RedisClient
from tokenweir.telemetry.health import Health
from tokenweir.telemetry.metrics import Metrics
from tokenweir_policies.core.store import Count

BOUNDS = {"max_bytes": 2**24, "idle_seconds": 3600, "clock": time.time}


async def start_redis(kind, folder):
    if kind == "cluster":
        server = RedisServer(
            folder,
            "--cluster-enabled",
            "yes",
            "--cluster-port",
            free_port(),
            "--cluster-announce-ip",
            "127.0.0.1",
        )
        server.run("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
        await until(lambda: b"cluster_state:ok" in server.run("CLUSTER", "INFO"))
        return server, server.url.replace("redis:", "redis+cluster:")
    if kind == "tls":
        authority, port = trustme.CA(), free_port()
        authority.cert_pem.write_to_path(trusted := folder / "ca.pem")
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
            own := folder / "own.pem"
        )
        files = ["--tls-cert-file", own, "--tls-key-file", own, "--tls-auth-clients", "no"]
        server = RedisServer(folder, "--tls-port", port, *files, "--requirepass", "p@ss")
        return server, f"rediss://:p%40ss@127.0.0.1:{port}?ssl_ca_certs={trusted}"
    server = RedisServer(folder)
    return server, server.url


@pytest.fixture(params=["embedded", "redis", "tls", "cluster"])
async def stores(request, tmp_path):
    """Two users of one store."""
    if request.param == "embedded":
        yield [EmbeddedStore(None, **BOUNDS)] * 2
        return
    server, url = await start_redis(request.param, tmp_path)
    health = Health(Metrics())
    pair = [RedisStore(RedisClient(url, health), **BOUNDS) for _ in range(2)]
    yield pair
    await asyncio.gather(*(store.close() for store in pair))
    server.kill()
    assert health.problems == {}


async def written(store):
    await store.get_many([b"nothing"])


async def test_entries_are_shared_and_brief_ones_lapse(stores):
    one, other = stores
    one.put(b"lasting", b"")
    one.put(b"brief", bytes(range(256)), 1)
    await written(one)
    keys = [b"brief", b"unknown", b"lasting"]
    assert await other.get_many(keys) == [bytes(range(256)), None, b""]
    await asyncio.sleep(1.05)
    assert await other.get_many(keys) == [None, None, b""]


async def test_a_touched_flag_is_shared_and_lapses_unless_it_is_touched_again(stores):
    one, other = stores
    keys = [b"kept", b"left"]
    for key in keys:
        one.touch(key, 2)
    await written(one)
    assert all(await other.get_many(keys))
    await asyncio.sleep(1.1)
    one.touch(b"kept", 2)
    await asyncio.sleep(1)
    assert list(map(bool, await other.get_many(keys))) == [True, False]


async def test_a_deleted_flag_can_be_touched_again(stores):
    one, other = stores
    one.touch(b"flag", 60)
    one.delete(b"flag")
    one.touch(b"flag", 60)
    await written(one)
    assert all(await other.get_many([b"flag"]))


async def test_the_latest_of_a_changing_entry(stores):
    one, other = stores
    for value in (b"1", b"2", None):
        one.put(b"key", value) if value else one.delete(b"key")
        await written(one)
        assert await other.get_latest(b"key") == value


async def test_a_claim_is_won_once_until_it_is_given_up_or_lapses(stores):
    assert sum(await asyncio.gather(*(store.claim(b"job", 60) for store in stores * 20))) == 1
    stores[0].delete(b"job")
    assert await stores[0].claim(b"job", 0.05)
    await asyncio.sleep(0.1)
    assert await stores[1].claim(b"job", 60)


async def test_counters_change_together(stores):
    counts = [Count(b"a", 1, 60), Count(b"b", 10**12, 60)]
    totals = await asyncio.gather(*(store.count(counts) for store in stores * 50))
    assert sorted(totals) == [[n, n * 10**12] for n in range(1, 101)]


async def test_a_counter_has_a_floor_and_a_lifetime(stores):
    store = stores[0]
    store.add([Count(b"n", -5, 1)])
    assert await store.count([Count(b"n", 1, 60), Count(b"n", 1, 60, at_least=7)]) == [1, 8]
    await asyncio.sleep(1.05)
    assert await store.count([Count(b"n", 0, 60)]) == [0]
