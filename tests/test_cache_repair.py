"""A client that defeats its cache, through each way of running the policies."""

import asyncio
import json
import random

import pytest
from aiohttp import web
from typer.testing import CliRunner

from tests.support import model
from tests.support.cache_bills import CachingVendor
from tests.support.messages import chat, prose, requests_of, system, text_of, tool, user
from tests.support.patterns import lines
from tests.support.vendor import completion
from tokenweir.cli.main import app

RULES = lines("rules", 1500)
TOOLS = [tool(f"tool_{number}") for number in range(5)]
OPENAI = {"prompt_cache": "automatic", "takes_breakpoints": True, "takes_later_system": True}


def traffic():
    for number in range(4):
        for turn, (_, *rest) in enumerate(requests_of(chat(6, seed=number))):
            instructions = system(f"It is 10:{10 * number + turn:02} now.\n{RULES}")
            tools = random.Random(f"{number} {turn}").sample(TOOLS, len(TOOLS))
            yield {"messages": [instructions, *rest], "tools": tools}


def billing(kind, seconds=300):
    cache = CachingVendor(kind, seconds)

    async def answer(request, body):
        tokens, cached, written, output, _ = cache.usage(body, 1, 50)
        details = {"cached_tokens": cached, "cache_write_tokens": written}
        usage = {"prompt_tokens": tokens, "completion_tokens": output}
        return web.json_response(completion(usage=usage | {"prompt_tokens_details": details}))

    return answer


async def test_two_replicas_send_what_one_would(start_replica, start_proxy, vendor, redis):
    pair = await asyncio.gather(*(start_replica(OPENAI, redis_url=redis.url) for _ in range(2)))
    sent = []
    for servers in (pair, [await start_proxy(OPENAI)]):
        vendor.answer, vendor.received = billing("breakpoints"), []
        for number, request in enumerate(traffic()):
            await servers[number % len(servers)].chat(**request)
        sent.append([each.body for each in vendor.received])
    assert sent[0] == sent[1]
    assert sent[0][-1]["messages"][-1] == system("It is 10:35 now.")


@pytest.mark.parametrize("kind", ["breakpoints", "markers"])
async def test_shadow_and_replay_foresee_the_saving(start_proxy, vendor, tmp_path, kind):
    upstream, percents = OPENAI if kind == "breakpoints" else {"prompt_cache": kind}, {}
    for mode in ("enforce", "shadow"):
        vendor.answer = billing(kind)
        proxy = await start_proxy(upstream, mode=mode, data_dir=tmp_path / mode)
        for request in traffic():
            await proxy.chat(**request)
        saved = sum(sum((each.saved | each.shadow_saved).values()) for each in proxy.entries)
        percents[mode] = 100 * saved / sum(each.baseline for each in proxy.entries)
    assert vendor.last.body["messages"] == request["messages"]
    assert percents["enforce"] > 40
    assert percents["shadow"] == pytest.approx(percents["enforce"], abs=2)

    config, log = tmp_path / "config.yaml", tmp_path / "log.jsonl"
    config.write_text(
        proxy.services.config.model_dump_json(include={"prices", "upstreams"}, exclude_unset=True)
    )
    reply = {"response": completion()}
    log.write_text(
        "\n".join(json.dumps({"request": {"model": "strong", **r}, **reply}) for r in traffic())
    )
    command = ["replay", str(log), "--config", str(config), "--format", "json"]
    forecast = json.loads((await asyncio.to_thread(CliRunner().invoke, app, command)).stdout)
    assert forecast["totals"]["saved_percent"] == pytest.approx(percents["enforce"], abs=2)


async def test_a_stopped_bet_is_logged_once_and_shown(start_proxy, vendor, caplog):
    vendor.answer = billing("markers", seconds=0)
    proxy = await start_proxy({"prompt_cache": "markers"})
    for number in range(30):
        await proxy.chat([system(RULES), user(prose(number))])
    assert "bets_stopped" in proxy.entries[-1].flags
    assert caplog.text.count("prompt_cache has stopped betting") == 1
    overview = await (await proxy.client.get("/api/overview")).json()
    assert overview["stopped_bets"] == [{"app": "default", "policy": "prompt_cache"}]


async def respond_to(proxy, instructions, items, **fields):
    body = {"model": "strong", "instructions": instructions, "input": items, **fields}
    assert (await proxy.client.post("/v1/responses", json=body)).status == 200


async def test_a_responses_clock_closes_the_input(start_proxy, vendor):
    vendor.answer, proxy = model.answer, await start_proxy(OPENAI)
    for first, *rest in (each["messages"] for each in traffic()):
        await respond_to(proxy, first["content"], rest, store=False)
    sent = vendor.last.body
    assert sent["input"][-1] == system("It is 10:35 now.")
    assert sent.get("instructions", "") + text_of(sent["input"][:1]) == RULES


async def test_an_app_that_continues_by_id_is_left_alone(start_proxy, vendor):
    vendor.answer, proxy = model.answer, await start_proxy(OPENAI)
    await respond_to(proxy, "Be brief.", "And then?", previous_response_id="resp_1")
    for first, *rest in (each["messages"] for each in traffic()):
        await respond_to(proxy, first["content"], rest)
        assert (vendor.last.body["instructions"], len(vendor.last.body["input"])) == (
            first["content"],
            len(rest),
        )
