import json

import aiohttp
import pytest
from aiohttp import web

from tests.support.apis import body_for, whole_reply

# 1,000 tokens in and 50 out, at half price.
ONE_RESULT = 1_250_000
BUDGET = {"default": {"budget": {"daily_usd": 0.03}}}


def lines(rows):
    return "\n".join(json.dumps({"custom_id": str(at), **row}) for at, row in enumerate(rows))


@pytest.fixture(autouse=True)
def batch_api(vendor):
    chat, message = (
        whole_reply(p, "Blue.") | {"model": "strong-2026-08-01"} for p in ("chat", "messages")
    )
    results = {
        "/v1/files/file-out/content": lines(
            [
                *[{"response": {"status_code": 200, "body": chat}}] * 3,
                {"response": None, "error": {}},
            ]
        ),
        "/v1/messages/batches/batch_1/results": lines(
            [
                *[{"result": {"type": "succeeded", "message": message}}] * 3,
                {"result": {"type": "expired"}},
            ]
        ),
        "/v1/files/file-notes/content": "custom_id, usage\n1, 2\n",
    }

    async def answer(request, body):
        if request.path in results:
            return web.Response(text=results[request.path])
        if request.path == "/v1/batches/batch_1" and request.query:
            return web.json_response({"id": "batch_1", "status": "failed"})
        if request.path == "/v1/files":
            return web.json_response({"id": "file-in"})
        return web.json_response({"id": "batch_1", "output_file_id": "file-out"})

    vendor.answer = answer


async def create(proxy, kind, headers=None):
    """A batch that could cost about $0.02."""
    if kind == "anthropic":
        requests = [{"custom_id": "a", "params": body_for("messages", cap=1000)}] * 4
        response = await proxy.client.post(
            "/v1/messages/batches", json={"requests": requests}, headers=headers
        )
    else:
        form = aiohttp.FormData({"purpose": "batch"})
        row = {"url": "/v1/chat/completions", "body": body_for("chat/completions", cap=1000)}
        form.add_field("file", lines([row] * 4).encode(), filename="in.jsonl")
        await (await proxy.client.post("/v1/files", data=form)).read()
        response = await proxy.client.post(
            "/v1/batches", json={"input_file_id": "file-in"}, headers=headers
        )
    await response.read()
    return response.status


async def fetch_results(proxy, kind, base="/v1"):
    paths = ["batches/batch_1", "files/file-out/content"]
    for path in ["messages/batches/batch_1/results"] if kind == "anthropic" else paths:
        text = await (await proxy.client.get(f"{base}/{path}")).text()
    assert len(text.splitlines()) == 4


def booked(proxy):
    return [(e.served_model, e.usage.input, e.cost) for e in proxy.entries if e.kind == "batch"]


@pytest.mark.parametrize("kind", ["openai", "anthropic"])
async def test_results_are_booked_once_at_the_batch_rate(start_proxy, kind):
    first = await start_proxy()
    for _ in range(2):
        await fetch_results(first, kind)
    await first.client.close()
    await fetch_results(second := await start_proxy(), kind)
    assert (booked(first), booked(second)) == ([("strong", 3000, 3 * ONE_RESULT)], [])


@pytest.mark.parametrize("kind", ["openai", "anthropic"])
async def test_a_batch_holds_its_estimate_until_its_results_pass(start_proxy, kind):
    proxy = await start_proxy(apps=BUDGET)
    assert [await create(proxy, kind) for _ in range(2)] == [200, 402]
    await fetch_results(proxy, kind)
    refusal = await (await proxy.chat(max_tokens=5000)).json()
    assert "$0.00375 of $0.03 is spent" in refusal["error"]["message"]
    assert await create(proxy, kind) == 200


async def test_a_batch_of_a_file_that_was_never_seen_has_no_known_cost(start_proxy):
    proxy = await start_proxy(apps=BUDGET)
    response = await proxy.client.post("/v1/batches", json={"input_file_id": "file-other"})
    assert (await response.json())["error"]["code"] == "unpriced_call"


async def test_another_file_is_not_booked(proxy):
    await (await proxy.client.get("/v1/files/file-notes/content")).read()
    assert [entry.kind for entry in proxy.entries] == ["request"]


async def test_a_batch_that_failed_holds_nothing(start_proxy):
    proxy = await start_proxy(apps=BUDGET)
    await create(proxy, "openai")
    await (await proxy.client.get("/v1/batches/batch_1?failed")).read()
    assert await create(proxy, "openai") == 200


async def test_the_app_that_made_a_batch_pays_for_it(start_proxy):
    proxy = await start_proxy(apps=BUDGET | {"reader": {}})
    await create(proxy, "openai")
    await fetch_results(proxy, "openai", "/apps/reader/v1")
    assert [entry.app for entry in proxy.entries if entry.kind == "batch"] == ["default"]
    assert await create(proxy, "openai") == 200


async def test_whoever_made_a_batch_pays_from_their_own_budget(start_proxy):
    proxy = await start_proxy(apps={"default": {"per_user": BUDGET["default"]}})
    headers = proxy.client.session.headers
    headers["x-tokenweir-user"] = "u1"
    assert [await create(proxy, "anthropic") for _ in range(2)] == [200, 402]
    headers["x-tokenweir-user"] = "u2"
    await fetch_results(proxy, "anthropic")
    rows = (await (await proxy.client.get("/api/report?by=user")).json())["rows"]
    assert {row["user"]: row["cost_usd"] for row in rows} == {"u1": 0.00375, "u2": 0}
    headers["x-tokenweir-user"] = "u1"
    assert await create(proxy, "anthropic") == 200


@pytest.mark.parametrize("kind", ["openai", "anthropic"])
@pytest.mark.parametrize("settings", [{}, {"apps": BUDGET}], ids=["no budget", "budget"])
async def test_results_get_the_tags_that_the_batch_was_made_with(start_proxy, kind, settings):
    proxy = await start_proxy(**settings)
    assert await create(proxy, kind, {"x-tokenweir-tags": "customer=acme"}) == 200
    await fetch_results(proxy, kind)
    assert [e.tags for e in proxy.entries if e.kind == "batch"] == [{"customer": "acme"}]
