import asyncio
import json

import pytest
from rich.cells import cell_len

from tests.support.people import Operator
from tests.support.two_models import TRIAL, TwoModels, label

ANSWER = "[red]\x1b[2J\x9b\u202e" + "客服" * 60 + "\nsecond"


class Unruly(TwoModels):
    def text(self, body):
        return ANSWER if (text := super().text(body)) == "other" else text


@pytest.fixture
async def run(start_proxy, vendor, tmp_path, ledger_settings):
    """Runs the command on what a proxy, now stopped, has left."""
    vendor.answer = Unruly(mail=1, chat=0).answer
    apps = {"default": {"policies": {"trial": TRIAL | {"min_agreement": 0.8}}, "capture": True}}
    proxy = await start_proxy(apps=apps, **ledger_settings)
    await label(proxy, "mail", range(60))
    await label(proxy, "chat", range(15))
    await proxy.client.close()

    async def run(*arguments, capture=True):
        operator = Operator(tmp_path, apps={"default": {"capture": capture}}, **ledger_settings)
        outcome = await asyncio.to_thread(operator.run, "trials", *arguments)
        assert outcome.exit_code == 0, outcome.output
        return json.loads(outcome.stdout)["tasks"] if "json" in arguments else outcome.stdout

    return run


async def rejected(run):
    [task] = [row for row in await run("--format", "json") if row["state"] == "rejected"]
    return task


async def test_tasks_are_listed_and_fit_the_terminal(run, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    moved, task = (await run("--format", "json"))[0], await rejected(run)
    assert (moved["state"], moved["saved_usd"] > 0) == ("moved", True)
    table, details = await run("--app", "default"), await run("--task", task["task"])
    assert table.index(moved["task"]) < table.index(task["task"]) < table.index("too seldom")
    assert all(each["request_id"] in details for each in task["disagreements"])
    assert "│ [red]?[2J??" in details and "│ second" in details and "second" not in table
    for line in (table + details).splitlines():
        assert line.isprintable() and cell_len(line) <= 80


async def test_answers_need_both_capture_and_the_file(run, tmp_path):
    options, file = ("--task", (await rejected(run))["task"]), tmp_path / "data/disagreements.jsonl"

    async def answers(**settings):
        [task] = await run(*options, "--format", "json", **settings)
        return [each["candidate"] and each["candidate"]["text"] for each in task["disagreements"]]

    assert set(await answers()) == {ANSWER}
    assert set(await answers(capture=False)) == {None}
    assert "`capture: true`" in await run(*options, capture=False)
    file.write_bytes(file.read_bytes()[:-20])
    assert (await answers())[:2] == [None, ANSWER]
    file.unlink()
    assert "not in data_dir/disagreements.jsonl" in await run(*options)


def test_with_no_trials_it_says_how_to_start_one(operator, tmp_path):
    outcome = operator.run("trials", "--app", "shop")
    assert (outcome.exit_code, "trial: {models:" in outcome.stdout) == (0, True)
    assert "there is no ledger" in outcome.stderr and not (tmp_path / "data").exists()
    assert json.loads(operator.run("trials", "--format", "json").stdout)["tasks"] == []


@pytest.mark.parametrize(
    ("option", "message"), [("--app", "no app named `typo`"), ("--task", "no task `typo`")]
)
def test_a_mistake_is_named(operator, option, message):
    outcome = operator.run("trials", option, "typo")
    assert (outcome.exit_code, message in outcome.stderr) == (1, True)
