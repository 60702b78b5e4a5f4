import pytest
from aiohttp import web

from tests.support.messages import chat, requests_of, text_of
from tests.support.vendor import completion, respond

REQUESTS = requests_of(chat(16))


@pytest.fixture
def summarising(vendor):
    def answer_with(**reply):
        async def answer(request, body):
            if body["model"] == "cheap":
                return web.json_response(completion(**reply))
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
        headers = {"OpenAI-Project": "p1", "Idempotency-Key": str(number)}
        await play(proxy, [request], headers=headers, store=False, provider={"zdr": True}, seed=1)

    call = next(each for each in vendor.received if each.body["model"] == "cheap")
    assert list(call.body) == ["model", "messages", "max_tokens", "store", "provider"]
    assert (call.body["store"], call.body["provider"]) == (False, {"zdr": True})
    assert call.headers["Authorization"] == "Bearer sk-caller"
    assert call.headers["OpenAI-Project"] == "p1"
    assert "Idempotency-Key" not in call.headers
    own = next(entry for entry in proxy.entries if entry.kind == "history")
    assert (own.cost, own.baseline, own.saved) == (125_000, 0, {"history": -125_000})


async def test_a_cut_summary_is_paid_for_and_not_used(start_proxy, vendor, summarising):
    summarising(content="They like", finish="length")
    proxy = await start_proxy({"cheap_model": "cheap"})
    await play(proxy)
    assert not any("They like" in text_of(each.body["messages"]) for each in vendor.received)
    assert 'event="summary_failed"' in await proxy.metrics()
    assert next(entry for entry in proxy.entries if entry.kind == "history").cost > 0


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
