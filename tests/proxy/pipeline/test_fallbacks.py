import pytest
from aiohttp import web

from tests.support.messages import user
from tests.support.vendor import USAGE, completion, respond

HELLO = [user("How are you?")]
CAP = {"output_cap": {"max_tokens": 300, "brevity": True}}


def refusing(is_refused, status=400, message="no"):
    async def answer(request, body):
        if is_refused(body):
            return web.json_response({"error": {"message": message}}, status=status)
        return await respond(request, body)

    return answer


@pytest.fixture
async def routing_proxy(start_proxy, vendor):
    """Its requested model has answered once, which routing waits for."""
    proxy = await start_proxy({"cheap_model": "cheap"})
    await proxy.chat()
    vendor.received.clear()
    proxy.entries.clear()
    return proxy


async def test_a_routed_reply_names_its_model_and_is_priced_at_it(routing_proxy):
    proxy = routing_proxy
    assert (await (await proxy.chat(HELLO)).json())["model"] == "cheap"
    [entry] = proxy.entries
    assert (entry.model, entry.served_model, entry.cost) == ("strong", "cheap", 125_000)
    assert (entry.baseline, entry.saved) == (2_500_000, {"routing": 2_375_000})


@pytest.mark.parametrize(("status", "calls"), [(404, 3), (429, 4), (500, 4)])
async def test_a_failing_cheap_model_falls_back(routing_proxy, vendor, status, calls):
    vendor.answer = refusing(lambda body: body["model"] == "cheap", status)
    for _ in range(2):
        assert (await (await routing_proxy.chat(HELLO)).json())["model"] == "strong"
    assert (vendor.received[0].body["model"], len(vendor.received)) == ("cheap", calls)


@pytest.mark.parametrize(
    ("model", "refused", "taken"),
    [
        ("strong", "max_tokens", "max_completion_tokens"),
        ("o3", "max_completion_tokens", "max_tokens"),
    ],
)
async def test_the_cap_finds_the_field_that_the_model_takes(
    start_proxy, vendor, model, refused, taken
):
    vendor.answer = refusing(lambda body: refused in body, message=f"unknown field {refused}")
    proxy = await start_proxy(policies=CAP)
    assert [(await proxy.chat(model=model)).status for _ in range(2)] == [200, 200]
    assert (len(vendor.received), taken in vendor.last.body) == (3, True)


async def test_a_refused_rewrite_keeps_the_cap(start_proxy, vendor):
    vendor.answer = refusing(lambda body: body["messages"][0]["role"] == "system")
    assert (await (await start_proxy(policies=CAP)).chat()).status == 200
    assert vendor.last.body["max_tokens"] == 300


async def test_a_model_seen_thinking_gets_room_and_length_is_reported(start_proxy, vendor):
    async def answer(request, body):
        usage = USAGE | {"completion_tokens_details": {"reasoning_tokens": 50}}
        return web.json_response(completion("", usage, finish="length"))

    vendor.answer = answer
    proxy = await start_proxy(policies=CAP)
    response = await proxy.chat()
    assert (await response.json())["choices"][0]["finish_reason"] == "length"
    assert response.headers["x-tokenweir-flags"] == "cut_off"
    await proxy.chat()
    assert vendor.last.body["max_tokens"] == 12_300


async def test_a_reply_that_holds_no_answer_is_free(start_proxy, vendor):
    vendor.answer = refusing(lambda body: body["model"] == "cheap", 202)
    proxy = await start_proxy({"cheap_model": "cheap"})
    await proxy.chat(model="cheap")
    assert [(e.status, e.outcome, e.cost) for e in proxy.entries] == [(202, "upstream_error", 0)]
