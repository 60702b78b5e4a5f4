import aiohttp
import pytest
from aiohttp import web

from tests.support.vendor import Vendor, open_stream, respond


async def test_an_upload_arrives_as_it_was_sent(proxy, vendor):
    form = aiohttp.FormData({"purpose": "batch"})
    form.add_field("file", bytes(range(256)) * 1000, filename="a.jsonl")
    payload = form()
    await proxy.client.post("/v1/files?x=a%26b", data=payload)
    assert (vendor.last.path, vendor.last.raw) == ("/v1/files?x=a%26b", await payload.as_bytes())
    assert vendor.last.headers["Content-Type"] == payload.content_type


@pytest.mark.parametrize("method", ["GET", "DELETE"])
async def test_any_method_status_and_body_come_back(proxy, vendor, method):
    async def answer(request, body):
        return web.Response(status=307, body=b"\x00\xff", headers={"Location": "/elsewhere"})

    vendor.answer = answer
    response = await proxy.client.request(method, "/v1/files/f1", allow_redirects=False)
    assert (response.status, await response.read()) == (307, b"\x00\xff")
    assert [each.method for each in vendor.received] == [method]


async def test_a_download_that_breaks_off_does_not_look_whole(proxy, vendor):
    async def answer(request, body):
        stream = await open_stream(request)
        await stream.write(b"half")
        request.transport.close()
        return stream

    vendor.answer = answer
    with pytest.raises(aiohttp.ClientPayloadError):
        await (await proxy.client.get("/v1/files/f1/content")).read()


async def test_the_model_chooses_the_upstream(start_proxy, vendor, aiohttp_server):
    other = await Vendor().start(aiohttp_server)
    proxy = await start_proxy(
        upstreams={
            "main": {"base_url": vendor.url},
            "other": {"base_url": other.url.removesuffix("/v1"), "models": ["other-*"]},
        }
    )
    form = aiohttp.FormData({"model": "other-3"}, default_to_multipart=True)
    await proxy.chat(model="other-1")
    await proxy.client.post("/v1/embeddings", json={"model": "other-2", "input": "a"})
    await proxy.client.post("/v1/audio/transcriptions", data=form)
    await proxy.client.get("/v1/models/other-4")
    await proxy.client.get("/v1/models")
    assert [each.path for each in other.received] == [
        "/chat/completions",
        "/embeddings",
        "/audio/transcriptions",
        "/models/other-4",
        "/models",
    ]
    assert [each.path for each in vendor.received] == ["/v1/models"]


async def test_a_model_that_no_upstream_serves(start_proxy, vendor):
    response = await (await start_proxy({"models": ["only-this"]})).chat()
    assert (response.status, vendor.received) == (404, [])


@pytest.mark.parametrize("vectors", [1, 200_000])
async def test_embeddings_are_metered_and_count_against_a_budget(start_proxy, vendor, vectors):
    async def answer(request, _):
        return web.json_response({"data": [[0.123456]] * vectors, "usage": {"prompt_tokens": 1000}})

    vendor.answer = answer
    proxy = await start_proxy(apps={"default": {"budget": {"daily_usd": 0.002}}})
    for status in (200, 402):
        response = await proxy.client.post("/v1/embeddings", json={"model": "strong", "input": "x"})
        assert (response.status, bool(await response.read())) == (status, True)
    assert (proxy.entries[0].cost, proxy.entries[0].is_estimated) == (2_000_000, False)


async def test_a_streamed_completion_without_usage_is_estimated(proxy, vendor):
    vendor.answer = lambda request, _: respond(request, {"stream": True})
    await (
        await proxy.client.post("/v1/completions", json={"model": "strong", "prompt": "x"})
    ).read()
    entry = await proxy.booked()
    assert (entry.cost > 0, entry.is_estimated) == (True, True)


async def test_a_large_error_comes_back_as_it_is(start_proxy, vendor):
    async def answer(request, body):
        return web.Response(status=400, body=b"x" * 50_000)

    proxy, vendor.answer = await start_proxy(max_body_mb=0.01), answer
    response = await proxy.client.post("/v1/embeddings", json={"model": "strong", "input": "x"})
    assert (response.status, len(await response.read())) == (400, 50_000)
