import itertools

from tests.support.messages import user
from tokenweir.pipeline.own_calls import UpstreamModelClient
from tokenweir.server.app import PROXY

# A call costs $0.0025, so this has room for one.
ONE_CALL = {"daily_usd": 0.0025}
_questions = itertools.count()


def app_with(**per_user):
    return {"coding": {"issued_keys": True, "keys": ["app-key"], "per_user": per_user}}


async def ask(proxy, key="app-key", header=None, **fields):
    headers = {"x-tokenweir-user": header} if header else {}
    question = [user(f"Question {next(_questions)}")]
    return (await proxy.chat(question, key=key, headers=headers, **fields)).status


async def test_the_person_is_the_keys_then_the_headers_then_the_bodys(start_proxy, operator):
    key, proxy = operator.issue("u1"), await start_proxy(apps=app_with())
    await ask(proxy, key, "h", safety_identifier="s", user="u")
    await ask(proxy, header="h%C3%A9", safety_identifier="s", user="u")
    await ask(proxy, safety_identifier="s", user="u")
    await ask(proxy, user="u")
    await ask(proxy)
    rows = (await (await proxy.client.get("/api/report?by=user")).json())["rows"]
    assert {(row["user"], row["named_by"], row["cost_usd"]) for row in rows} == {
        ("u1", "key", 0.0025),
        *((name, "caller", 0.0025) for name in ("hé", "s", "u", "")),
    }


async def test_a_label_has_neither_the_override_nor_the_money_of_a_key(start_proxy, operator):
    first, second, again = map(operator.issue, ("u1", "u2", "u2"))
    overrides = {"u1": {"budget": {"daily_usd": 0.005}}}
    proxy = await start_proxy(apps=app_with(budget=ONE_CALL, overrides=overrides))
    assert [await ask(proxy, header="u1") for _ in range(2)] == [200, 402]
    assert [await ask(proxy, first) for _ in range(3)] == [200, 200, 402]
    assert [await ask(proxy, second), await ask(proxy, again, "u3")] == [200, 402]
    refusal = await proxy.client.post(
        "/v1/embeddings", json={"model": "strong", "input": "x"}, headers={"x-api-key": second}
    )
    assert "daily budget of the user `u2` of the app `coding`" in await refusal.text()


async def test_names_are_bounded_and_spend_is_kept_over_a_restart(start_proxy, ledger_settings):
    settings = {"apps": app_with(budget=ONE_CALL, max_names=2), **ledger_settings}
    proxy = await start_proxy(**settings)
    assert [await ask(proxy, user=name) for name in "abcd"] == [200, 200, 200, 402]
    assert [await ask(proxy) for _ in range(2)] == [200, 402]
    await proxy.client.close()
    proxy = await start_proxy(**settings)
    assert [await ask(proxy, user=name) for name in ("e", "a", "b", None)] == [402] * 4


async def test_spend_outlives_redis(start_proxy, operator, redis):
    key, settings = operator.issue("u1"), {"apps": app_with(budget=ONE_CALL)}
    one, two = [await start_proxy(redis_url=redis.url, **settings) for _ in range(2)]
    assert await ask(one, key) == 200
    await one.client.get("/api/report")
    redis.run("FLUSHALL")
    await two.client.app[PROXY]._budget_sync.catch_up(two.services.config)
    assert [await ask(one, key), await ask(two, key)] == [402, 402]


async def test_one_persons_refused_requests_leave_the_apps_rate_to_others(start_proxy):
    apps = app_with(limits={"requests_per_minute": 1})
    apps["coding"]["limits"] = {"requests_per_minute": 2}
    proxy = await start_proxy(apps=apps, clock=lambda: 1_800_000_000)
    assert [await ask(proxy, user=name) for name in "aaabc"] == [200, 429, 429, 200, 429]


async def test_each_person_has_their_own_token_limits(start_proxy):
    apps = app_with(limits={"tokens_per_minute": 1000, "max_input_tokens": 100})
    proxy = await start_proxy(apps=apps, clock=lambda: 1_800_000_000)
    assert [await ask(proxy, user=name) for name in "aab"] == [200, 429, 200]
    assert (await proxy.chat([user("word " * 200)], key="app-key", user="c")).status == 413


async def test_the_proxys_own_call_is_booked_to_the_person(start_proxy, operator, monkeypatch):
    clients, build = [], UpstreamModelClient.__init__
    monkeypatch.setattr(
        UpstreamModelClient, "__init__", lambda self, *a: clients.append(self) or build(self, *a)
    )
    key = operator.issue("u1")
    proxy = await start_proxy(apps=app_with(budget={"daily_usd": 0.005}))
    await ask(proxy, key)
    answers = [await clients[0].ask("history", "Sum up.", "Text", 10) for _ in range(2)]
    assert (answers, await ask(proxy, key)) == (["Hello.", None], 402)
    [row] = (await (await proxy.client.get("/api/report?by=user")).json())["rows"]
    assert (row["user"], row["named_by"], row["cost_usd"]) == ("u1", "key", 0.005)


async def test_an_override_finds_a_name_in_another_unicode_form(start_proxy, operator):
    key, overrides = operator.issue("Jos\u00e9"), {"Jose\u0301": {"budget": None}}
    proxy = await start_proxy(apps=app_with(budget=ONE_CALL, overrides=overrides))
    assert [await ask(proxy, key) for _ in range(2)] == [200, 200]
