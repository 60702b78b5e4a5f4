"""Faults of the upstream: retries, the breaker, failover, timeouts and deadlines."""

import asyncio
import ssl

import openai
import pytest
import trustme

from tests.support.clock import Clock
from tests.support.messages import user
from tests.support.processes import free_port, until
from tests.support.vendor import Vendor, event, failing, open_stream, respond
from tokenweir.pipeline import retries
from tokenweir.upstreams import breaker
from tokenweir_policies.core.costs import Usage


@pytest.fixture(autouse=True)
def quick_backoff(monkeypatch):
    monkeypatch.setattr(retries, "BACKOFF_SECONDS", 0.001)


async def silent(request, body):
    await asyncio.sleep(3600)


@pytest.mark.parametrize("stream", [False, True])
async def test_a_passing_fault_is_retried(proxy, vendor, stream):
    vendor.answer = failing(503, times=2)
    response = await proxy.chat(stream=stream)
    await response.read()
    assert (response.status, (await proxy.booked()).attempts) == (200, 3)


@pytest.mark.parametrize("path", ["chat/completions", "embeddings"])
async def test_a_client_that_leaves_during_a_back_off_is_not_charged(
    proxy, vendor, monkeypatch, path
):
    waiting = []

    async def back_off(retries_so_far):
        waiting.append(retries_so_far)
        await asyncio.Event().wait()

    monkeypatch.setattr(retries, "back_off", back_off)
    vendor.answer = failing(503)
    body = {"model": "strong", "messages": [user("Hm?")], "input": "Hm?"}
    client = asyncio.ensure_future(proxy.client.post(f"/v1/{path}", json=body))
    await until(lambda: waiting)
    client.cancel()
    entry = await proxy.booked()
    assert (entry.outcome, entry.attempts, len(vendor.received)) == ("client_left", 1, 1)
    assert (entry.cost, entry.usage, entry.is_estimated) == (0, Usage(), False)


async def test_only_one_layer_retries_and_every_attempt_is_counted(proxy, vendor):
    vendor.answer = failing(500, **{"retry-after-ms": "1"})
    with pytest.raises(openai.InternalServerError):
        await proxy.sdk().chat.completions.create(model="strong", messages=[user("Hm?")])
    assert len(vendor.received) == 3
    for _ in range(4):  # a client that retries without saying so
        await proxy.chat()
    assert [entry.attempts for entry in proxy.entries] == [1, 1, 1, 3, 1, 1, 1]
    assert 'upstream_attempts_total{upstream="vendor"} 9.0' in await proxy.metrics()


@pytest.mark.parametrize(
    "answer",
    [
        failing(429),
        failing(400),
        failing(503, **{"Retry-After": "30"}),
        failing(500, **{"x-should-retry": "false"}),
    ],
)
async def test_what_will_not_pass_is_not_retried(proxy, vendor, answer):
    vendor.answer = answer
    await proxy.chat()
    assert len(vendor.received) == 1


async def test_a_call_that_creates_something_is_not_retried(proxy, vendor):
    vendor.answer = failing(500)
    response = await proxy.client.post("/v1/batches", json={})
    assert (await response.json(), len(vendor.received)) == ({"error": {"message": "no"}}, 1)


async def test_the_breaker_opens_for_one_model_and_closes_again(start_proxy, vendor):
    proxy = await start_proxy({"retries": 0}, clock=(clock := Clock()))
    vendor.answer = failing(500, times=breaker.FAILURES_TO_OPEN)
    statuses = [(await proxy.chat()).status for _ in range(breaker.FAILURES_TO_OPEN + 2)]
    assert (statuses[-3:], len(vendor.received)) == ([500, 503, 503], breaker.FAILURES_TO_OPEN)
    assert (await proxy.chat(model="cheap")).status == 200
    assert "upstream vendor" in proxy.services.health.problems
    clock.ahead = breaker.OPEN_SECONDS
    assert ((await proxy.chat()).status, proxy.services.health.problems) == (200, {})


@pytest.mark.parametrize("status", [429, 500, None])
async def test_failover_takes_no_secret_to_another_vendor(
    start_proxy, vendor, aiohttp_server, status
):
    spare, vendor.answer = await Vendor().start(aiohttp_server), failing(status)
    first = vendor.url if status else f"http://127.0.0.1:{free_port()}/v1"
    upstreams = {
        "first": {"base_url": first, "failover": {"upstream": "spare", "model": "cheap"}},
        "spare": {"base_url": spare.url, "models": [], "failover": {"upstream": "first"}},
    }
    proxy = await start_proxy(upstreams=upstreams)
    secrets = {"Authorization": "Bearer secret", "Cookie": "secret", "x-gateway-key": "secret"}
    body = {"model": "strong", "messages": [user("Hm?")]}
    response = await proxy.client.post(
        "/v1/chat/completions?key=secret", json=body, headers=secrets
    )
    assert (await response.json())["model"] == "cheap"
    assert "secret" not in f"{spare.last.headers} {spare.last.path}"
    entry = await proxy.booked()
    assert (entry.upstream, entry.flags, entry.baseline) == ("spare", ("failover",), entry.cost)
    spare.answer = failing(503)
    assert (await proxy.chat()).status == 503


@pytest.mark.parametrize("setting", ["first_byte_seconds", "total_seconds"])
async def test_a_silent_vendor_times_out_once(start_proxy, vendor, setting):
    proxy, vendor.answer = await start_proxy({"timeouts": {setting: 0.1}}), silent
    assert ((await proxy.chat()).status, len(vendor.received)) == (504, 1)


async def test_a_stream_may_be_slow_to_begin_but_not_go_idle(start_proxy, vendor):
    async def answer(request, body):
        response = await open_stream(request)
        await asyncio.sleep(0.4)
        await response.write(event("Well"))
        await silent(request, body)

    proxy, vendor.answer = await start_proxy({"timeouts": {"idle_seconds": 0.1}}), answer
    text = await (await proxy.chat(stream=True)).text()
    assert "Well" in text and "upstream_timeout" in text and "[DONE]" not in text


@pytest.mark.parametrize("stream", [False, True])
async def test_a_deadline_gives_the_fallback(start_proxy, vendor, stream):
    async def answer(request, body):
        if stream:
            await open_stream(request)
        await silent(request, body)

    deadline = {"seconds": 0.2, "fallback": {"en": "Please wait.", "zh": "请稍等。"}}
    proxy, vendor.answer = await start_proxy(apps={"default": {"deadline": deadline}}), answer
    assert "请稍等。" in await (await proxy.chat([user("我的订单呢")], stream=stream)).text()
    assert (await proxy.booked()).cost > 0
    assert (await proxy.chat(response_format={"type": "json_object"}, stream=stream)).status == 504
    vendor.answer = respond
    assert "Hel" in await (await proxy.chat(stream=stream)).text()


async def test_a_private_authority_behind_a_corporate_proxy(
    start_proxy, aiohttp_server, tmp_path, monkeypatch
):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("vendor.invalid").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    vendor, asked = await Vendor().start(aiohttp_server, ssl=context), []

    async def pipe(reader, writer):
        while data := await reader.read(65_536):
            writer.write(data)
        writer.close()

    async def tunnel(reader, writer):
        asked.append(await reader.readuntil(b"\r\n\r\n"))
        far = await asyncio.open_connection("127.0.0.1", int(vendor.url.split(":")[2][:-3]))
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(pipe(reader, far[1]), pipe(far[0], writer), return_exceptions=True)

    async with await asyncio.start_server(tunnel, "127.0.0.1", 0) as server:
        for name in ("https_proxy", "no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv(
            "HTTPS_PROXY", f"http://me:pw@127.0.0.1:{server.sockets[0].getsockname()[1]}"
        )
        for trust, status in (({}, 502), ({"ca_file": tmp_path / "ca.pem"}, 200)):
            proxy = await start_proxy({"base_url": "https://vendor.invalid/v1", **trust})
            assert (await proxy.chat()).status == status
            await proxy.client.close()
    assert asked[-1].startswith(b"CONNECT vendor.invalid:443")
    assert b"Basic bWU6cHc=" in asked[-1] and b"sk-caller" not in asked[-1]


async def test_a_call_that_timed_out_is_booked_though_the_spare_answers(start_proxy, vendor):
    async def answer(request, body):
        return await (respond if body["model"] == "cheap" else silent)(request, body)

    vendor.answer = answer
    proxy = await start_proxy(
        {"timeouts": {"first_byte_seconds": 0.5}, "failover": {"model": "cheap"}}
    )
    assert (await proxy.chat()).status == 200
    assert [(e.kind, e.served_model, e.cost > 0) for e in proxy.entries] == [
        ("timed_out", "strong", True),
        ("request", "cheap", True),
    ]


@pytest.mark.parametrize(
    ("path", "is_priced"), [("embeddings", True), ("images/generations", False)]
)
async def test_a_relayed_call_that_timed_out_is_not_free(start_proxy, vendor, path, is_priced):
    proxy, vendor.answer = await start_proxy({"timeouts": {"first_byte_seconds": 0.1}}), silent
    assert (await proxy.client.post(f"/v1/{path}", json={"model": "strong"})).status == 504
    cost = (await proxy.booked()).cost
    assert cost > 0 if is_priced else cost is None


async def test_a_spare_that_cannot_take_the_request_leaves_the_first_failure(start_proxy, vendor):
    upstreams = {
        "first": {"base_url": vendor.url, "failover": {"upstream": "spare"}},
        "spare": {"base_url": vendor.url, "kind": "anthropic", "models": []},
    }
    proxy, vendor.answer = (
        await start_proxy(upstreams=upstreams),
        failing(429, **{"Retry-After": "7"}),
    )
    response = await proxy.chat(seed=1)
    assert (response.status, response.headers["Retry-After"]) == (429, "7")


async def test_a_background_job_is_started_once(proxy, vendor):
    vendor.answer = failing(502)
    await proxy.client.post(
        "/v1/responses", json={"model": "strong", "input": "x", "background": True}
    )
    assert len(vendor.received) == 1
