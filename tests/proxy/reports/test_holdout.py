import pytest
from aiohttp import web

from tests.support.cohorts import coverage, trial
from tests.support.messages import assistant, user
from tests.support.vendor import completion
from tokenweir.reports.formats import as_table


def test_the_interval_covers_a_known_saving():
    assert 0.92 <= coverage(400, 1500, 20, 0.3) <= 0.98


def test_too_little_data_gives_no_figure():
    assert trial(0, 200, 10, 0.3)["measured_percent"] is None


async def test_a_holdout_measures_shorter_answers(start_proxy, vendor):
    async def answer(request, body):
        is_brief = "briefly" in str(body)
        usage = {"prompt_tokens": 100, "completion_tokens": 40 if is_brief else 100}
        return web.json_response(completion(usage=usage, finish="stop" if is_brief else "length"))

    vendor.answer = answer
    cap = {"output_cap": {"brevity": True, "max_tokens": 100}}
    proxy = await start_proxy(holdout_percent=50, policies=cap)
    for number in range(200):
        opening = [user(f"Question {number}?")]
        await proxy.chat(opening)
        await proxy.chat([*opening, assistant("Hello."), user("And why?")])
    cohorts = [entry.cohort for entry in proxy.entries]
    assert cohorts[::2] == cohorts[1::2]
    assert all(each.body["max_tokens"] == 100 for each in vendor.received)
    report = await (await proxy.client.get("/api/report")).json()
    [row] = report["holdout"]
    assert (row["measured_percent"], row["computed_percent"] <= 0) == (50, True)
    assert (row["with_savings"]["cut_off_percent"], row["held_out"]["cut_off_percent"]) == (0, 100)
    assert "Holdout of default: 50.0% saved" in as_table(report, "").decode()


async def test_parse_failures_are_counted_and_not_mended_in_the_holdout(start_proxy):
    proxy = await start_proxy(holdout_percent=100, policies={"json_guard": {"fallback": {}}})
    assert "Hello." in await (await proxy.chat(response_format={"type": "json_object"})).text()
    [row] = (await (await proxy.client.get("/api/report")).json())["holdout"]
    assert (row["held_out"]["parse_failure_percent"], row["measured_percent"]) == (100, None)


def test_lowering_the_share_as_traffic_changes_does_not_bias_the_estimate():
    assert trial(0, 20_000, 90, 0.54, later=(5, 2))["measured_percent"] == pytest.approx(54, abs=6)
    assert coverage(60, 3000, 90, 0.54, later=(5, 2)) >= 0.9


def test_the_interval_holds_where_a_few_conversations_cost_most():
    assert coverage(100, 3000, 5, 0.5, spread=2.5) >= 0.9
