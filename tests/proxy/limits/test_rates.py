import pytest

from tests.support.clock import Clock
from tests.support.messages import prose, user
from tests.support.vendor import bill_the_cap


@pytest.mark.parametrize("second", [1, 30, 55])
@pytest.mark.parametrize(
    "limits", [{"requests_per_minute": 3}, {"tokens_per_minute": 3000}], ids=["requests", "tokens"]
)
async def test_a_rate_limit_says_truly_when_to_come_back(start_proxy, limits, second):
    clock = Clock()
    clock.ahead = second - clock() % 60
    proxy = await start_proxy(apps={"default": {"limits": limits}}, clock=clock)
    responses = [await proxy.chat(headers={"x-tokenweir-skip": "all"}) for _ in range(4)]
    assert [response.status for response in responses] == [200, 200, 200, 429]
    clock.ahead += int(responses[-1].headers["Retry-After"]) - 2
    assert (await proxy.chat()).status == 429
    clock.ahead += 2
    assert (await proxy.chat()).status == 200


@pytest.mark.parametrize("limit", ["max_input_tokens", "tokens_per_minute"])
async def test_input_that_can_never_fit_is_refused_for_good(start_proxy, vendor, limit):
    proxy = await start_proxy(apps={"default": {"limits": {limit: 100}}})
    response = await proxy.chat([user(prose(0, 200))])
    assert (response.status, vendor.received) == (413, [])
    assert "may send 100" in await response.text()


async def test_a_long_calls_output_counts_when_it_ends(start_proxy, vendor):
    async def answer(request, body):
        clock.ahead += 125
        return await bill_the_cap(request, body)

    vendor.answer, clock = answer, Clock()
    proxy = await start_proxy(
        apps={"default": {"limits": {"tokens_per_minute": 1000}}}, clock=clock
    )
    assert [(await proxy.chat()).status for _ in range(2)] == [200, 429]


@pytest.mark.parametrize(("repeats", "status"), [(900, 200), (1100, 413)])
@pytest.mark.parametrize("unit", ["你好", [123_456]], ids=["escaped text", "token ids"])
async def test_relayed_input_is_counted_as_the_model_reads_it(start_proxy, unit, repeats, status):
    proxy = await start_proxy(apps={"default": {"limits": {"max_input_tokens": 1000}}})
    body = {"model": "strong", "input": unit * repeats}
    assert (await proxy.client.post("/v1/embeddings", json=body)).status == status
