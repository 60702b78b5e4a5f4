import asyncio

import aiohttp
import pytest
from hypothesis import settings
from openai import AsyncOpenAI

from tests.support.messages import user
from tests.support.processes import until
from tests.support.vendor import Vendor
from tokenweir.config.model import Config
from tokenweir.server import PROXY, create_app

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

PRICES = {
    "strong": {"input": 2, "cached_input": 0.1, "cache_write": 2.5, "output": 10},
    "cheap": {"input": 0.1, "cached_input": 0.01, "cache_write": 0.125, "output": 0.5},
}


class RunningProxy:
    def __init__(self, client, entries):
        self.client, self.entries = client, entries
        self.services = client.app[PROXY].services

    async def chat(self, messages=None, *, path="/v1", headers=None, key="sk-caller", **fields):
        body = {"model": "strong", "messages": messages or [user("Why is the sky blue?")], **fields}
        headers = {"Authorization": f"Bearer {key}", **(headers or {})}
        return await self.client.post(f"{path}/chat/completions", json=body, headers=headers)

    def sdk(self, path="/v1", **options):
        return AsyncOpenAI(base_url=str(self.client.make_url(path)), api_key="sk-caller", **options)

    async def settle(self):
        """Waits for background work."""
        while self.services.jobs:
            await asyncio.wait(self.services.jobs)

    async def booked(self, count=1):
        await until(lambda: len(self.entries) >= count)
        return self.entries[count - 1]

    async def metrics(self):
        return await (await self.client.get("/metrics")).text()


@pytest.fixture
async def vendor(aiohttp_server):
    return await Vendor().start(aiohttp_server)


@pytest.fixture
def start_proxy(aiohttp_client, vendor, tmp_path):
    async def start(upstream=None, listens_on_loopback=True, **settings):
        upstream = {"base_url": vendor.url, "prompt_cache": "none", **(upstream or {})}
        defaults = {"upstreams": {"vendor": upstream}, "prices": PRICES, "log_requests": False}
        config, entries = Config(**{"data_dir": tmp_path / "data", **defaults, **settings}), []
        app = create_app(config, listens_on_loopback=listens_on_loopback, sinks=(entries.append,))
        client = await aiohttp_client(app, connector=aiohttp.TCPConnector(limit=0))
        return RunningProxy(client, entries)

    return start


@pytest.fixture
async def proxy(start_proxy):
    return await start_proxy()
