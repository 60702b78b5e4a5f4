import asyncio

import pytest
from aiohttp import web

from tests.support.messages import chat, requests_of, text_of
from tests.support.vendor import completion, respond
from tokenweir.pipeline import own_calls
from tokenweir_policies.core.costs import NANOS_PER_USD

REQUESTS = requests_of(chat(16))


@pytest.fixture
def summarising(vendor):
    def answer_with(**reply):
        async def answer(request, body):
            if body["model"] == "cheap":
                return web.json_response(completion(model="cheap", **reply))
            return await respond(request, body)

        vendor.answer = answer

    answer_with(content="They like gardens.")
    return answer_with


async def play(proxy, requests=REQUESTS, **fields):
    for request in requests:
        await proxy.chat(request, **fields)
        await proxy.settle()


async def test_a_summary_keeps_restrictions_and_nothing_else(start_proxy, vendor, summarising):
    proxy = await start_proxy({"cheap_model": "cheap"})
    for number, request in enumerate(REQUESTS):
        headers = {
            "OpenAI-Project": "p1",
            "Idempotency-Key": str(number),
            "x-tokenweir-tags": "a=b",
        }
        await play(proxy, [request], headers=headers, store=False, provider={"zdr": True}, seed=1)

    call = next(each for each in vendor.received if each.body["model"] == "cheap")
    assert list(call.body) == ["model", "messages", "max_tokens", "store", "provider"]
    assert (call.body["store"], call.body["provider"]) == (False, {"zdr": True})
    assert call.headers["Authorization"] == "Bearer sk-caller"
    assert call.headers["OpenAI-Project"] == "p1"
    assert "Idempotency-Key" not in call.headers
    own = next(entry for entry in proxy.entries if entry.kind == "history")
    assert (own.cost, own.baseline, own.saved) == (125_000, 0, {"history": -125_000})
    assert own.tags == {"a": "b"}


async def test_a_cut_summary_is_paid_for_and_not_used(start_proxy, vendor, summarising):
    summarising(content="They like", finish="length")
    proxy = await start_proxy({"cheap_model": "cheap"})
    await play(proxy)
    assert not any("They like" in text_of(each.body["messages"]) for each in vendor.received)
    assert 'event="summary_failed"' in await proxy.metrics()
    assert next(entry for entry in proxy.entries if entry.kind == "history").cost > 0


@pytest.mark.parametrize("limit", ["own", "upstream"])
async def test_a_summary_that_times_out_is_booked_at_an_estimate_and_spends_the_budget(
    start_proxy, vendor, monkeypatch, limit
):
    async def never_summarise(request, body):
        if body["model"] == "cheap":
            await asyncio.Event().wait()
        return await respond(request, body)

    if limit == "own":
        monkeypatch.setattr(own_calls, "_TIMEOUT_SECONDS", 0.2)
    timeouts = {"first_byte_seconds": 2} if limit == "upstream" else {}
    proxy = await start_proxy(
        {"cheap_model": "cheap", "timeouts": timeouts},
        apps={"default": {"budget": {"daily_usd": 1}}},
        alerts={"check_seconds": 300},  # or the budget would catch up from the ledger
        clock=lambda: 1_800_000_000,
    )
    vendor.answer = never_summarise
    for request in REQUESTS:
        await play(proxy, [request])
        if (own := proxy.entries[-1]).kind == "history":
            break
    assert (own.kind, own.outcome, own.is_estimated) == ("history", "upstream_timeout", True)
    assert own.usage.input > 1000
    assert own.usage.output == 2800  # its cap
    assert (own.cost, own.saved) == (own.usage.input * 100 + 2800 * 500, {"history": -own.cost})

    # One more call brings the rest of the spend to half a summary short of the budget.
    others = sum(entry.cost for entry in proxy.entries if entry is not own)
    usage = {"prompt_tokens": (NANOS_PER_USD - others - own.cost // 2) // 2000}

    async def nearly_spend_it(request, body):
        return web.json_response(completion(usage=usage))

    vendor.answer = nearly_spend_it
    assert (await proxy.chat()).status == 200
    assert (await proxy.chat(model="cheap", max_tokens=1)).status == 402


async def test_a_summary_outlives_a_restart_and_stays_with_its_caller(
    start_proxy, vendor, summarising
):
    first = await start_proxy({"cheap_model": "cheap"})
    await play(first, REQUESTS[:-1])
    await first.client.close()
    second = await start_proxy({"cheap_model": "cheap"})
    await second.chat(REQUESTS[-1], key="sk-someone-else")
    assert vendor.last.body["messages"] == REQUESTS[-1]
    response = await second.chat(REQUESTS[-1])
    assert response.headers["x-tokenweir-policies"] == "history"
    assert float(response.headers["x-tokenweir-saved-usd"]) > 0
