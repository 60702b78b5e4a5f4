import asyncio
from collections import Counter

import openai
import pytest

from tests.support.clock import Clock
from tests.support.messages import chat, requests_of, user
from tests.support.vendor import bill_the_cap, failing

# A call for 1,000 tokens costs $0.01002.
ONE_CALL = 10_020_000


@pytest.fixture
def with_budget(start_proxy, vendor):
    vendor.answer = bill_the_cap

    def start(daily_usd, upstream=None, clock=None, **budget):
        apps = {"default": {"budget": {"daily_usd": daily_usd, **budget}}}
        return start_proxy(upstream, apps=apps, clock=clock or Clock())

    return start


async def statuses(calls):
    return Counter(response.status for response in await asyncio.gather(*calls))


async def test_many_calls_with_room_for_one(with_budget, vendor):
    proxy = await with_budget(0.015)
    assert await statuses(proxy.chat(max_tokens=1000) for _ in range(50)) == {200: 1, 402: 49}
    with pytest.raises(openai.APIStatusError, match="daily budget of the app") as refusal:
        await proxy.sdk().chat.completions.create(
            model="strong", messages=[user("Hm?")], max_tokens=1000
        )
    assert (refusal.value.code, len(vendor.received)) == ("budget_exceeded", 1)


async def test_two_replicas_never_pass_a_budget_and_use_most_of_it(
    start_replica, vendor, redis, postgres
):
    vendor.answer = bill_the_cap
    fleet = {"redis_url": redis.url, "ledger_url": postgres.new_database()}
    fleet["apps"] = {"default": {"budget": {"daily_usd": 0.5}}}
    pair = await asyncio.gather(start_replica(**fleet), start_replica(**fleet))
    counts = await statuses(replica.chat(max_tokens=1000) for replica in pair * 150)
    await asyncio.gather(*(replica.stop() for replica in pair))
    assert counts == {200: 49, 402: 251}
    assert pair[0].ledger()[1]["cost"] == 49 * ONE_CALL


async def test_a_call_waits_for_reservations_that_will_not_be_used(start_proxy):
    proxy = await start_proxy(apps={"default": {"budget": {"daily_usd": 0.25}}})
    assert await statuses(proxy.chat(max_tokens=10_000) for _ in range(20)) == {200: 20}


async def test_calls_with_no_cap_overshoot_by_their_own_excess(with_budget):
    proxy = await with_budget(0.035)
    assert await statuses(proxy.chat() for _ in range(20)) == {200: 4, 402: 16}


async def test_a_failed_call_costs_nothing(with_budget, vendor):
    proxy = await with_budget(0.015)
    vendor.answer = failing(400, times=3)
    assert [(await proxy.chat(max_tokens=1000)).status for _ in range(4)] == [400, 400, 400, 200]


async def test_a_budget_outlives_a_restart_and_ends_with_its_day(with_budget):
    first = await with_budget(0.015)
    await first.chat(max_tokens=1000)
    await first.client.close()
    second = await with_budget(0.015, clock=(clock := Clock()))
    assert (await second.chat(max_tokens=1000, headers={"x-tokenweir-skip": "all"})).status == 402
    clock.ahead = 86_400
    assert (await second.chat(max_tokens=1000)).status == 200


async def test_a_team_shares_its_budget(start_proxy, vendor):
    vendor.answer = bill_the_cap
    apps = {"a": {"team": "t"}, "b": {"team": "t"}}
    proxy = await start_proxy(apps=apps, teams={"t": {"budget": {"monthly_usd": 0.015}}})
    paths = ["/apps/a/v1", "/apps/b/v1", "/v1"]
    assert [(await proxy.chat(path=p, max_tokens=1000)).status for p in paths] == [200, 402, 200]


@pytest.mark.parametrize("allow_unpriced", [False, True])
async def test_a_spent_budget_closes_every_billable_path(with_budget, vendor, allow_unpriced):
    proxy = await with_budget(0.015, allow_unpriced=allow_unpriced)

    async def others():
        image = await proxy.client.post("/v1/images/generations", json={"model": "strong"})
        return [image.status, (await proxy.chat(model="unpriced")).status]

    vendor.answer = failing(500, times=0)
    assert await others() == [200 if allow_unpriced else 402] * 2
    vendor.answer = bill_the_cap
    await proxy.chat()
    vendor.answer = failing(500, times=0)
    assert await others() == [402, 402]
    assert (await proxy.client.get("/v1/files")).status == 200


@pytest.mark.parametrize(("when_spent", "model"), [("cheap_model", "cheap"), ("alert", "strong")])
async def test_other_ways_to_meet_a_spent_budget(with_budget, when_spent, model):
    proxy = await with_budget(0.015, {"cheap_model": "cheap"}, when_spent=when_spent)
    models = [(await (await proxy.chat(max_tokens=1000)).json())["model"] for _ in range(2)]
    assert models == ["strong", model]


async def test_summaries_count_against_a_budget(with_budget, vendor):
    proxy = await with_budget(100, {"cheap_model": "cheap"})
    for messages in requests_of(chat(24)):
        await proxy.chat(messages, max_tokens=200)
        await proxy.settle()
    assert any(entry.kind == "history" for entry in proxy.entries)
    assert list(proxy.services.budgets._spent.values()) == [sum(e.cost for e in proxy.entries)]


async def test_the_larger_of_two_caps_is_reserved(with_budget):
    proxy = await with_budget(0.015)
    assert (await proxy.chat(max_tokens=10, max_completion_tokens=30_000)).status == 402


async def test_an_unpriced_cheap_model_costs_the_saving_and_not_the_request(with_budget):
    proxy = await with_budget(1, {"cheap_model": "unpriced"})
    await proxy.chat(max_tokens=10)  # routing waits until the requested model has answered
    response = await proxy.chat([user("tell me a joke")], max_tokens=10)
    assert (response.status, (await response.json()).get("model")) == (200, "strong")
    assert "fell_back" in await proxy.metrics()
