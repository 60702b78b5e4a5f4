import asyncio
import json
import random

import pytest
from aiohttp import web

from tests.support.messages import assistant, system, user
from tests.support.two_models import TRIAL, TwoModels, label, tasks_of, ticket
from tests.support.vendor import completion
from tokenweir.server.app import PROXY

NEVER_ENDS = range(10_000, 20_000)


@pytest.fixture
def start(start_proxy, vendor):
    async def start(answering, app=None, upstream=None, settings=None, **trial):
        random.seed(0)
        vendor.answer = answering.answer
        apps = {"default": {"policies": {"trial": TRIAL | trial}, **(app or {})}}
        return await start_proxy(upstream, apps=apps, **(settings or {}))

    return start


async def moved(proxy, task="mail"):
    for number in NEVER_ENDS[:500]:
        if await label(proxy, task, [number]) == ["cheap"]:
            return proxy
    pytest.fail("the task did not move")


def spend(entries):
    return sum(each.cost for each in entries)


async def test_the_task_that_agrees_moves_the_other_never_and_a_fall_brings_it_back(start):
    models = TwoModels(mail=0.995, chat=0.88)
    proxy, answered, cost = await start(models), {"mail": [], "chat": []}, 0
    for number in range(1500):
        for task, by in answered.items():
            before = len(proxy.entries)
            by += await label(proxy, task, [number])
            cost += spend(proxy.entries[before:]) * (task == "mail")
    assert cost < 0.3 * 1500 * 500_000
    assert set(answered["chat"]) == {"strong"}
    claimed = sum(sum(each.saved.values()) for each in proxy.entries)
    assert claimed == 3000 * 500_000 - spend(proxy.entries)

    models.agreement["mail"] = 0.6
    assert set((await label(proxy, "mail", range(2000, 2700)))[600:]) == {"strong"}
    await proxy.monitor.check()
    overview = await (await proxy.client.get("/api/overview")).json()
    assert any(
        "gone back to strong, because agreement fell" in a["summary"] for a in overview["alerts"]
    )


async def test_without_switch_it_only_reports(start):
    proxy = await start(TwoModels(mail=1), switch=False)
    assert set(await label(proxy, "mail", range(200))) == {"strong"}
    task = tasks_of(proxy)[0]
    assert (task.state, task.saving_share) == ("passed", pytest.approx(0.92))
    assert task.own_agreement.agreed == task.own_agreement.samples > 0


MANY_FIELDS = "".join(f'"a{number}": NUMBER, ' for number in range(20))


@pytest.mark.parametrize(
    "form", ["{}", "{{" + MANY_FIELDS + '"verdict": "{}"}}'], ids=["label", "JSON"]
)
async def test_a_model_that_always_says_safe_does_not_pass(start, form):
    class Moderators(TwoModels):
        def text(self, body):
            number = body["messages"][1]["content"].split()[1]
            is_unsafe = body["model"] == "strong" and int(number) % 50 == 7
            return form.format("unsafe" if is_unsafe else "safe").replace("NUMBER", number)

    proxy = await start(Moderators())
    assert set(await label(proxy, "mail", range(500))) == {"strong"}


@pytest.mark.parametrize("change", [" Be strict.", "\nNever say billing."])
async def test_a_changed_template_starts_again(start, change):
    proxy = await moved(await start(TwoModels(mail=1)))
    for number in range(10):
        rules, asked = ticket("mail", number)
        response = await proxy.chat([system(rules["content"] + change), asked])
        assert (await response.json())["model"] == "strong"


async def test_a_conversation_stays_on_its_model(start):
    proxy = await start(TwoModels(mail=1))
    await label(proxy, "mail", range(10))
    await moved(proxy)
    await label(proxy, "mail", [77])
    for number, model in ((9, "strong"), (77, "cheap")):
        response = await proxy.chat([*ticket("mail", number), assistant("billing"), user("Sure?")])
        assert (await response.json())["model"] == model


async def test_a_failure_falls_back_and_a_task_that_cannot_be_audited_goes_back(start):
    models = TwoModels(mail=1)
    proxy = await moved(await start(models))
    models.statuses = {"cheap": 500}
    assert await label(proxy, "mail", [1]) == ["strong"]
    models.statuses = {"strong": 429}
    for number in range(400):
        await proxy.chat(ticket("mail", number))
        await proxy.settle()
    assert tasks_of(proxy)[0].state == "unaudited"
    audits = [each for each in proxy.entries if each.kind == "trial" and each.status == 429]
    assert len(audits) == 1  # and then a pause


async def test_mirrors_keep_within_the_days_budget_and_leave_room_for_audits(start):
    proxy = await start(TwoModels(mail=0.95), daily_usd=0.002)
    await label(proxy, "mail", range(200))
    assert 0.0005e9 < spend(each for each in proxy.entries if each.kind == "trial") <= 0.0014e9


@pytest.mark.parametrize(
    "fields",
    [{"store": True}, {"tools": [{"type": "web_search"}]}, {"n": 2}, {"web_search_options": {}}],
    ids=str,
)
async def test_nothing_with_side_effects_is_mirrored(start, vendor, fields):
    await label(await start(TwoModels(mail=1)), "mail", range(10), **fields)
    assert len(vendor.received) == 10


async def test_the_client_does_not_wait_and_the_person_does_not_pay(start, vendor):
    models, release = TwoModels(mail=1), asyncio.Event()
    proxy = await start(models, app={"per_user": {"budget": {"daily_usd": 1}}})

    async def slow_when_cheap(request, body):
        if body["model"] == "cheap":
            await release.wait()
        return await models.answer(request, body)

    vendor.answer = slow_when_cheap
    for number in range(10):
        await (await proxy.chat(ticket("mail", number), user="ada", stream=True)).read()
    release.set()
    await proxy.settle()
    mirrors = [each for each in proxy.entries if each.kind == "trial"]
    assert mirrors
    assert {(each.end_user, each.allowance) for each in mirrors} == {(None, None)}
    mirror = next(each for each in vendor.received if each.body["model"] == "cheap")
    assert ("stream" in mirror.body, mirror.headers["Authorization"]) == (False, "Bearer sk-caller")


class Writers(TwoModels):
    """Their prose always differs, and the judge finds it as good."""

    def __init__(self, verdict):
        super().__init__()
        self.verdict, self.asked = verdict, []

    def text(self, body):
        if "FIRST, SECOND or SAME" in body["messages"][0]["content"]:
            self.asked.append(json.loads(body["messages"][1]["content"]))
            return self.verdict
        style = "Sorry" if body["model"] == "strong" else "Apologies"
        return f"{style} about that, we will look into {body['messages'][1]['content']}"


@pytest.mark.parametrize(
    ("verdict", "trust", "state"),
    [
        ("SAME", False, "passed"),
        ("SAME", True, "moved"),
        ("FIRST", True, "rejected"),
        ("Hm", True, "rejected"),
    ],
)
async def test_a_judge_sees_both_orders_and_moves_a_task_only_if_trusted(
    start, verdict, trust, state
):
    writers = Writers(verdict)
    proxy = await start(writers, trust_judge=trust)
    await label(proxy, "mail", range(120))
    assert tasks_of(proxy)[0].state == state
    if verdict == "Hm":
        assert tasks_of(proxy)[0].reason == "the judge gives no usable answer"
        return
    one, other = writers.asked[:2]
    assert (one["first"], one["second"]) == (other["second"], other["first"])
    assert "cheap" not in json.dumps(one)


async def test_the_same_model_at_a_lower_effort(start, vendor):
    async def answer(request, body):
        output = 100 if body["reasoning_effort"] == "low" else 2000
        usage = {"prompt_tokens": 200, "completion_tokens": output}
        return web.json_response(
            completion(TwoModels(mail=1).text(body), usage, model=body["model"])
        )

    proxy = await start(TwoModels(), models=[{"effort": "low"}], upstream={"vendor": "openai"})
    vendor.answer = answer
    await label(proxy, "mail", range(130), model="gpt-6.2-sol", reasoning_effort="high")
    entry = [each for each in proxy.entries if each.kind == "request"][-1]
    assert entry.policies["trial"].endswith("has moved to gpt-6.2-sol at low effort")
    assert entry.usage.output == 100
    assert entry.saved["trial"] > 10 * entry.cost


async def test_evidence_outlives_a_restart_and_is_shared(start, ledger_settings, tmp_path):
    first = await start(TwoModels(mail=1), settings=ledger_settings)
    second = await start(TwoModels(mail=1), settings=ledger_settings)
    for proxy, numbers in ((first, range(60)), (second, range(60, 120))):
        await label(proxy, "mail", numbers)
        await proxy.client.app[PROXY].trial_sync.catch_up()
    await first.client.close()
    await second.client.close()
    restarted = await start(TwoModels(mail=1), settings=ledger_settings)
    assert tasks_of(restarted)[0].evidence.total.samples >= 85
    assert "cheap" in await label(restarted, "mail", range(200, 230))


async def test_a_judge_that_cannot_be_called_rejects_nothing(start, vendor):
    writers = Writers("SAME")
    proxy = await start(writers, trust_judge=True, judge="unpriced")
    await label(proxy, "mail", range(40))
    task = tasks_of(proxy)[0]
    assert (task.state, task.evidence.total.samples) == ("trying", 0)
    assert "judge" in task.reason


async def test_a_candidate_that_keeps_failing_loses_the_task(start):
    models = TwoModels(mail=1)
    proxy = await moved(await start(models))
    models.statuses = {"cheap": 500}
    assert set(await label(proxy, "mail", range(10))) == {"strong"}
    assert tasks_of(proxy)[0].state == "unaudited"
