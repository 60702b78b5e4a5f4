"""`keep_warm`, through the proxy."""

import json
import random

import pytest

from tests.support.claude import CachingClaude, as_messages, with_own_marker
from tests.support.messages import assistant, chat, prose, requests_of, system, user
from tests.support.vendor import failing
from tokenweir.config.model import AppSettings
from tokenweir.server.app import PROXY

CLAUDE = {"kind": "anthropic", "prompt_cache": "markers"}
KEEP_WARM = {"keep_warm": {"minutes": 30}}


class Agent:
    """Talks through one or more proxies, on a clock of its own."""

    def __init__(self, start_proxy, vendor):
        self._start, self.vendor, self.now, self.proxies = start_proxy, vendor, 1_800_000_000.0, []
        self.claude = CachingClaude(lambda: self.now)
        vendor.answer = self.claude.answer

    async def start(self, **settings):
        settings = {"policies": KEEP_WARM} | settings
        self.proxies.append(await self._start(CLAUDE, clock=lambda: self.now, **settings))
        return self.proxies[-1]

    async def say(self, messages, proxy=0, marker=None, **fields):
        body = with_own_marker(as_messages(messages, **fields), **marker or {})
        response = await self.proxies[proxy].client.post("/v1/messages", json=body)
        assert response.status == 200, await response.text()
        await response.read()
        return body

    async def wait(self, seconds):
        for _ in range(seconds // 10):
            self.now += 10
            for proxy in self.proxies:
                proxy.services.pings.start_due()
                await proxy.settle()

    @property
    def pings(self):
        return [each for proxy in self.proxies for each in proxy.entries if each.kind != "request"]


@pytest.fixture
def agent(start_proxy, vendor):
    return Agent(start_proxy, vendor)


def turns(count=3, seed=0):
    return requests_of(chat(count, words=2000, seed=seed))


async def test_a_pause_is_bridged_and_the_books_are_true(agent, vendor):
    proxy, (first, second, _) = await agent.start(), turns()
    body = await agent.say(first, stream=True)
    await agent.wait(900)
    del body["stream"]
    assert [each.body for each in vendor.received[1:]] == [body | {"max_tokens": 0}] * 3
    await agent.say(second)
    kept = agent.claude.usages[-1].cached
    assert kept == agent.claude.usages[0].input
    assert [(each.kind, each.cost, each.baseline) for each in agent.pings] == [
        ("keep_warm", kept * 100, 0)
    ] * 3
    assert sum(each.saved.get("keep_warm", 0) for each in proxy.entries) == kept * (2400 - 300)


async def test_pings_stop_at_the_apps_minutes(agent):
    await agent.start(policies={"keep_warm": {"minutes": 10}})
    await agent.say(turns()[0])
    await agent.wait(3000)
    assert len(agent.pings) == 2


async def test_one_pause_never_costs_more_than_its_miss(agent):
    await agent.start(policies={"keep_warm": {"minutes": 1000}})
    await agent.say(turns()[0])
    await agent.wait(20_000)
    assert 0 < sum(each.cost for each in agent.pings) <= agent.claude.usages[0].input * 2400


async def test_they_stop_when_the_conversation_moves_on_at_another_replica(agent, redis, tmp_path):
    for name in "ab":
        await agent.start(redis_url=redis.url, data_dir=tmp_path / name)
    first, second, _ = turns()
    await agent.say(first)
    await agent.wait(100)
    await agent.say(second, proxy=1)
    await agent.proxies[1].services.store.get_latest(b"everything before is written")
    await agent.wait(300)
    assert [len(proxy.entries) for proxy in agent.proxies] == [1, 2]


async def test_they_count_towards_the_budget(agent):
    await agent.start(apps={"default": {"budget": {"daily_usd": 0.0125}}})
    await agent.say(turns()[0], max_tokens=50)
    await agent.wait(1800)
    assert [each.outcome for each in agent.pings] == ["ok", "ok", "budget_exceeded"]


async def test_a_ping_that_misses_is_the_last(agent):
    agent.claude.cache.seconds = 60
    await agent.start()
    for seed in range(3):
        await agent.say(turns(seed=seed)[0])
        await agent.wait(700)
    assert len(agent.pings) == 1


@pytest.mark.parametrize(
    "fields",
    [
        {"thinking": {"type": "enabled", "budget_tokens": 2000}},
        {"mcp_servers": [{"name": "shop"}]},
        {"marker": {"ttl": "1h"}},
    ],
)
async def test_what_cannot_or_need_not_be_renewed_is_not(agent, fields):
    await agent.start()
    await agent.say(turns()[0], **fields)
    await agent.wait(4000)
    assert not agent.pings


async def test_an_app_whose_conversations_never_resume_is_soon_left_alone(agent):
    proxy = await agent.start()
    for seed in range(60):
        for request in requests_of(chat(8, words=400, seed=seed)):
            await agent.say(request)
        await agent.wait(400)
    assert sum(each.cost for each in agent.pings) < 0.02 * sum(e.cost for e in proxy.entries)


async def test_frequent_long_pauses_buy_the_hour(agent, vendor):
    proxy = await agent.start(policies={"keep_warm": {"minutes": 60}})
    for seed in range(3):
        for request in requests_of(chat(12, words=600, seed=seed)):
            await agent.say(request)
            await agent.wait(random.Random(len(request)).randrange(2000, 3000))
    assert '"ttl": "1h"' in json.dumps(vendor.last.body)
    last, usage = (
        [each for each in proxy.entries if each.kind == "request"][-1],
        agent.claude.usages[-1],
    )
    assert last.cost == usage.cached * 100 + usage.written * 4000 + 500_000
    assert last.baseline == usage.input * 2500 + 500_000


async def test_shadow_makes_no_call_and_foresees_the_saving(agent, vendor):
    proxy, (first, second, _) = await agent.start(mode="shadow"), turns()
    await agent.say(first)
    await agent.wait(900)
    await agent.say(second)
    assert len(vendor.received) == 2
    foreseen = sum(each.shadow_saved.get("keep_warm", 0) for each in proxy.entries)
    assert foreseen == pytest.approx(agent.claude.usages[0].input * 2100, rel=0.02)


async def test_nothing_waits_on_disk_or_beyond_its_memory(agent, tmp_path):
    proxy = await agent.start()
    proxy.services.pings._max_bytes = 60_000
    for seed in range(10):
        await agent.say(turns(seed=seed)[0])
    assert 30_000 < proxy.services.pings.bytes <= 60_000
    words = turns()[0][1]["content"][:40].encode()
    assert not any(words in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


async def test_they_stop_when_the_key_is_taken_away(agent):
    proxy = await agent.start(apps={"default": {"keys": ["one"]}})
    proxy.client.session.headers["x-api-key"] = "one"
    await agent.say(turns()[0])
    await agent.wait(300)
    config = proxy.services.config
    apps = {"default": AppSettings(keys=["two"])}
    await proxy.client.app[PROXY].use(config.model_copy(update={"apps": apps}))
    await agent.wait(900)
    assert len(agent.pings) == 1


async def test_edits_and_side_requests_share_one_series(agent):
    await agent.start()
    for request in turns():
        await agent.say(request)
        for aside in ("Suggest a next prompt.", "Give this a title."):
            await agent.say([*request, assistant("Done."), user(aside)])
        await agent.wait(200)
    assert not agent.pings
    await agent.wait(200)
    assert len(agent.pings) == 1


async def test_a_request_that_fails_does_not_end_them(agent, vendor):
    proxy, (first, second, _) = await agent.start(), turns()
    await agent.say(first)
    vendor.answer = failing(429)
    await proxy.client.post("/v1/messages", json=with_own_marker(as_messages(second)))
    vendor.answer = agent.claude.answer
    await agent.wait(400)
    await agent.say(second)
    assert agent.claude.usages[-1].cached


async def test_switching_the_policy_off_ends_them(agent):
    proxy = await agent.start()
    await agent.say(turns()[0])
    await proxy.client.app[PROXY].use(proxy.services.config.model_copy(update={"mode": "off"}))
    await agent.wait(900)
    assert not agent.pings


async def test_what_the_clients_own_hour_would_have_kept_is_not_claimed(agent):
    proxy, rules = await agent.start(), {"type": "text", "text": prose(1, 3000)}
    rules["cache_control"] = {"type": "ephemeral", "ttl": "1h"}
    for request in turns()[:2]:
        await agent.wait(600)
        await agent.say([system([rules]), *request[1:]])
    assert proxy.entries[-1].saved["keep_warm"] == pytest.approx(2005 * 2400, rel=0.01)
