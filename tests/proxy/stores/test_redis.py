"""Two replicas on one Redis, and what an outage does to them."""

import asyncio
from collections import Counter
from itertools import pairwise

import pytest

from tests.support.messages import chat, requests_of, text_of
from tests.support.processes import until
from tests.support.vendor import bill_the_cap, respond


@pytest.fixture
def start_pair(start_proxy, redis, tmp_path):
    async def start(upstream=None, **settings):
        shared = {"redis_url": redis.url, **settings}
        return [await start_proxy(upstream, data_dir=tmp_path / name, **shared) for name in "ab"]

    return start


async def test_an_alternating_conversation_is_summarised_once_and_only_grows(start_pair, vendor):
    async def answer(request, body):
        return await respond(request, body, "They spoke about gardens.")

    vendor.answer = answer
    pair = await start_pair(
        {"cheap_model": "cheap"}, policies={"history": {"min_gain_tokens": 1250}}
    )
    for turn, messages in enumerate(requests_of(chat(24))):
        replica = pair[turn % 2]
        await replica.chat(messages)
        await replica.settle()
        await replica.services.store.get_many([b"flushed"])
    bodies = [each.body for each in vendor.received]
    prompts = [body["messages"] for body in bodies if body["model"] == "strong"]
    breaks = [after for before, after in pairwise(prompts) if after[: len(before)] != before]
    assert (len(bodies) - len(prompts), len(breaks)) == (1, 1)
    assert "They spoke about gardens." in text_of(prompts[-1])


async def test_replicas_share_a_call_and_a_rate_limit(start_pair, vendor):
    vendor.answer = bill_the_cap
    pair = await start_pair(apps={"default": {"limits": {"requests_per_minute": 6}}})
    responses = await asyncio.gather(*(replica.chat(temperature=0) for replica in pair * 5))
    assert Counter(response.status for response in responses) == {200: 6, 429: 4}
    assert len(vendor.received) == 1


@pytest.mark.parametrize(("fail", "mend"), [("kill", "start"), ("hang", "resume")])
async def test_an_outage_under_load_fails_no_request(start_pair, redis, fail, mend):
    limited = {"budget": {"daily_usd": 1000}, "limits": {"requests_per_minute": 10**6}}
    pair = await start_pair(apps={"default": limited})
    statuses, problems = Counter(), [replica.services.health.problems for replica in pair]

    async def keep_calling(replica, seed):
        while True:
            response = await replica.chat(
                chat(2, seed=(seed, statuses.total()))[:-1], temperature=0
            )
            statuses[response.status] += 1
            await response.read()

    async def serves_a_hundred():
        count = statuses.total()
        await until(lambda: statuses.total() > count + 100)

    load = asyncio.gather(*(keep_calling(replica, n) for n, replica in enumerate(pair * 4)))
    await serves_a_hundred()
    getattr(redis, fail)()
    await until(lambda: all("store" in each for each in problems))
    await serves_a_hundred()
    getattr(redis, mend)()
    await until(lambda: not any(problems))
    await serves_a_hundred()
    load.cancel()
    await asyncio.wait([load])
    assert set(statuses) == {200}
    assert redis.run("DBSIZE") > 200


async def test_a_budget_goes_on_from_what_was_known_and_refills_an_empty_redis(
    start_pair, redis, vendor
):
    vendor.answer = bill_the_cap
    first, second = await start_pair(apps={"default": {"budget": {"daily_usd": 0.055}}})

    async def statuses(replica, count):
        return [(await replica.chat(max_tokens=1000)).status for _ in range(count)]

    assert await statuses(second, 2) + await statuses(first, 1) == [200] * 3
    redis.kill()
    assert await statuses(first, 3) == [200, 200, 402]
    redis.start()
    await until(lambda: not first.services.health.problems and not second.services.health.problems)
    assert await statuses(first, 1) + await statuses(second, 1) == [402, 402]
