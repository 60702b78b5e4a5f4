"""The mock vendor and the bare relay: `python -m benchmarks.servers vendor|relay PORT [URL]`."""

import asyncio
import contextlib
import re
import sys

import aiohttp
import orjson
import uvloop
from aiohttp import web

from tests.support.vendor import DONE, completion, event, open_stream
from tests.support.vendor import USAGE as CHAT_USAGE

CHUNKS = 200
TEXT = "A short reply of a dozen words or so."
USAGE = {"input_tokens": 1000, "output_tokens": 12}
REPLIES = {
    "completions": completion(TEXT, model="gpt-4o"),
    "responses": {
        "status": "completed",
        "output": [{"type": "message", "content": [{"type": "output_text", "text": TEXT}]}],
        "usage": USAGE,
    },
    "embeddings": {"data": [{"embedding": [0.5] * 1536}], "usage": {"prompt_tokens": 1000}},
    "messages": {"id": "msg_1", "model": "claude", "stop_reason": "end_turn", "usage": USAGE}
    | {"content": [{"type": "text", "text": TEXT}]},
}
BODIES = {name: orjson.dumps(reply) for name, reply in REPLIES.items()}


async def vendor(request):
    is_stream = False
    while piece := await request.content.readany():
        is_stream |= len(piece) < 2000 and re.search(rb'"stream": ?true', piece) is not None
    if not is_stream:
        body = BODIES.get(request.path.rpartition("/")[2], b"{}")
        return web.Response(body=body, content_type="application/json")
    response, word = await open_stream(request), event(" word", usage=None)
    with contextlib.suppress(ConnectionError):
        for _ in range(CHUNKS):
            await response.write(word)
            await asyncio.sleep(0.001)  # or the network would join the chunks
        await response.write(event(finish="stop") + event(choices=[], usage=CHAT_USAGE) + DONE)
    return response


def bare_relay(upstream):
    """The least that a proxy which reads its requests can do: parse, write out and forward."""
    http = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))
    headers = {"Content-Type": "application/json"}

    async def relay(request):
        if request.method == "GET":
            return web.Response()
        body = orjson.dumps(orjson.loads(await request.read()))
        async with http.post(upstream + request.path, data=body, headers=headers) as reply:
            if "Content-Length" in reply.headers:
                return web.Response(body=await reply.read(), headers=headers)
            response = await open_stream(request)
            with contextlib.suppress(ConnectionError):
                async for chunk in reply.content.iter_any():
                    await response.write(chunk)
            return response

    app = web.Application(client_max_size=2**26)
    app.router.add_post("/v1/chat/completions", relay)
    app.router.add_get("/healthz", relay)
    return web.AppRunner(app, access_log=None)


async def main(kind, port, upstream=None):
    is_vendor = kind == "vendor"
    runner = (
        web.ServerRunner(web.Server(vendor, access_log=None)) if is_vendor else bare_relay(upstream)
    )
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", int(port)).start()
    await asyncio.Event().wait()


if __name__ == "__main__":
    uvloop.run(main(*sys.argv[1:]))
