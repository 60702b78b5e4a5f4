import pytest

from tests.support.clock import Clock
from tests.support.people import reload, until_key_is
from tokenweir.pipeline.context import RequestContext

APPS = {"coding": {"issued_keys": True}, "shop": {"keys": ["key-of-the-shop"]}}


async def test_no_form_of_a_proxy_key_reaches_a_vendor(start_proxy, operator, vendor):
    good, expired, revoked = (operator.issue("u1", "--expires", e) for e in ("9d", "1h", "9d"))
    operator.keys("revoke", revoked)
    proxy = await start_proxy(apps=APPS, clock=(clock := Clock()))
    clock.ahead = 3601
    slips = good[:-1], good[1:], f'"{good}"', f"Token {good}", good.upper(), "key-of-teh-shop"
    for key in (expired, revoked, *slips):
        assert (await proxy.chat(key=key)).status == 401
        assert (await proxy.chat(headers={"x-api-key": key})).status == 401
    assert (await proxy.client.get(f"/v1/models?key={good}")).status == 401
    assert "is expired" in await (await proxy.chat(key=expired)).text()
    assert (await proxy.chat(path="/apps/coding/v1")).status == 401
    assert (await proxy.chat(key=good, path="/apps/shop/v1")).status == 403
    await reload(proxy, apps={})
    assert [(await proxy.chat(key=key)).status for key in (good, "key-of-the-shop")] == [401, 401]
    assert vendor.received == []
    assert (await proxy.chat(key="sk-own")).status == 200


@pytest.fixture
def callers(monkeypatch):
    seen, upstream_for = [], RequestContext.upstream_for

    def record(request, *arguments):
        seen.append(request.caller)
        return upstream_for(request, *arguments)

    monkeypatch.setattr(RequestContext, "upstream_for", record)
    return seen


async def test_a_caller_knows_when_it_is_no_longer_admitted(start_proxy, operator, callers):
    keys = [operator.issue("u1"), operator.issue("u2", "--expires", "1h"), operator.issue("u3")]
    proxy = await start_proxy(apps=APPS | {"open": {}}, clock=(clock := Clock()))
    for key in (*keys, "key-of-the-shop"):
        await proxy.chat(key=key)
    await proxy.chat(path="/apps/open/v1")

    def admitted():
        return [int(caller.is_still_admitted()) for caller in callers]

    await reload(proxy, log_requests=False)
    assert admitted() == [1, 1, 1, 1, 1]
    operator.keys("revoke", keys[0])
    await until_key_is(proxy, keys[0], valid=False)
    assert admitted() == [0, 1, 1, 1, 1]
    clock.ahead = 3601
    assert admitted() == [0, 0, 1, 1, 1]
    await reload(proxy, apps=APPS | {"shop": {"keys": ["another"]}})
    assert admitted() == [0, 0, 1, 0, 0]
    await reload(proxy, apps={})
    assert admitted() == [0, 0, 0, 0, 0]
