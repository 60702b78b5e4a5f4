import asyncio
import itertools

import pytest
from aiohttp import web

from tests.support.cache_bills import CachingVendor
from tests.support.messages import chat, prose, requests_of, user
from tests.support.vendor import completion

OPENAI = {"vendor": "openai", "prompt_cache": "automatic"}
MODEL, FLEX = "gpt-6-sol", {"flex": {"max_wait_seconds": 0.3}}


class Tiers:
    """Each tier has a cache of its own."""

    def __init__(self, is_refused=lambda number: False, status=429):
        self.is_refused, self.status, self._numbers = is_refused, status, itertools.count()
        self._caches = {tier: CachingVendor("automatic", 1800) for tier in ("flex", "default")}

    async def answer(self, request, body):
        tier = body.get("service_tier", "default")
        if tier == "flex" and self.is_refused(next(self._numbers)):
            if self.status is None:
                await asyncio.sleep(30)
            return web.json_response(
                {"error": {"message": "Resource Unavailable"}}, status=self.status
            )
        tokens, cached, written, output, _ = self._caches.get(tier, self._caches["default"]).usage(
            body, 1, 50
        )
        details = {"cached_tokens": cached, "cache_write_tokens": written}
        usage = {
            "prompt_tokens": tokens,
            "completion_tokens": output,
            "prompt_tokens_details": details,
        }
        return web.json_response(
            completion(usage=usage, model=body["model"]) | {"service_tier": tier}
        )


@pytest.fixture
def run(start_proxy, vendor, tmp_path):
    """The true and the claimed share saved on these requests."""

    async def run(requests, **behaviour):
        costs = {}
        for name, policies in (("direct", {}), ("flex", FLEX)):
            vendor.answer = Tiers(**behaviour).answer
            proxy = await start_proxy(
                OPENAI, policies=policies | {"history": "off"}, data_dir=tmp_path / name
            )
            for messages in requests:
                assert (await proxy.chat(messages, model=MODEL)).status == 200
            costs[name] = sum(each.cost for each in proxy.entries)
        claimed = sum(each.saved.get("flex", 0) for each in proxy.entries)
        return 1 - costs["flex"] / costs["direct"], claimed / costs["direct"]

    return run


async def test_with_one_call_in_ten_refused_a_job_costs_45_percent_less(run):
    saved, claimed = await run(
        [[user(prose(n, 300))] for n in range(100)], is_refused=lambda n: n % 10 == 9
    )
    assert saved == pytest.approx(0.45, abs=0.01)
    assert claimed == pytest.approx(saved, abs=0.005)


async def test_refusals_do_not_make_long_conversations_dearer(run):
    requests = [each for seed in range(8) for each in requests_of(chat(25, words=150, seed=seed))]
    saved, claimed = await run(requests, is_refused=lambda n: n % 3 == 2)
    assert saved > -0.015
    assert claimed <= saved + 0.02


@pytest.mark.parametrize("status", [429, 503, 400, None])
async def test_a_refused_or_slow_call_goes_at_the_standard_tier(start_proxy, vendor, status):
    vendor.answer = Tiers(lambda number: True, status).answer
    proxy = await start_proxy(OPENAI, policies=FLEX)
    assert (await proxy.chat(model=MODEL)).status == 200
    assert [each.body.get("service_tier") for each in vendor.received] == ["flex", None]


@pytest.mark.parametrize(
    ("fields", "tier"),
    [
        ({"model": "gpt-6.2-sol"}, None),
        ({"model": "gpt-4o"}, None),
        ({"model": MODEL, "service_tier": "priority"}, "priority"),
        ({"model": MODEL, "service_tier": "auto"}, "auto"),
        ({"model": "gpt-5.4-mini"}, "flex"),
    ],
)
async def test_only_a_model_with_the_tier_gets_it_and_a_clients_choice_stays(
    start_proxy, vendor, fields, tier
):
    await (await start_proxy(OPENAI, policies=FLEX)).chat(**fields)
    assert [each.body.get("service_tier") for each in vendor.received] == [tier]


async def test_a_warm_conversation_stays_with_its_cache(start_proxy, vendor):
    vendor.answer = Tiers().answer
    proxy = await start_proxy(OPENAI, apps={"default": {"scenes": {"later": FLEX}}})
    first, second = requests_of(chat(21))[-2:]
    await proxy.chat(first, model=MODEL)
    await proxy.chat(second, model=MODEL, headers={"x-tokenweir-scene": "later"})
    assert "service_tier" not in vendor.last.body


async def test_a_call_that_is_given_up_on_is_booked_at_a_usual_length(start_proxy, vendor):
    vendor.answer = Tiers(lambda number: number == 1, None).answer
    proxy = await start_proxy(OPENAI, policies=FLEX, apps={"default": {"budget": {"daily_usd": 1}}})
    for number in range(2):
        await proxy.chat([user(prose(number, 20))], model=MODEL)
    [lost] = (each for each in proxy.entries if each.kind == "timed_out")
    assert (lost.usage.output, lost.saved) == (50, {"flex": -lost.cost})
