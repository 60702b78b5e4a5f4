"""The ledger and a budget against a vendor's own bill, with clients that behave badly."""

import asyncio
import contextlib
import json
import random

import aiohttp
import pytest
from aiohttp import web

from tests.support.apis import IMAGE, PATHS, body_for, stream_parts, whole_reply
from tests.support.messages import prose
from tests.support.processes import until
from tests.support.vendor import open_stream

BUDGET_USD, CALLS, IMAGE_TOKENS = 1.5, 400, 2500


class BillingVendor:
    """Bills every call in full as it arrives, whether or not anybody reads the reply."""

    def __init__(self):
        self.nanos = {}

    async def answer(self, request, _):
        body, path = json.loads(await request.read()), request.path.removeprefix("/v1/")
        rng, raw = random.Random(body["user"]), json.dumps(body)
        input = len(raw.replace(IMAGE[:4000], "").split()) + IMAGE_TOKENS * ("QUJD" in raw)
        cap = 0 if path == "embeddings" else body.get("max_tokens") or body["max_output_tokens"]
        output = rng.choice([cap, cap, cap // 10])
        self.nanos[body["user"]] = 2000 * input + 10_000 * output
        await asyncio.sleep(rng.choice([0, 0, 0, 0.02, 0.02, 2]))
        if not body.get("stream"):
            return web.json_response(whole_reply(path, "Blue.", input, output))
        response = await open_stream(request)
        with contextlib.suppress(ConnectionError):
            for part in stream_parts(path, "Blue.", input, output):
                await response.write(part)
                await asyncio.sleep(rng.choice([0, 0.01, 0.03, 0.03, 0.5]))
        return response


async def call(proxy, number, rng):
    path = rng.choice([*PATHS, *PATHS, "completions", "embeddings"])
    image = IMAGE[:4000] if rng.random() < 0.3 else None
    stream = path != "embeddings" and rng.random() < 0.6
    text, cap = prose(number, rng.choice([5, 500])), rng.choice([50, 1000, 3000])
    body = body_for(path, text, cap, image, stream=stream, user=str(number))
    with contextlib.suppress(TimeoutError, aiohttp.ClientError):
        async with asyncio.timeout(rng.choice([0.02, 0.05, 0.1, 30, 30, 30])):
            async with proxy.client.post(f"/v1/{path}", json=body) as response:
                for _ in range(rng.choice([1, 2, 3, 99, 99])):
                    await response.content.readany()


@pytest.mark.parametrize("seed", [1, 2])
async def test_the_bill_stays_within_the_budget_and_the_ledger_follows_it(
    start_proxy, vendor, seed
):
    billing, rng, slots = BillingVendor(), random.Random(seed), asyncio.Semaphore(20)
    vendor.answer = billing.answer
    apps = {"default": {"budget": {"daily_usd": BUDGET_USD}}}
    proxy = await start_proxy({"timeouts": {"first_byte_seconds": 0.5}}, apps=apps)

    async def in_turn(number, rng):
        async with slots:
            await call(proxy, number, rng)

    await asyncio.gather(*(in_turn(n, random.Random(rng.random())) for n in range(CALLS)))
    await until(lambda: not proxy.services.in_flight.requests)
    outcomes = {entry.outcome for entry in proxy.entries}
    assert outcomes >= {"ok", "client_left", "upstream_timeout", "budget_exceeded"}
    assert BUDGET_USD / 2 < sum(billing.nanos.values()) / 1e9 <= BUDGET_USD
    reported = [entry for entry in proxy.entries if entry.cost and not entry.is_estimated]
    assert len(reported) > 20
    assert [entry.cost for entry in reported] == [billing.nanos[e.end_user] for e in reported]
    assert {entry.end_user for entry in proxy.entries if entry.cost} >= billing.nanos.keys()
