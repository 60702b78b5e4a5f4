import asyncio

import pytest

from tests.support.messages import chat, prose, requests_of, user
from tests.support.processes import until
from tests.support.vendor import respond


@pytest.fixture
def release(vendor):
    """Holds each call that has `hold` until it is set."""
    event = asyncio.Event()

    async def answer(request, body):
        if body.get("hold"):
            await event.wait()
        return await respond(request, body)

    vendor.answer = answer
    return event


@pytest.mark.parametrize(
    "settings",
    [{"upstream": {"max_concurrent": 5}}, {"max_in_flight_mb": 0.49}],
    ids=str,
)
async def test_summaries_are_shed_first_and_then_requests(start_proxy, vendor, release, settings):
    proxy = await start_proxy(**settings)
    large = [user(prose(0, 30_000)[:100_000])]

    async def hold(count):
        seen = len(vendor.received)
        calls = [asyncio.create_task(proxy.chat(large, hold=True)) for _ in range(count)]
        await until(lambda: len(vendor.received) == seen + count)
        return calls

    held = await hold(4)
    for messages in requests_of(chat(16)):
        assert (await proxy.chat(messages)).status == 200
    await proxy.settle()
    assert 'event="shed"' in await proxy.metrics()
    assert all(entry.kind == "request" for entry in proxy.entries)
    held += await hold(1)
    refused = await proxy.chat(large)
    assert (refused.status, refused.headers["Retry-After"]) == (503, "1")
    release.set()
    await asyncio.gather(*held)
    assert (await proxy.chat(large)).status == 200
    assert (proxy.services.in_flight.bytes, proxy.services.in_flight.requests) == (0, 0)
