"""A soak with faults, then many open streams: `python -m benchmarks.steadiness [--minutes 15]`."""

import argparse
import asyncio
import itertools
import json
import random
import resource
import tempfile
import time
from collections import Counter
from pathlib import Path

import aiohttp
import psutil
import uvloop
from aiohttp import web

from benchmarks.rig import show, show_head
from tests.support.messages import calling, chat, orders, requests_of, result, user
from tests.support.replicas import Replica
from tests.support.vendor import DONE, USAGE, event, open_stream, respond
from tokenweir.demo.vendor import on_loopback

STREAMS, STREAM_BYTES, CALLERS = 2000, 600_000, 24
FAULTS = {"none": 90, "500": 2, "429": 2, "garbage": 1, "reset": 2, "half": 2, "silence": 1}


class Vendor:
    def __init__(self):
        self.open_streams, self.all_open = 0, asyncio.Event()

    async def answer(self, request):
        body = await request.json()
        try:
            return await (self._long if body.get("long") else self._faulty)(request, body)
        except ConnectionError:
            return web.Response()

    async def _long(self, request, body):
        response, piece = await open_stream(request), event("word " * 2000)
        self.open_streams += 1
        if self.open_streams == STREAMS:
            self.all_open.set()
        await self.all_open.wait()
        for _ in range(STREAM_BYTES // len(piece)):
            await response.write(piece)
        await response.write(event(finish="stop") + event(choices=[], usage=USAGE) + DONE)
        return response

    async def _faulty(self, request, body):
        [fault] = random.choices(list(FAULTS), list(FAULTS.values()))
        if fault == "none":
            return await respond(request, body, "They spoke about gardens.")
        if fault.isdigit():
            return web.Response(status=int(fault))
        if fault == "garbage":
            return web.Response(body=random.randbytes(500), content_type="application/json")
        if fault == "half":
            await (await open_stream(request)).write(event("Well")[:-20])
        await asyncio.sleep(3 if fault == "silence" else 0)
        if request.transport:
            request.transport.abort()
        return web.Response()


async def many_streams(http, replica, process):
    async def read(number):
        body = {
            "model": "gpt-4o",
            "messages": [user(f"Story {number}?")],
            "stream": True,
            "long": True,
        }
        async with http.post(f"{replica.url}/v1/chat/completions", json=body) as response:
            last = await response.content.readany()
            if number % 10 == 0:
                response.close()
                return "left"
            await asyncio.sleep(10 if number % 10 < 4 else 0)
            async for piece in response.content.iter_any():
                last = last[-20:] + piece
            return "complete" if last.endswith(DONE) else "broken"

    reading, peak = asyncio.gather(*map(read, range(STREAMS))), 0
    while not reading.done():
        peak = max(peak, process.memory_info().rss)
        await asyncio.wait([reading], timeout=0.2)
    print(f"{STREAMS:,} streams, 30% of them read slowly: {dict(Counter(reading.result()))}")
    print(f"Peak memory: {peak / 2**20:.0f} MB")


async def soak(http, replica, process, minutes):
    seeds, statuses, ends_at = itertools.count(), Counter(), time.monotonic() + 60 * minutes

    async def converse():
        while time.monotonic() < ends_at:
            messages = chat(14, seed=(seed := next(seeds)))
            messages[2:2] = [calling("list_orders", {"of": seed}), result(orders(20 + seed % 20))]
            for asked in requests_of(messages):
                fields = {"stream": seed % 2 == 0, "temperature": seed % 3}
                statuses[(await replica.chat(asked, model="gpt-4o", **fields)).status] += 1
                await asyncio.sleep(0.02)

    show_head("Minute", "Requests", "Memory, MB", "Open files", "Threads")
    callers = asyncio.gather(*(converse() for _ in range(CALLERS)))
    for minute in itertools.count(1):
        await asyncio.wait([callers], timeout=60)
        if callers.done():
            await asyncio.sleep(35)  # until idle connections are closed
        megabytes = round(process.memory_info().rss / 2**20)
        show(minute, statuses.total(), megabytes, process.num_fds(), process.num_threads())
        if callers.done():
            break
    await callers
    print(f"\nStatuses: {dict(statuses)}")
    return statuses.total()


async def main(minutes):
    app = web.Application()
    app.router.add_post("/v1/chat/completions", Vendor().answer)
    connector = aiohttp.TCPConnector(limit=0)
    async with on_loopback(app) as url, aiohttp.ClientSession(connector=connector) as http:
        with tempfile.TemporaryDirectory() as folder:
            upstream = {
                "base_url": f"{url}/v1",
                "cheap_model": "gpt-4o-mini",
                "prompt_cache": "none",
            }
            # A small store fills early, so that any growth after that is a leak.
            settings = {"upstreams": {"mock": upstream}, "state_mb": 8}
            replica = await Replica(Path(folder), http, settings).start()
            try:
                process = psutil.Process(replica.process.pid)
                sent = STREAMS + await soak(http, replica, process, minutes)
                tasks = await replica.metric("tasks")
                await many_streams(http, replica, process)
            finally:
                await replica.stop()
            rows = replica.ledger()[0]
            print(f"{sent:,} requests; {len(rows):,} ledger rows, {len(set(rows)):,} distinct")
            logged = [json.loads(line) for line in replica.log.splitlines() if line[:1] == "{"]
            print(f"Tasks left: {tasks:.0f}. Crashes logged: {sum('where' in e for e in logged)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=15)
    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
    uvloop.run(main(parser.parse_args().minutes))
