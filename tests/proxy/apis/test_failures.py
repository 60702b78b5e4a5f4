"""Success is judged by the body, and not by the status or the content type."""

import asyncio
import json

import pytest
from aiohttp import web

from tests.support.apis import PATHS, body_for, sse, stream_parts, whole_reply
from tests.support.vendor import open_stream
from tokenweir.pipeline import retries

on_every_path = pytest.mark.parametrize("path", PATHS)
STREAMED = {"stream": True, "stream_options": {"include_usage": True}}
OVERLOADED = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}


@pytest.fixture(autouse=True)
def quick_backoff(monkeypatch):
    monkeypatch.setattr(retries, "BACKOFF_SECONDS", 0.001)


def in_turn(*bodies, content_type="text/event-stream"):
    """Answers 200 with each body, and then always with the last."""
    waiting = list(bodies)

    async def answer(request, _):
        body = waiting.pop(0) if waiting[1:] else waiting[0]
        if isinstance(body, dict):
            return web.json_response(body)
        return web.Response(body=body, content_type=content_type)

    return answer


@on_every_path
@pytest.mark.parametrize("stream", [False, True])
async def test_an_error_in_a_200_is_retried_and_not_charged(proxy, vendor, path, stream):
    parts = stream_parts(path, "Blue.")
    failed, good = OVERLOADED, whole_reply(path, "Blue.")
    if stream:
        failed, good = parts[0] + b": ping\n\n" + sse(OVERLOADED), b"".join(parts)
    vendor.answer = in_turn(failed, good)
    response = await proxy.client.post(f"/v1/{path}", json=body_for(path, stream=stream))
    text, entry = await response.text(), await proxy.booked()
    assert ("Blue." in text, "Overloaded" in text) == (True, False)
    assert (entry.attempts, entry.outcome, entry.cost) == (2, "ok", 2_500_000)


@pytest.mark.parametrize(
    ("body", "status"),
    [
        ({"error": {"message": "no"}}, 502),
        ({"error": "no"}, 502),
        ({"error": {"message": "no", "code": 429}}, 429),
        ({"choices": [{"error": {"message": "no", "code": 503}, "message": {"content": ""}}]}, 503),
        (sse(OVERLOADED), 529),
        (sse({"type": "error", "code": "invalid_prompt", "message": "no"}), 400),
        (sse({"type": "response.failed", "response": {"error": {"code": "server_error"}}}), 502),
    ],
)
async def test_it_gets_its_status_and_is_never_served_again(start_proxy, vendor, body, status):
    proxy, vendor.answer = await start_proxy({"retries": 0}), in_turn(body)
    for count in (1, 2):
        response = await proxy.chat(temperature=0, **STREAMED if isinstance(body, bytes) else {})
        assert (response.status, "error" in await response.json()) == (status, True)
        entry = await proxy.booked(count)
        assert (entry.outcome, entry.cost, len(vendor.received)) == ("upstream_error", 0, count)


async def test_it_fails_over(start_proxy, vendor):
    vendor.answer = in_turn(sse(OVERLOADED), b"".join(stream_parts("chat/completions", "Blue.")))
    proxy = await start_proxy({"retries": 0, "failover": {"model": "cheap"}})
    assert "Blue." in await (await proxy.chat(stream=True)).text()
    assert vendor.last.body["model"] == "cheap"


@on_every_path
async def test_an_error_after_content_is_passed_on_and_charged(proxy, vendor, path):
    vendor.answer = in_turn(b"".join(stream_parts(path, "Blue.")[:2]) + sse(OVERLOADED))
    response = await proxy.client.post(f"/v1/{path}", json=body_for(path, stream=True))
    assert "Overloaded" in await response.text()
    entry = await proxy.booked()
    assert (entry.attempts, entry.outcome, entry.cost > 0) == (1, "upstream_error", True)


@on_every_path
@pytest.mark.parametrize("content_type", ["application/json", "text/plain"])
async def test_a_stream_under_another_content_type_is_a_stream(proxy, vendor, path, content_type):
    events = b"retry: 3000\n\n" + b"".join(stream_parts(path, "Blue."))
    vendor.answer = in_turn(events, content_type=content_type)
    response = await proxy.client.post(f"/v1/{path}", json=body_for(path, stream=True))
    assert (response.content_type, "Blue." in await response.text()) == ("text/event-stream", True)
    entry = await proxy.booked()
    assert (entry.usage.output, entry.is_estimated) == (50, False)


async def test_a_whole_reply_labelled_as_a_stream_is_whole(proxy, vendor):
    vendor.answer = in_turn(json.dumps(whole_reply("chat/completions", "Blue.")).encode())
    assert (await (await proxy.chat()).json())["choices"][0]["message"]["content"] == "Blue."
    assert (await proxy.booked()).outcome == "ok"


async def test_a_content_filters_notice_is_no_error(proxy, vendor):
    notice = {"content_filter_result": {"error": {"code": "content_filter_error"}}}
    first, *rest = stream_parts("chat/completions", "Blue.")
    vendor.answer = in_turn(first + sse({"choices": [{"index": 0, **notice}]}) + b"".join(rest))
    await (await proxy.chat(stream=True)).read()
    assert (await proxy.booked()).outcome == "ok"


@pytest.mark.parametrize("stream", [False, True])
async def test_a_translated_error_in_a_200_is_an_error_too(start_proxy, vendor, stream):
    failed = stream_parts("messages", "")[0] + sse({"type": "ping"}, OVERLOADED)
    proxy = await start_proxy({"kind": "anthropic", "retries": 0})
    vendor.answer = in_turn(failed if stream else OVERLOADED)
    assert ((await proxy.chat(stream=stream)).status, (await proxy.booked()).cost) == (529, 0)


@pytest.mark.parametrize(
    "opening",
    [
        sse({"type": "content_block_start", "content_block": {"type": "text", "text": ""}}),
        sse({"type": "response.output_item.added", "item": {"type": "message", "content": []}}),
    ],
)
@pytest.mark.parametrize("error", [sse(OVERLOADED), json.dumps(OVERLOADED).encode()])
async def test_an_empty_block_is_no_content(start_proxy, vendor, opening, error):
    proxy, vendor.answer = await start_proxy({"retries": 0}), in_turn(opening + error)
    assert (await proxy.client.post("/v1/messages", json=body_for("messages"))).status == 529


async def test_an_error_too_late_to_retry_is_free_if_nothing_was_written(
    proxy, vendor, monkeypatch
):
    async def answer(request, _):
        stream = await open_stream(request)
        await stream.write(stream_parts("messages", "")[0])
        await has_status.wait()
        await stream.write(sse(OVERLOADED))
        return stream

    monkeypatch.setattr("tokenweir.upstreams.response._OPENING_SECONDS", 0.01)
    vendor.answer, has_status = answer, asyncio.Event()
    response = await proxy.client.post("/v1/messages", json=body_for("messages", stream=True))
    has_status.set()
    assert "Overloaded" in await response.text()
    entry = await proxy.booked()
    assert (entry.outcome, entry.cost) == ("upstream_error", 0)


async def test_a_relayed_stream_that_stops_short_is_booked_as_broken(proxy, vendor):
    vendor.answer = in_turn(b"".join(stream_parts("messages", "Blue.")[:2]))
    await (await proxy.client.post("/v1/messages", json=body_for("messages"))).read()
    assert (await proxy.booked()).outcome == "upstream_broke_off"


@on_every_path
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("lines", [1, 20_000])
async def test_a_web_page_is_a_failure_that_names_its_cause(proxy, vendor, path, stream, lines):
    vendor.answer = in_turn(
        b"\n<!doctype html>" + b"<p>Sign in\n" * lines, content_type="text/html"
    )
    response = await proxy.client.post(f"/v1/{path}", json=body_for(path, stream=stream))
    assert (response.status, "base_url" in await response.text()) == (502, True)
    entry = await proxy.booked()
    assert (entry.outcome, entry.cost or 0) == ("upstream_error", 0)
