import asyncio

import pytest
from aiohttp import web

from tests.support.clock import Clock
from tests.support.messages import system, user
from tests.support.processes import until
from tests.support.vendor import DONE, event, open_stream, respond

FIRST_TRY, RETRY = ({"x-stainless-retry-count": count} for count in "01")


@pytest.fixture
def gate(vendor):
    """Holds every call until it is set."""
    gate = asyncio.Event()

    async def answer(request, body):
        await gate.wait()
        return await respond(request, body)

    vendor.answer = answer
    return gate


def shared_calls(proxy):
    return proxy.services.singleflight._calls.values()


def readers(proxy):
    """The clients that are waiting for a call in flight."""
    return sum(call.readers for call in shared_calls(proxy))


async def abandon(proxy, vendor, **options):
    client = asyncio.create_task(proxy.chat(**options))
    await until(lambda: vendor.received)
    [call] = shared_calls(proxy)
    client.cancel()
    await until(lambda: call.is_abandoned)


@pytest.mark.parametrize("stream", [False, True])
async def test_one_call_serves_all_in_flight_and_afterwards(proxy, vendor, gate, stream):
    calls = asyncio.gather(*(proxy.chat(temperature=0, stream=stream) for _ in range(5)))
    await until(lambda: readers(proxy) == 5)
    gate.set()
    bodies = [await response.read() for response in await calls]
    later = await proxy.chat(temperature=0, stream=stream)
    assert (len(vendor.received), len({*bodies, await later.read()})) == (1, 1)
    assert later.headers["x-tokenweir-policies"] == "dedupe"
    await proxy.booked(6)
    assert sorted(entry.cost for entry in proxy.entries) == [0] * 5 + [2_500_000]
    assert sum(entry.saved.get("dedupe", 0) for entry in proxy.entries) == 5 * 2_500_000


@pytest.mark.parametrize(
    "other",
    [
        {"messages": [system("Be rude."), user("Why is the sky blue?")]},
        {"response_format": {"type": "text"}},
        {"key": "sk-other"},
        {"headers": {"x-tokenweir-scene": "other"}},
    ],
)
async def test_different_requests_and_callers_share_nothing(proxy, vendor, other):
    await proxy.chat(temperature=0)
    await proxy.chat(temperature=0, **other)
    assert len(vendor.received) == 2


async def test_samples_share_nothing_even_when_one_is_retried(proxy, vendor, gate):
    calls = asyncio.gather(
        *(proxy.chat(headers=each) for each in (FIRST_TRY, FIRST_TRY, RETRY, {}))
    )
    await until(lambda: len(vendor.received) == 4)
    gate.set()
    await calls
    await proxy.chat(headers=RETRY)
    assert len(vendor.received) == 5


async def test_an_app_can_share_every_identical_request(start_proxy, vendor):
    clock = Clock()
    proxy = await start_proxy(policies={"dedupe": {"scope": "all", "seconds": 60}}, clock=clock)
    await proxy.chat()
    await proxy.chat()
    assert len(vendor.received) == 1
    clock.ahead = 60
    await proxy.chat()
    assert len(vendor.received) == 2


async def test_an_idempotency_key_names_one_request(proxy, vendor):
    key = {"Idempotency-Key": "k1"}
    assert [(await proxy.chat(headers=key)).status for _ in range(2)] == [200, 200]
    other = await proxy.chat([user("Something else")], headers=key)
    assert (await other.json())["error"]["code"] == "idempotency_key_reused"
    assert (other.status, len(vendor.received)) == (422, 1)


@pytest.mark.parametrize("has_finished", [False, True])
async def test_one_retry_takes_over_an_abandoned_call(proxy, vendor, gate, has_finished):
    await abandon(proxy, vendor, headers=FIRST_TRY)
    if has_finished:
        gate.set()
        await proxy.booked()
    retry = asyncio.create_task(proxy.chat(headers=RETRY))
    if not has_finished:
        await until(lambda: readers(proxy) == 1)
        gate.set()
    assert (await (await retry).json())["choices"][0]["message"]["content"] == "Hello."
    await proxy.booked(2)
    assert len(vendor.received) == 1
    assert {(e.outcome, e.cost) for e in proxy.entries} == {
        ("client_left", 2_500_000),
        ("shared", 0),
    }
    await proxy.chat(headers=RETRY)
    assert len(vendor.received) == 2


async def test_an_abandoned_call_that_nobody_joins_is_ended(start_proxy, vendor, gate):
    proxy = await start_proxy(policies={"dedupe": {"linger_seconds": 0.1}})
    await abandon(proxy, vendor, headers=FIRST_TRY)
    entry = await proxy.booked()
    assert (entry.outcome, entry.is_estimated) == ("client_left", True)


async def test_a_shared_stream_outlives_its_first_client(proxy, vendor):
    rest = asyncio.Event()

    async def answer(request, body):
        stream = await open_stream(request)
        await stream.write(event("Hel"))
        await rest.wait()
        await stream.write(event("lo", finish="stop") + DONE)
        return stream

    vendor.answer = answer
    first, second = [await proxy.chat(temperature=0, stream=True) for _ in range(2)]
    assert readers(proxy) == 2
    first.close()
    await until(lambda: readers(proxy) < 2)
    rest.set()
    assert await second.read() == event("Hel") + event("lo", finish="stop") + DONE


async def test_errors_are_never_stored(proxy, vendor):
    async def answer(request, body):
        return web.json_response({"error": {}}, status=429)

    vendor.answer = answer
    assert (await proxy.chat(temperature=0)).status == 429
    vendor.answer = respond
    assert (await proxy.chat(temperature=0)).status == 200
