import pytest

from tests.support.clock import Clock
from tests.support.messages import prose, user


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
