import asyncio
import json
import socket

import pytest
from aiohttp import web

from tests.support.messages import user
from tests.support.processes import until
from tests.support.vendor import completion, event, open_stream, respond


@pytest.fixture
async def post():
    """Sends a request, or its start, and reads nothing."""
    writers = []

    async def post(port, body, length=None, path="/v1/chat/completions"):
        connection = socket.socket()
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        connection.connect(("127.0.0.1", port))
        reader, writer = await asyncio.open_connection(sock=connection)
        head = f"POST {path} HTTP/1.1\r\nHost: x\r\nContent-Length: {length or len(body)}\r\n\r\n"
        writer.write(head.encode() + body)
        writers.append(writer)
        return reader, writer

    yield post
    for writer in writers:
        writer.transport.abort()


def request_body(**fields):
    return json.dumps({"model": "strong", "messages": [user("Why?")], **fields}).encode()


async def endless(request, body):
    response = await open_stream(request)
    while True:
        await response.write(event("word " * 10_000))


@pytest.mark.parametrize("setting", ["upload_idle_seconds", "upload_seconds"])
async def test_unfinished_uploads_give_their_memory_back(start_proxy, post, setting):
    proxy = await start_proxy(max_in_flight_mb=1, client_timeouts={setting: 1})
    stalled = [await post(proxy.client.port, b" " * 2**18, 2**20) for _ in range(4)]
    await until(lambda: proxy.services.in_flight.bytes == 2**20)
    assert (await proxy.chat()).status == 503
    for reader, _ in stalled:
        assert b" 408 " in await reader.readline()
    assert ((await proxy.chat()).status, proxy.services.in_flight.bytes) == (200, 0)


async def test_an_unfinished_sign_in_is_ended(start_proxy, post):
    proxy = await start_proxy(client_timeouts={"upload_idle_seconds": 0.1})
    reader, _ = await post(proxy.client.port, b"token=", 100, "/dashboard")
    assert b" 408 " in await reader.readline()


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/completions"])
@pytest.mark.parametrize(
    "settings",
    [
        {"upstream": {"timeouts": {"total_seconds": 1}}},
        {"client_timeouts": {"read_idle_seconds": 0.3}},
    ],
    ids=str,
)
async def test_a_client_that_stops_reading_is_dropped(start_proxy, vendor, post, settings, path):
    vendor.answer = endless
    proxy = await start_proxy(apps={"default": {"budget": {"daily_usd": 1000}}}, **settings)
    await post(proxy.client.port, request_body(stream=True, max_tokens=100), path=path)
    assert (await proxy.booked()).outcome in ("client_left", "upstream_timeout")
    assert proxy.services.in_flight.requests == 0


async def test_the_real_server_drops_it_too(start_replica, vendor, post):
    vendor.answer = endless
    replica = await start_replica({"timeouts": {"total_seconds": 1}})
    await post(replica.port, request_body(stream=True))
    await until(lambda: vendor.received)
    await asyncio.wait_for(replica.stop(), 20)  # it waits for every request in flight
    assert len(replica.ledger()[0]) == 1


async def test_an_unread_whole_reply_is_dropped(start_proxy, vendor, post):
    async def answer(request, body):
        return web.json_response(completion("x" * 2**24))

    vendor.answer = answer
    proxy = await start_proxy(client_timeouts={"read_idle_seconds": 0.3})
    await post(proxy.client.port, request_body())
    await proxy.booked()
    await until(lambda: not proxy.client.server.runner.server.connections)


async def test_waiting_for_the_vendor_is_not_held_against_the_client(start_proxy, vendor, post):
    release = asyncio.Event()

    async def answer(request, body):
        await release.wait()
        return await respond(request, body)

    vendor.answer = answer
    short = dict.fromkeys(("upload_idle_seconds", "read_idle_seconds"), 0.3)
    proxy = await start_proxy(client_timeouts=short)
    waiting = asyncio.create_task(proxy.chat(stream=True))
    await until(lambda: vendor.received)
    stalled, _ = await post(proxy.client.port, b"{", 100)
    assert b" 408 " in await stalled.readline()
    release.set()
    assert (await waiting).status == 200
