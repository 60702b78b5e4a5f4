import asyncio
import gzip
import json

import pytest
from aiohttp import web
from typer.testing import CliRunner

from tests.conftest import settings_for
from tests.support import model
from tests.support.messages import assistant, calling, chat, orders, requests_of, result, tool, user
from tests.support.vendor import completion, respond
from tokenweir.cli.main import app
from tokenweir.config.loader import load_config
from tokenweir_policies.builtin.clean import Clean
from tokenweir_policies.builtin.history import History

AGENT = [
    user("List my orders."),
    calling("list_orders"),
    result(orders(50)),
    assistant("A1007 is one."),
]


@pytest.fixture
def run(tmp_path, vendor):
    async def run(lines, *options, command="replay", name="log.jsonl", answer=None, **settings):
        data = lines
        if not isinstance(lines, bytes):
            data = "\n".join(
                each if isinstance(each, str) else json.dumps(each) for each in lines
            ).encode()
        (tmp_path / name).write_bytes(data)
        (tmp_path / "c.yaml").write_text(
            json.dumps(settings_for(vendor, {"cheap_model": "cheap"}, **settings))
        )
        arguments = [command, str(tmp_path / name), "--config", str(tmp_path / "c.yaml"), *options]
        return await asyncio.to_thread(
            CliRunner().invoke, app, arguments, answer, catch_exceptions=False
        )

    return run


def asking(messages, **fields):
    return {"model": "strong", "messages": messages, **fields}


async def totals(run, lines, **settings):
    return json.loads((await run(lines, "--format", "json", **settings)).stdout)["totals"]


async def test_every_form_of_log_gives_the_same_forecast(run, vendor):
    whole = chat(30)
    calls = [(asking(asked), whole[len(asked)]["content"]) for asked in requests_of(whole)]
    pairs = [{"request": asked, "response": completion(said, usage=None)} for asked, said in calls]
    expected = await totals(run, [asking(whole)])
    assert (expected["requests"], expected["saved_percent"] > 10, vendor.received) == (30, True, [])
    packed = gzip.compress(b"\xef\xbb\xbf" + "\r\n\r\n".join(map(json.dumps, pairs)).encode())
    as_strings = [{name: json.dumps(body) for name, body in pair.items()} for pair in pairs]
    for log in (pairs, packed, as_strings):
        assert await totals(run, log, mode="shadow") == expected
    batch = await totals(
        run, [{"url": "/v1/chat/completions", "body": asked} for asked, _ in calls]
    )
    assert (batch["requests"], batch["without_reply"]) == (30, 30)


async def test_a_bad_line_is_named_and_skipped(run):
    lines = ["{", asking(AGENT), "[]", {"messages": AGENT}, asking([1]), {"level": "info"}]
    outcome = await run(lines, "--format", "json")
    assert [line.split(":")[1] for line in outcome.stderr.splitlines()] == ["1", "3", "4", "5", "6"]
    figures = json.loads(outcome.stdout)["totals"]
    assert (figures["requests"], figures["values"], figures["values_kept"]) == (2, 1, 1)
    cut = await run(gzip.compress((json.dumps(asking(AGENT)) + "\n").encode() * 500)[:-20])
    assert (cut.exit_code, "cannot be read from here on" in cut.stderr) == (0, True)
    assert (await run([])).exit_code == 1


async def test_a_lost_value_and_a_cut_reply_are_counted(run):
    policies = {"clean": {"keep_fields": {"*": ["status"]}}, "output_cap": {"max_tokens": 16}}
    figures = await totals(run, [asking(AGENT), asking(chat(1))], policies=policies)
    assert (figures["values"], figures["values_kept"], figures["cut_off"]) == (1, 0, 1)


async def test_repeated_questions_can_be_pasted_and_stay_text(run, tmp_path, vendor):
    reply = '<script>"${HOME}"\x1b: 9 to 18'
    lines = [
        asking([user(text), assistant(reply)])
        for text in ("几点营业？", "几点营业", "几点营业?", "rare")
    ]
    pasted = (await run(lines)).stdout.partition("who asks:\n")[2]
    (tmp_path / "new.yaml").write_text(f"upstreams: {{u: {{base_url: {vendor.url}}}}}\n{pasted}")
    [answer] = load_config(tmp_path / "new.yaml").policies.intents.answers.values()
    assert (answer.examples, answer.reply.zh) == (["几点营业？"], reply.replace("\x1b", " "))
    assert "<script>" not in (await run(lines, "--format", "html")).stdout


async def test_explain_gives_reasons_a_diff_and_prices(run):
    printed = (await run([json.dumps(asking(AGENT[:-1]), indent=2)], command="explain")).stdout
    assert "clean          acts" in printed and '\n+{"re-encoded":"records","columns"' in printed
    before, after = (float(part.split()[0]) for part in printed.split("$")[1:])
    assert 0 < after < before / 2


CASES = [
    asking([user("Where is it?")], expect={"keywords": ["oslo"]}),
    asking(
        [user("Weather?")],
        tools=[tool("a"), tool("b")],
        expect={"tool": "a", "json": {"city": "Oslo"}},
    ),
    {"request": {"model": "strong", "input": "Where is it?"}, "expect": {"json": ["city"]}},
]


async def test_a_live_check_states_its_cost_and_asks_first(run, vendor):
    outcome = await run(CASES, "--live", answer="n\n")
    assert (outcome.exit_code, "will cost about $0.03" in outcome.stderr, vendor.received) == (
        1,
        True,
        [],
    )


@pytest.mark.parametrize(("policies", "passes"), [({}, 2), ({"tools": {"allow": ["b"]}}, 1)])
async def test_a_live_check_fails_if_the_pass_rate_falls(run, vendor, policies, passes):
    vendor.answer = model.answer
    outcome = await run(CASES, "--live", "--yes", "--format", "json", policies=policies)
    assert json.loads(outcome.stdout)["totals"] == {
        "cases": 3,
        "direct": 2,
        "with_policies": passes,
    }
    assert (outcome.exit_code, b"expect" in vendor.received[0].raw) == (2 - passes, False)


async def test_a_live_check_uses_real_summaries(run, vendor):
    async def answer(request, body):
        return await respond(request, body, "Roses." if body["model"] == "cheap" else "Yes.")

    vendor.answer = answer
    await run([asking(chat(20)[:-1], expect={"keywords": ["yes"]})], "--live", "--yes")
    assert b"Summary: Roses." in vendor.last.raw


async def test_a_live_check_that_cannot_reach_the_model_is_no_pass(run, vendor):
    async def answer(request, body):
        return web.Response(status=401)

    vendor.answer = answer
    outcome = await run(CASES, "--live", "--yes")
    assert (outcome.exit_code, "answered 401" in outcome.stderr) == (1, True)


@pytest.mark.parametrize(("seeds", "saved"), [((1, 1), 50), ((1, 2), 0)])
async def test_only_identical_requests_are_forecast_to_share_a_call(run, seeds, saved):
    lines = [asking([user("Why?")], temperature=0, seed=seed) for seed in seeds]
    assert (await totals(run, lines))["saved_percent"] == saved


@pytest.mark.parametrize("how", ["replay", "compare", "live", "explain"])
async def test_a_policy_that_raises_is_named_once_without_the_prompt(
    run, monkeypatch, tmp_path, how
):
    async def crash(self, context):
        raise ValueError(context.prompt.messages[0].text)

    options = {"compare": ["--compare", str(tmp_path / "c.yaml")], "live": ["--live", "--yes"]}

    async def complaints():
        case = asking(AGENT[:-1], expect={"keywords": ["hello"]})
        command = "explain" if how == "explain" else "replay"
        lines = [case] * (1 if how == "explain" else 3)
        outcome = await run(lines, *options.get(how, ()), command=command)
        assert (outcome.exit_code, "my orders" in outcome.stderr) == (0, False)
        return [line.partition(" at ")[0] for line in outcome.stderr.splitlines() if "fail" in line]

    assert await complaints() == []
    for policy in (Clean, History):
        monkeypatch.setattr(policy, "on_request", crash)
    assert await complaints() == [
        "The policy `clean` failed with ValueError",
        "The policy `history` failed with ValueError",
    ]


async def test_notes_beside_a_transcript_do_not_change_its_forecast(run):
    plain = {"model": "strong", "messages": chat(20)}
    lines = plain, plain | {"id": "c1", "rating": 5}
    first, second = [json.loads((await run([line], "--format", "json")).stdout) for line in lines]
    assert first["rows"] == second["rows"] != []


@pytest.mark.parametrize(("words", "is_suggested"), [(150, True), (600, False)])
async def test_a_suggested_reply_is_whole_or_left_out(run, words, is_suggested):
    reply = "word " * words + "end"
    line = {"model": "strong", "messages": [user("When do you open?"), assistant(reply)]}
    intents = json.loads((await run([line] * 3, "--format", "json")).stdout)["intents"]
    assert [each["reply"] for each in intents] == [reply] * is_suggested


async def test_the_table_counts_one_request_as_one(run):
    shown = (await run([{"request": {"model": "strong", "messages": AGENT[:3]}}])).stdout
    assert "on 1 request\n" in shown.replace(" \n", "\n").replace(" \n", "\n")
