"""Calls that end without usage, and calls that are too large for a budget."""

import asyncio
import json

import pytest
from aiohttp import web

from tests.support.apis import IMAGE, PATHS, body_for, stream_parts, whole_reply
from tests.support.books import at
from tests.support.messages import assistant, prose
from tests.support.vendor import open_stream

on_every_path = pytest.mark.parametrize("path", PATHS)


@pytest.fixture
def with_budget(start_proxy):
    def start(daily_usd, upstream=None, **budget):
        apps = {"default": {"budget": {"daily_usd": daily_usd, **budget}}}
        return start_proxy(upstream, apps=apps)

    return start


async def silent(request, body):
    await asyncio.sleep(3600)


def stalling(first, then=None):
    """Sends `first`, and `then` a moment later or never."""

    async def answer(request, body):
        response = await open_stream(request)
        await response.write(first)
        await asyncio.sleep(0.03 if then else 3600)
        await response.write(then)
        return response

    return answer


async def leave_at(proxy, path, word, body):
    response = await proxy.client.post(f"/v1/{path}", json=body)
    await response.content.readuntil(word)
    response.close()
    return await proxy.booked()


@on_every_path
async def test_the_usage_is_read_after_the_client_has_left(with_budget, vendor, path):
    *text, usage = stream_parts(path, "Blue.", output=240_000)
    proxy, vendor.answer = await with_budget(0.1), stalling(b"".join(text), usage)
    entry = await leave_at(proxy, path, text[-1], body_for(path, stream=True))
    assert (entry.cost, entry.is_estimated) == (2_402_000_000, False)
    assert (await proxy.chat()).status == 402


@on_every_path
async def test_without_it_the_text_is_counted_and_the_reservation_stays(with_budget, vendor, path):
    opening, text, *_ = stream_parts(path, prose(0, 40) + " 完")
    proxy, vendor.answer = await with_budget(0.015), stalling(opening + text)
    entry = await leave_at(proxy, path, text, body_for(path, cap=1000, stream=True))
    assert (40 <= entry.usage.output <= 45, entry.is_estimated) == (True, True)
    assert (await proxy.chat(max_tokens=1000)).status == 402


@on_every_path
@pytest.mark.parametrize(("cap", "output"), [(300, 300), (None, 1000), (128_000, 8192)])
async def test_a_plain_call_that_timed_out_books_output_and_no_image_as_text(
    start_proxy, vendor, path, cap, output
):
    proxy, vendor.answer = await start_proxy({"timeouts": {"first_byte_seconds": 0.1}}), silent
    await proxy.client.post(f"/v1/{path}", json=body_for(path, cap=cap, image=IMAGE))
    usage = (await proxy.booked()).usage
    assert (800 <= usage.input <= 2000, usage.output) == (True, output)


@on_every_path
@pytest.mark.parametrize("cap", [100_000.0, "100000"])
async def test_a_cap_in_another_form_is_reserved(with_budget, vendor, path, cap):
    response = await (await with_budget(0.05)).client.post(
        f"/v1/{path}", json=body_for(path, cap=cap)
    )
    assert (response.status, vendor.received) == (402, [])


@on_every_path
@pytest.mark.parametrize(("budget", "low", "high"), [(1, 49_000, 50_000), (2, 128_000, 128_000)])
async def test_a_cap_that_does_not_fit_is_lowered(with_budget, vendor, path, budget, low, high):
    async def answer(request, _):
        return web.json_response(whole_reply(path, "Blue."))

    proxy, vendor.answer = await with_budget(budget), answer
    response = await proxy.client.post(f"/v1/{path}", json=body_for(path, cap=128_000))
    sent = vendor.last.body
    assert low <= (cap := sent.get("max_tokens") or sent["max_output_tokens"]) <= high
    assert sent == body_for(path, cap=cap)
    assert response.headers.get("x-tokenweir-flags") == ("cap_lowered" if budget == 1 else None)


@pytest.mark.parametrize(
    ("budget", "fields"),
    [(0.15, {}), (1, {"thinking": {"type": "enabled", "budget_tokens": 45_000}})],
)
async def test_but_never_so_far_that_an_answer_would_be_cut(with_budget, budget, fields):
    response = await (await with_budget(budget)).chat(max_tokens=128_000, **fields)
    message = (await response.json())["error"]["message"]
    assert f"$0 of ${budget} is spent" in message and "could cost $1.28" in message
    assert "resets at 20" in message and "T00:00:00+00:00" in message


@pytest.mark.parametrize("fields", [{"speed": "fast"}, {"service_tier": "priority"}, {"n": 2}])
async def test_what_makes_a_call_dearer_is_reserved(with_budget, fields):
    body = body_for("messages", cap=1000, **fields)
    assert (await (await with_budget(0.015)).client.post("/v1/messages", json=body)).status == 402


@pytest.mark.parametrize("path", [*PATHS, "completions"])
async def test_a_spent_budget_sends_every_path_to_the_cheap_model(with_budget, vendor, path):
    proxy = await with_budget(0.001, {"cheap_model": "cheap"}, when_spent="cheap_model")
    response = await proxy.client.post(f"/v1/{path}", json=body_for(path, cap=1000))
    await response.read()
    assert (response.status, vendor.last.body["model"]) == (200, "cheap")
    assert (await proxy.booked()).served_model == "cheap"


async def test_but_embeddings_are_never_made_by_another_model(with_budget, vendor):
    proxy = await with_budget(0.000001, {"cheap_model": "cheap"}, when_spent="cheap_model")
    response = await proxy.client.post("/v1/embeddings", json=body_for("embeddings"))
    assert (response.status, vendor.received) == (402, [])


@pytest.mark.parametrize(
    "path", ["chat/completions#/cancel", "chat/completions/x/cancel", "completions%23/x/cancel"]
)
async def test_no_path_makes_a_paid_call_free(with_budget, vendor, path):
    proxy, body = await with_budget(0.000001), json.dumps(body_for("chat/completions"))
    reader, writer = await asyncio.open_connection(proxy.client.host, proxy.client.port)
    writer.write(
        f"POST /v1/{path} HTTP/1.1\r\nHost: x\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
    )
    assert ((await reader.readline()).split()[1] in (b"400", b"402"), vendor.received) == (True, [])
    writer.close()
    assert (await proxy.client.post("/v1/responses/resp_1/cancel")).status == 200


async def test_a_new_time_zone_grants_no_second_day(with_budget, vendor):
    proxy = await with_budget(0.004)
    assert [(await proxy.chat(max_tokens=200)).status for _ in range(2)] == [200, 402]
    for zone in ("Pacific/Kiritimati", "Pacific/Pago_Pago"):
        proxy.services.use(proxy.services.config.model_copy(update={"timezone": zone}))
        assert (await proxy.chat(max_tokens=200)).status == 402


async def test_nor_does_a_restart_in_one(start_proxy):
    apps = {"default": {"team": "t"}}
    budget = {"apps": apps, "teams": {"t": {"budget": {"daily_usd": 0.004}}}}
    first = await start_proxy(**budget, clock=lambda: at("2027-01-13 17:00"))
    assert (await first.chat(max_tokens=200)).status == 200
    await first.client.close()
    second = await start_proxy(
        **budget, clock=lambda: at("2027-01-13 17:10"), timezone="Asia/Tokyo"
    )
    assert (await second.chat(max_tokens=200)).status == 402


@on_every_path
async def test_stopping_a_stream_does_not_spend_a_large_cap(with_budget, vendor, path):
    opening, text, *_ = stream_parts(path, "Blue.")
    proxy, vendor.answer = await with_budget(1.5), stalling(opening + text)
    await leave_at(proxy, path, text, body_for(path, cap=128_000, stream=True))
    [spent] = proxy.services.budgets._spent.values()
    assert 81_920_000 < spent < 90_000_000


@pytest.mark.parametrize(("accepted_after", "calls", "is_charged"), [(60, 3, False), (0, 1, True)])
async def test_a_connection_that_drops_late_may_have_been_billed(
    proxy, vendor, monkeypatch, accepted_after, calls, is_charged
):
    async def drop(request, body):
        request.transport.close()
        return web.Response()

    monkeypatch.setattr("tokenweir.upstreams.upstream._ACCEPTED_SECONDS", accepted_after)
    vendor.answer = drop
    assert (await proxy.chat()).status == 502
    assert (len(vendor.received), (await proxy.booked()).cost > 0) == (calls, is_charged)


LONG = prose(0, 20_000)


@pytest.mark.parametrize(
    ("path", "fields"),
    [
        ("responses", {"input": [{"type": "shell_call_output", "output": [{"stdout": LONG}]}]}),
        ("chat/completions", {"messages": [assistant("Hm.", reasoning_content=LONG)]}),
        ("messages", {"messages": [assistant([{"input": {"type": "file", "content": LONG}}])]}),
        ("messages", {"tools": [{"input_schema": {f"name_{n}": {} for n in range(9000)}}]}),
        ("embeddings", {"input": "GATTACA" * 9000}),
    ],
)
async def test_text_is_reserved_wherever_it_stands(with_budget, path, fields):
    proxy = await with_budget(0.035)
    response = await proxy.client.post(f"/v1/{path}", json=body_for(path, cap=10) | fields)
    assert response.status == 402
