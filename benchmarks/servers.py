"""The mock vendor and the bare relay: `python -m benchmarks.servers vendor|relay PORT [URL]`."""

import asyncio
import sys

import aiohttp
import orjson
import uvloop
from aiohttp import web

REPLY = orjson.dumps(
    {
        "id": "chatcmpl-1",
        "object": "chat.completion",
        "created": 1_800_000_000,
        "model": "strong",
        "choices": [
            {
                "index": 0,
                "message": {
                    "role": "assistant",
                    "content": "A short reply of a dozen words or so.",
                },
                "finish_reason": "stop",
            }
        ],
        "usage": {"prompt_tokens": 1000, "completion_tokens": 12, "total_tokens": 1012},
    }
)


async def vendor(request):
    while await request.content.readany():
        pass
    return web.Response(body=REPLY, content_type="application/json")


def bare_relay(upstream):
    """The least that a proxy which reads its requests can do: parse, write out and forward."""
    http = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))
    headers = {"Content-Type": "application/json"}

    async def relay(request):
        if request.method == "GET":
            return web.Response()
        body = orjson.dumps(orjson.loads(await request.read()))
        async with http.post(upstream + request.path, data=body, headers=headers) as reply:
            return web.Response(body=await reply.read(), headers=headers)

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
