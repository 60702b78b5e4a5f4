import pytest
from aiohttp import web

from tests.support import model
from tests.support.messages import calling, chat, orders, prose, result, system, user
from tests.support.vendor import DONE, completion, event, open_stream
from tokenweir_policies.core.costs import Usage


def billing(vendor, usage, **fields):
    async def answer(request, body):
        return web.json_response(completion(usage=usage, model=body["model"]) | fields)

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


CLEANABLE = [user("List them."), calling("list"), result(orders())]
USAGE = {"prompt_tokens": 3000, "completion_tokens": 100}
SEARCHED = {"server_tool_use": {"web_search_requests": 2}}


async def booked_twice(proxy, vendor, messages, more, model="strong", **fields):
    """The entries of a plain reply, and of one with `more` usage and `fields`."""
    for number, (usage, reply) in enumerate([(USAGE, {}), (USAGE | more, fields)]):
        billing(vendor, usage, **reply)
        await proxy.chat(messages, model=model, key=f"sk-{number}")
        await proxy.booked(number + 1)
    return proxy.entries


@pytest.mark.parametrize(
    ("more", "factor", "fee"),
    [
        (SEARCHED, 1, 20_000_000),
        ({"speed": "fast"}, 2, 0),
        ({"inference_geo": "us"} | SEARCHED, 1.1, 20_000_000),
        ({"iterations": [{"type": "compaction", "input_tokens": 1000}]}, 1, 2_000_000),
        ({"cost": 0.0035}, 0.5, 0),
        ({"cost": 0.027}, 1, 20_000_000),
    ],
)
async def test_a_surcharge_is_no_policys_loss(proxy, vendor, more, factor, fee):
    plain, other = await booked_twice(proxy, vendor, CLEANABLE, more)
    assert other.cost == pytest.approx(plain.cost * factor + fee)
    assert other.saved == {"clean": pytest.approx(plain.saved["clean"] * factor)}
    assert other.baseline == other.cost + other.saved["clean"] > other.cost


async def test_a_routed_calls_baseline_has_the_same_terms_and_fees(start_proxy, vendor):
    proxy = await start_proxy({"cheap_model": "cheap"}, policies={"routing": {"everything": True}})
    plain, other = await booked_twice(proxy, vendor, [user("Hello!")], SEARCHED | {"speed": "fast"})
    assert (other.served_model, other.saved) == ("cheap", {"routing": 2 * plain.saved["routing"]})
    assert other.baseline == 2 * plain.baseline + 20_000_000


@pytest.mark.parametrize(
    ("requested", "answered"),
    [("gpt-4o", "gpt-4o-2024-08-06"), ("gpt-6.2-sol", "gpt-6-luna"), ("deployment", "gpt-6-luna")],
)
async def test_the_vendors_choice_of_model_is_not_our_saving(proxy, vendor, requested, answered):
    billing(vendor, USAGE, model=answered)
    for number, name in enumerate([answered, requested]):
        await proxy.chat(CLEANABLE, model=name)
        await proxy.booked(number + 1)
    direct, other = ((each.cost, each.baseline, each.saved) for each in proxy.entries)
    assert direct == other


async def test_the_fallback_price_lets_a_new_model_through_a_budget(start_proxy):
    apps = {"shop": {"budget": {"daily_usd": 1}}}
    proxy = await start_proxy(apps=apps, fallback_price={"input": 5, "output": 20})
    assert (await proxy.chat(path="/apps/shop/v1", model="new")).status == 200
    entry = await proxy.booked()
    assert (entry.cost, entry.is_estimated) == (6_000_000, True)


async def book_each_form(proxy, name, endpoints):
    """Sends one conversation to each endpoint, whole and streamed."""
    for endpoint in endpoints:
        for stream in (False, True):
            said = {"input" if endpoint == "responses" else "messages": [user("Where is it?")]}
            body = {"model": name, "stream": stream, **said}
            body |= {} if endpoint == "responses" else {"max_tokens": 500}
            count = len(proxy.entries) + 1
            headers = {"Authorization": "Bearer sk-caller"}
            await (await proxy.client.post(f"/v1/{endpoint}", json=body, headers=headers)).read()
            await proxy.booked(count)
    return proxy.entries


async def test_every_form_of_a_conversation_is_booked_at_the_same_cost(proxy, vendor):
    details = {"cached_tokens": 800, "cache_write_tokens": 100}
    as_chat = {"prompt_tokens": 1000, "completion_tokens": 50, "prompt_tokens_details": details}
    as_responses = {"input_tokens": 1000, "output_tokens": 50, "input_tokens_details": details}

    async def answer(request, _):
        body = await request.json()
        if request.path.endswith("messages"):
            message = model.message_of({"type": "text", "text": "Oslo."}) | {"model": "strong"}
            return await model.as_anthropic(request, body, message)
        if request.path.endswith("responses"):
            reply = model.response_of("Oslo.", usage=as_responses)
            if body["stream"]:
                return await model.send_events(request, model.response_events(reply))
            return web.json_response(reply)
        if not body["stream"]:
            return web.json_response(completion(usage=as_chat))
        response = await open_stream(request)
        await response.write(event("Oslo.", "stop") + event(choices=[], usage=as_chat) + DONE)
        return response

    vendor.answer = answer
    entries = await book_each_form(proxy, "alias", ["chat/completions", "responses", "messages"])
    booked = [(e.served_model, e.cost, e.usage, e.is_estimated) for e in entries]
    assert booked == [("strong", 1_030_000, Usage(1000, 800, 100, 50), False)] * 6


async def test_claudes_own_usage_is_booked_whether_relayed_or_translated(start_proxy, vendor):
    message = model.message_of({"type": "text", "text": "Oslo."}) | {"model": "claude-opus-5-6"}
    message["usage"] |= {
        "cache_creation": {"ephemeral_1h_input_tokens": 100, "ephemeral_5m_input_tokens": 0},
        "server_tool_use": {"web_search_requests": 1, "web_fetch_requests": 0},
        "speed": "fast",
    }

    async def answer(request, _):
        return await model.as_anthropic(request, await request.json(), message)

    vendor.answer = answer
    proxy = await start_proxy({"kind": "anthropic"})
    entries = await book_each_form(proxy, "alias", ["chat/completions", "messages"])
    cost = 2 * (100 * 4000 + 800 * 200 + 100 * 8000 + 50 * 20_000) + 10_000_000
    units = {"cache_write_1h_tokens": 100, "web_searches": 1, "service_tier": "fast"}
    assert [(e.cost, e.baseline, e.units) for e in entries] == [(cost, cost, units)] * 4
    shown = await (await proxy.client.get(f"/api/requests/{entries[0].request_id}")).json()
    assert shown["calls"][0]["units"] == units
