"""Opt-in: real coding agents, the proxy and a scripted vendor. CONTRIBUTING.md says how to run."""

import json
from functools import partial
from itertools import pairwise

import pytest

from tests.agents.clients import AGENTS, APP, PROGRAMS, VENDOR_KEY, Plan, run_agent
from tests.agents.vendor import DONE, ROUNDS, note_word, prompt_blocks, sign, without_markers
from tokenweir_policies.core.costs import NANOS_PER_USD

pytestmark = pytest.mark.skipif(
    not PROGRAMS,
    reason="opt-in: set TOKENWEIR_TEST_AGENTS to a folder with node, claude, codex and opencode",
)
AS_DOCUMENTED = {"preset": "coding", "per_user": {"budget": {"daily_usd": 50}}}
LOW_EFFORT = {"policies": {"output_cap": {"max_effort": "low"}}}


@pytest.fixture
def run_plan(tmp_path):
    return partial(run_agent, folder=tmp_path)


def turns(requests):
    return [request for request in requests if request.is_turn]


def calls(run):
    """The ledger's rows, without the refusal that makes Codex give up its WebSocket."""
    return [row for row in run.ledger if row["status"] != 426]


def first_event(run):
    return json.loads(run.output.splitlines()[0])


def efforts(body):
    """Wherever they stand: at the top, or on a message that changes the effort from there on."""
    holders = [body, *body.get("messages", []), *body.get("input", [])]
    settings = [each.get(name, {}) for each in holders for name in ("output_config", "reasoning")]
    return [each["effort"] for each in settings if "effort" in each]


def cached_prompt(body):
    """What has to stay as it is for the vendor's cache to hold. Markers may move."""
    settings = ("model", "thinking", "output_config", "reasoning", "text", "prompt_cache_key")
    head = [body.get(name) for name in settings]
    if "input" in body:
        return [*head, body.get("instructions"), body.get("tools"), *body["input"]]
    return [*head, *without_markers(prompt_blocks(body))]


def assert_finished(run):
    assert DONE in run.output
    assert len(turns(run.sent)) == len(turns(run.received)) == ROUNDS + 1
    for number, request in enumerate(turns(run.received)[1:]):
        assert note_word(number).encode() in request.raw
    for request in run.received:
        credentials = [request.headers.get(name) for name in ("authorization", "x-api-key")]
        assert {each.removeprefix("Bearer ") for each in credentials if each} == {VENDOR_KEY}
    assert len(calls(run)) == len(run.received)
    for row in calls(run):
        assert (row["app"], row["status"], row["outcome"]) == (APP, 200, "ok")
        assert row["cost"] > 0
        assert not row["estimated"]


def assert_booked_to(run, person):
    """The session has to be the one that the agent itself prints."""
    event = first_event(run)
    [session] = [event[name] for name in ("session_id", "thread_id", "sessionID") if name in event]
    assert {(row["end_user"], row["session"]) for row in calls(run)} == {(person, session)}


def assert_passed_on_unchanged(run):
    def essentials(request):
        headers = {k: v for k, v in request.headers.items() if k.startswith("anthropic-")}
        return request.path, request.raw, sorted(headers.items())

    assert all(request.headers["anthropic-beta"] for request in run.sent)
    assert sorted(map(essentials, run.received)) == sorted(map(essentials, run.sent))


@pytest.mark.parametrize("agent", AGENTS)
def test_an_agent_finishes_twenty_tool_rounds(run_plan, agent):
    assert_finished(run_plan(Plan(agent)))


@pytest.mark.parametrize("agent", AGENTS)
def test_a_run_is_booked_to_its_person_and_session(run_plan, agent):
    run = run_plan(Plan(agent, AS_DOCUMENTED, person="ada"))
    assert_finished(run)
    assert_booked_to(run, "ada")
    if agent in ("claude_code", "opencode_with_anthropic_provider"):
        assert_passed_on_unchanged(run)


@pytest.mark.parametrize(
    ("lifetime", "environment"), [("5m", {}), ("1h", {"ENABLE_PROMPT_CACHING_1H": "1"})]
)
def test_claude_code_is_passed_on_unchanged_and_costs_what_it_reports(
    run_plan, lifetime, environment
):
    run = run_plan(Plan("claude_code", environment=environment))
    assert_finished(run)
    assert_passed_on_unchanged(run)

    first, *later = turns(run.received)
    assert sign("I have read 0 notes.").encode() in later[-1].raw
    assert first.usage["cache_creation"][f"ephemeral_{lifetime}_input_tokens"] > 0
    assert all(request.usage["cache_read_input_tokens"] for request in later)
    reported = first_event(run)["total_cost_usd"]
    assert sum(row["cost"] for row in run.ledger) == round(reported * NANOS_PER_USD)


@pytest.mark.parametrize(
    "agent", ["claude_code", "codex_with_own_provider", "codex_with_builtin_provider"]
)
def test_a_ceiling_lowers_the_effort_and_keeps_the_cache(run_plan, agent):
    run = run_plan(Plan(agent, {"preset": "coding"} | LOW_EFFORT))
    assert_finished(run)
    for sent, received in zip(turns(run.sent), turns(run.received), strict=True):
        assert "low" not in efforts(sent.body)
        assert efforts(received.body) == ["low"] * len(efforts(sent.body)) != []
    prompts = [cached_prompt(request.body) for request in turns(run.received)]
    for before, after in pairwise(prompts):
        assert len(after) > len(before)
        assert after[: len(before)] == before
