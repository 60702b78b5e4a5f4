import pytest
from aiohttp import web

from tests.support.messages import calling, chat, orders, prose, result, system, user
from tests.support.vendor import completion


def billing(vendor, usage, **fields):
    async def answer(request, body):
        return web.json_response(completion(usage=usage) | fields)

    vendor.answer = answer


@pytest.mark.parametrize(("tier", "share"), [("default", 1), ("flex", 0.5)])
async def test_each_token_is_priced_once_in_its_bucket_and_tier(proxy, vendor, tier, share):
    details = {"cached_tokens": 257_955, "cache_write_tokens": 5000}
    usage = {"prompt_tokens": 262_960, "completion_tokens": 100, "prompt_tokens_details": details}
    billing(vendor, usage, service_tier=tier)
    await proxy.chat(model="gpt-6.2-sol")
    entry = await proxy.booked()
    assert entry.cost == share * (5 * 2000 + 257_955 * 100 + 5000 * 2500 + 100 * 10_000)
    assert (entry.baseline, entry.saved) == (entry.cost, {})


@pytest.mark.parametrize(("model", "is_estimated"), [("gpt-6-luna", False), ("cheap", True)])
async def test_a_tier_with_no_listed_price_is_an_estimate(proxy, vendor, model, is_estimated):
    billing(vendor, {"prompt_tokens": 1000}, service_tier="flex")
    await proxy.chat(model=model)
    entry = await proxy.booked()
    assert (entry.cost, entry.is_estimated) == (50_000, is_estimated)


async def test_the_vendors_own_discount_is_not_our_saving(start_proxy, vendor):
    proxy = await start_proxy({"prompt_cache": "automatic"})
    details = {"cached_tokens": 20_000}
    billing(vendor, {"prompt_tokens": 20_200, "prompt_tokens_details": details})
    await proxy.chat([*chat(1, 10_000), user("List them."), calling("list"), result(orders())])
    entry = await proxy.booked()
    assert 0 < entry.saved["clean"] == entry.baseline - entry.cost < entry.cost / 10


async def test_a_price_in_another_currency(start_proxy):
    prices = {"strong": {"input": 14, "output": 70, "currency": "CNY"}}
    proxy = await start_proxy(currency={"code": "CNY", "per_usd": 7}, prices=prices)
    await proxy.chat()
    totals = (await (await proxy.client.get("/api/report")).json())["totals"]
    assert (totals["cost_usd"], totals["cost_cny"]) == (0.0025, 0.0175)


async def test_shadow_counts_on_a_prefix_that_other_conversations_keep_cached(start_proxy, vendor):
    billing(vendor, None)
    proxy = await start_proxy({"prompt_cache": "markers"}, mode="shadow")
    for number in range(3):
        await proxy.chat([system(prose(0, 2000)), user(f"Question {number}?")])
    _, written, read = (entry.shadow_saved.get("prompt_cache", 0) for entry in proxy.entries)
    assert written < 0 < 0.9 * proxy.entries[-1].cost < read
