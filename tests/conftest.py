import asyncio
import time

import aiohttp
import pytest
from hypothesis import settings
from openai import AsyncOpenAI

from tests.support.admin import admin_token, signing_in
from tests.support.books import Books
from tests.support.hosts import mocked_hosts
from tests.support.messages import user
from tests.support.people import Operator
from tests.support.postgres import Postgres
from tests.support.processes import until
from tests.support.redis import RedisServer
from tests.support.replicas import Replica
from tests.support.vendor import Vendor
from tokenweir.config.model import Config
from tokenweir.server.app import PROXY, create_app

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

PRICES = {
    "strong": {"input": 2, "cached_input": 0.1, "cache_write": 2.5, "output": 10},
    "cheap": {"input": 0.1, "cached_input": 0.01, "cache_write": 0.125, "output": 0.5},
}


class RunningProxy:
    def __init__(self, client, entries):
        self.client, self.entries = client, entries
        self.services, self.monitor = client.app[PROXY].services, client.app[PROXY].monitor

    @property
    def admin_token(self):
        return admin_token(self.services.config)

    def visit(self, path, method="GET", **options):
        """A request that carries no admin token, unlike those of `client`."""
        return self.client.request(method, path, middlewares=(), **options)

    async def chat(self, messages=None, *, path="/v1", headers=None, key="sk-caller", **fields):
        body = {"model": "strong", "messages": messages or [user("Why is the sky blue?")], **fields}
        headers = {"Authorization": f"Bearer {key}", **(headers or {})}
        return await self.client.post(f"{path}/chat/completions", json=body, headers=headers)

    def sdk(self, path="/v1", **options):
        return AsyncOpenAI(base_url=str(self.client.make_url(path)), api_key="sk-caller", **options)

    async def settle(self):
        """Waits for background work."""
        while self.services.jobs.running:
            await asyncio.wait(self.services.jobs.running)

    async def booked(self, count=1):
        await until(lambda: len(self.entries) >= count)
        return self.entries[count - 1]

    async def metrics(self):
        return await (await self.client.get("/metrics")).text()


@pytest.fixture
async def vendor(aiohttp_server):
    return await Vendor().start(aiohttp_server)


@pytest.fixture
def hosts():
    """Name it before `start_proxy`, so that it outlasts the proxy."""
    with mocked_hosts() as hosts:
        yield hosts


def settings_for(vendor, upstream=None, **settings):
    upstream = {"base_url": vendor.url, "prompt_cache": "none", **(upstream or {})}
    return {"upstreams": {"vendor": upstream}, "prices": PRICES, "log_requests": False, **settings}


@pytest.fixture
def start_proxy(aiohttp_client, vendor, tmp_path):
    async def start(upstream=None, clock=time.time, **settings):
        settings = settings_for(vendor, upstream, **{"data_dir": tmp_path / "data", **settings})
        config, entries = Config(**settings), []
        app = create_app(config, sinks=(entries.append,), clock=clock)
        client = await aiohttp_client(
            app,
            connector=aiohttp.TCPConnector(limit=0),
            middlewares=[signing_in(lambda: admin_token(app[PROXY].services.config))],
        )
        return RunningProxy(client, entries)

    return start


@pytest.fixture
async def proxy(start_proxy):
    return await start_proxy()


@pytest.fixture
async def start_replica(vendor, tmp_path):
    started = []

    async def start(upstream=None, options=(), **settings):
        folder = tmp_path / f"replica-{len(started)}"
        started.append(Replica(folder, http, settings_for(vendor, upstream, **settings), options))
        return await started[-1].start()

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as http:
        yield start
    await asyncio.gather(*(replica.stop() for replica in started))


@pytest.fixture
def operator(tmp_path):
    return Operator(tmp_path)


@pytest.fixture(scope="session")
def postgres():
    server = Postgres()
    yield server
    server.remove()


@pytest.fixture
def redis(tmp_path):
    server = RedisServer(tmp_path)
    yield server
    server.kill()


@pytest.fixture(params=["sqlite", "postgres"])
def ledger_settings(request):
    if request.param == "sqlite":
        return {}
    return {"ledger_url": request.getfixturevalue("postgres").new_database()}


@pytest.fixture
def books(ledger_settings, tmp_path):
    books = Books(data_dir=tmp_path / "data", **ledger_settings)
    yield books
    books.database.close()
