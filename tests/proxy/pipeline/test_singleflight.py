import asyncio

import pytest
from aiohttp import web

from tests.support import model
from tests.support.clock import Clock
from tests.support.messages import system, tool, user
from tests.support.processes import until
from tests.support.vendor import DONE, completion, event, open_stream, respond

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


@pytest.mark.parametrize("upstream", [{}, {"api_key": "sk-shared"}])
@pytest.mark.parametrize("temperature", [0, 1])
@pytest.mark.parametrize("header", ["Idempotency-Key", "x-user-id", "OpenAI-Beta", "Cookie"])
async def test_each_value_of_a_forwarded_header_is_its_own_call(
    start_proxy, vendor, gate, upstream, header, temperature
):
    app = {"keys": ["sk-caller"]} if upstream else {}
    proxy = await start_proxy(
        upstream, apps={"default": app}, policies={"dedupe": {"scope": "all"}}
    )
    calls = asyncio.gather(
        *(proxy.chat(temperature=temperature, headers={header: value}) for value in "aabc")
    )
    await until(lambda: readers(proxy) == 4)
    gate.set()
    await calls
    await proxy.chat(temperature=temperature, headers={header: "d"})
    assert sorted(each.headers[header] for each in vendor.received) == list("abcd")


async def test_a_query_that_the_vendor_sees_is_part_of_the_request(proxy, vendor):
    body = {"model": "strong", "messages": [user("Why?")], "temperature": 0}
    for tenant in "aab":
        await proxy.client.post(f"/v1/chat/completions?tenant={tenant}", json=body)
    assert [each.path[-1] for each in vendor.received] == ["a", "b"]


@pytest.mark.parametrize("header", ["x-request-id", "traceparent", "x-stainless-retry-count"])
async def test_a_header_that_only_numbers_a_try_makes_no_difference(proxy, vendor, header):
    for value in "01":
        await proxy.chat(temperature=0, headers={header: value})
    assert len(vendor.received) == 1


MCP = {"type": "mcp", "server_label": "shop", "server_url": "http://127.0.0.1/mcp"}


@pytest.mark.parametrize(
    ("path", "fields", "calls"),
    [
        ("responses", {"tools": [{"type": "function", "name": "find"}]}, 1),
        ("responses", {"tools": [MCP]}, 2),
        ("responses", {"tools": [{"type": "code_interpreter", "container": "c1"}]}, 2),
        ("responses", {"conversation": "conv_1"}, 2),
        ("responses", {"store": True}, 2),
        ("chat/completions", {"tools": [tool("find")]}, 1),
        ("chat/completions", {"tools": [tool("find"), MCP]}, 2),
        # A gateway to Claude takes Anthropic's hosted tools, which have names.
        (
            "chat/completions",
            {"tools": [{"type": "code_execution_20250825", "name": "code_execution"}]},
            2,
        ),
        ("chat/completions", {"mcp_servers": [{"type": "url", "name": "shop"}]}, 2),
        ("chat/completions", {"store": True}, 2),
    ],
)
@pytest.mark.parametrize("settings", [{}, {"scope": "all"}])
async def test_a_request_with_a_side_effect_is_its_own_call(
    start_proxy, vendor, settings, path, fields, calls
):
    async def answer(request, body):
        return web.json_response(completion() if body else model.response_of("Sent."))

    proxy, vendor.answer = await start_proxy(policies={"dedupe": settings}), answer
    asked = {"input" if path == "responses" else "messages": [user("Send the invoice.")]}
    body = {"model": "strong", "temperature": 0, **asked, **fields}
    for _ in range(2):
        assert (await proxy.client.post(f"/v1/{path}", json=body)).status == 200
    assert len(vendor.received) == calls


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("headers", [{}, {"Idempotency-Key": "k1"}])
@pytest.mark.parametrize(
    ("text", "finish"), [("", "stop"), (" \n", "stop"), ("", "length"), ("Wel", "content_filter")]
)
async def test_an_empty_or_filtered_reply_is_not_replayed(
    proxy, vendor, text, finish, headers, stream
):
    vendor.answer = lambda request, body: respond(request, body, text, finish)
    await (await proxy.chat(temperature=0, stream=stream, headers=headers)).read()
    vendor.answer = respond
    for _ in range(2):
        assert (
            "Hel" in await (await proxy.chat(temperature=0, stream=stream, headers=headers)).text()
        )
    assert len(vendor.received) == 2


@pytest.mark.parametrize("body", [{"error": {"message": "no"}}, completion() | {"choices": []}])
async def test_a_200_without_an_answer_is_not_replayed(proxy, vendor, body):
    async def answer(request, _):
        return web.json_response(body)

    vendor.answer = answer
    await proxy.chat(temperature=0)
    vendor.answer = respond
    assert "Hello." in await (await proxy.chat(temperature=0)).text()


@pytest.mark.parametrize(
    "headers",
    [
        {"Cache-Control": "no-cache"},
        {"cache-control": "private, No-Store"},
        {"Cache-Control": "max-age=0"},
        {"Pragma": "no-cache"},
    ],
)
async def test_a_client_can_turn_a_stored_reply_down_for_good(proxy, vendor, headers):
    vendor.answer = lambda request, body: respond(request, body, f"Take {len(vendor.received)}")
    replies = [
        await (await proxy.chat(temperature=0, headers=each)).json()
        for each in ({}, {}, headers, {})
    ]
    assert [each["choices"][0]["message"]["content"][-1] for each in replies] == list("1123")
