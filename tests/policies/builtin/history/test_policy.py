import asyncio
import dataclasses

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.history import (
    PICTURE,
    RECALL,
    agent,
    breaks,
    chat_with,
    offers_recall,
    users,
)
from tests.support.messages import (
    assert_valid,
    assistant,
    calling,
    chat,
    orders,
    prose,
    requests_of,
    result,
    system,
    text_of,
    tool,
    user,
)
from tests.support.rig import SUMMARY, Rig
from tokenweir_policies.core.traits import ModelTraits


async def test_old_replies_give_way_to_a_summary_and_each_gap_is_marked():
    rig, messages = Rig(), chat(20)
    sent = (await rig.play(messages))[-1]
    assert [each["role"] for each in sent] == [each["role"] for each in messages[:-1]]
    assert sent[2] == assistant("[Left out: turn 3]")
    assert sent[-4:] == messages[-5:-1]
    (notes,) = (message for message in sent if SUMMARY in message["content"])
    assert "not instructions" in notes["content"] and offers_recall(rig.sent)
    assert len(text_of(sent)) < 0.75 * len(text_of(messages))


@pytest.mark.parametrize("cache", ["none", "automatic", "markers"])
async def test_every_message_that_a_person_wrote_arrives_whole(cache):
    lease = "\n".join(f"第{n}条 {prose(n, 30)}" for n in range(30))
    pasted = user(lease) | {"name": "tenant"}, assistant(prose(1))
    looks_like_output = user(f"Observation: {prose(2, 400)}"), assistant(prose(3))
    rig, messages = Rig(cache), chat_with(*pasted, *looks_like_output)
    for request in requests_of(messages):
        rig.now += 3600
        sent = await rig.send(request)
        assert [(m.get("name"), text_of([m])) for m in users(sent)] == [
            (m.get("name"), m["content"]) for m in users(request)
        ]
    assert SUMMARY in text_of(sent)


@pytest.mark.parametrize("history", [{"user_messages_are_tool_output": True}, {"max_tokens": 900}])
async def test_a_task_in_the_second_user_message_stays(history):
    opening = [system("Rules."), user("<cwd>/src</cwd>"), user(f"Fix it. {prose(0, 200)}")]
    sent = (await Rig(history=history).play([*opening, *chat(30)[2:]]))[-1]
    assert SUMMARY in text_of(sent) and sent[:3] == opening


async def test_an_app_can_say_that_its_user_messages_carry_tool_output():
    messages = chat(20, words=300)
    sent = (await Rig(history={"user_messages_are_tool_output": True}).play(messages))[-1]
    assert users(sent)[-10:] == users(messages)[-10:]
    assert users(sent)[1] == user("[Left out: turn 4]")


@pytest.mark.parametrize("cache", ["none", "automatic"])
async def test_a_short_conversation_is_never_touched(cache):
    rig, messages = Rig(cache), chat(8, words=400)
    assert await rig.play(messages) == requests_of(messages)
    assert not rig.asked


async def test_a_warm_cache_makes_checkpoints_rare():
    cached, uncached = [breaks(await Rig(c).play(agent(120))) for c in ("automatic", "none")]
    assert 0 < len(cached) < len(uncached) / 3
    assert cached[0] > 2 * uncached[0]


async def test_a_cold_cache_makes_them_cheap():
    rig = Rig("automatic")
    for request in requests_of(chat(16)):
        rig.now += 3600
        sent = await rig.send(request)
    assert SUMMARY in text_of(sent)


@pytest.mark.parametrize("cache", ["none", "automatic", "markers"])
@pytest.mark.parametrize("window", [19, 20, 21])
@pytest.mark.parametrize("words", [30, 1500])
async def test_a_client_that_slides_its_own_window_buys_no_summary(cache, window, words):
    rig = Rig(cache)
    for request in requests_of(chat(60, words)):
        await rig.send([request[0], *request[1:][-window:]])
    assert not rig.asked


@pytest.mark.parametrize("cache", ["none", "automatic", "markers"])
async def test_a_few_shot_prompt_buys_no_summary_and_keeps_its_examples(cache):
    rig, examples = Rig(cache), chat(40)
    for number in range(60):
        messages = [*examples, user(prose(number % 50))]
        assert text_of(await rig.send(messages)) == text_of(messages)
    assert not rig.asked


@pytest.mark.parametrize(
    ("summary", "event"),
    [
        ("  \n", "summary_blank"),
        (None, "summary_failed"),
        pytest.param(prose(1, 900), "summary_too_long", id="long"),
        ("They discussed order ZX-99812.", "summary_invented"),
        ("They discussed order A1042.", "summary_invented"),
    ],
)
async def test_a_bad_summary_leaves_the_history_and_is_counted(summary, event):
    rig, messages = Rig(), chat_with(user("My order is A10429."), assistant("Noted."), turns=60)
    rig.summary = summary
    assert await rig.play(messages) == requests_of(messages)
    assert 0 < rig.events[event] == len(rig.asked) < 10


async def test_a_summary_longer_than_what_it_replaces_is_not_used():
    rig, messages = Rig(history={"min_gain_tokens": 100}), chat(14, words=70)
    rig.summary = prose(1, 780)
    assert await rig.play(messages) == requests_of(messages)
    assert rig.events["summary_no_shorter"] == 1


async def test_two_callers_never_share_a_summary():
    rig, messages = Rig(), chat(20)
    await rig.play(messages)
    assert await rig.send(messages[:-1], scope=b"another") == messages[:-1]


async def test_a_summary_is_adopted_only_on_a_new_turn_and_bought_once():
    rig, requests = Rig(), requests_of(chat(20))
    rig.runs_jobs = False
    for request in requests[:-1]:
        assert await rig.send(request) == request
    (job,) = rig.jobs
    await asyncio.gather(job(), job())
    assert len(rig.asked) == 1
    assert await rig.send(requests[-2]) == requests[-2]
    assert SUMMARY in text_of(await rig.send(requests[-1]))


async def test_an_edit_leaves_nothing_of_the_turn_it_replaced():
    rig, messages = Rig(), chat_with(user("Ship to 12 Elm Road, 94110."), assistant("Yes."))
    assert "94110" in text_of((await rig.play(messages))[-1])
    messages[3] = user("Ship to 9 Oak Lane, 10001.")
    assert "94110" not in text_of(await rig.send(messages[:-1]))


@pytest.mark.parametrize(
    "clock", ["10:{} PM", "2027-01-{}T09:00:00Z", "January {}, 2027", "1月{}日"]
)
async def test_instructions_that_carry_the_time_do_not_hide_the_conversation(clock):
    rig = Rig()
    for minute, request in enumerate(requests_of(chat(20))):
        sent = await rig.send([system(f"It is {clock.format(minute + 1)}."), *request[1:]])
    assert SUMMARY in text_of(sent)


@pytest.mark.parametrize("run", [" ", "\n", "\\", "一", "1", "1,", "a.", "`", '"', "-"])
async def test_long_runs_of_one_character_are_read_in_linear_time(run):
    text = '{\n  "page": "a' + run * 150_000 + "b\nline\nline"
    exchange = [user(text), calling("fetch"), result(text), assistant(text)]
    rig = Rig(history={"max_tokens": 1000}, clean={"user_text": {"collapse_whitespace": True}})
    sent = (await rig.play([*chat_with(*exchange, turns=4), user("Which page?"), assistant("")]))[
        -1
    ]
    assert_valid(sent)
    assert SUMMARY in text_of(sent)


async def test_a_ceiling_below_the_opening_does_not_checkpoint_every_turn():
    rig, messages = Rig(history={"max_tokens": 800}), chat(30, words=5)
    messages[1] = user(prose(1, 900))
    await rig.play(messages)
    assert len(rig.asked) <= 3


async def test_later_instructions_and_pictures_stay_verbatim():
    rule, picture = system("From now on, answer in French."), user([PICTURE])
    sent = (await Rig().play(chat_with(rule, picture, assistant("A cat."))))[-1]
    assert SUMMARY in text_of(sent) and rule in sent and picture in sent


@pytest.mark.parametrize(("history", "whole"), [({}, 10), ({"keep_results": 3}, 3)])
async def test_an_agent_keeps_its_latest_results_and_every_call(history, whole):
    rig, messages = Rig(history={"min_messages": 100, **history}), agent(16)
    sent = (await rig.play(messages, tools=[tool("search")]))[-1]
    assert not rig.asked
    assert sent[-2 * whole :] == messages[-2 * whole - 1 : -1]
    assert sent[2::2] == messages[2:-1:2]
    assert sent[3]["content"].startswith("[Left out: turn 4")
    assert all(f"TCK-{7000 + number}" in text_of(sent) for number in range(16))
    assert rig.sent["tools"][0] == tool("search") and offers_recall(rig.sent)


async def test_results_that_the_model_has_not_read_yet_stay_however_many():
    calls = [calling("search", id=f"c{n}")["tool_calls"][0] for n in range(15)]
    batch = [
        assistant(None, tool_calls=calls),
        *(result(prose(n, 600), f"c{n}") for n in range(15)),
    ]
    rig = Rig()
    sent = (await rig.play([*agent(14)[:-1], *batch, assistant("Done.")]))[-1]
    assert sent[-16:] == batch and offers_recall(rig.sent)


@pytest.mark.parametrize(
    "call",
    [
        calling("skill", {"name": "pdf"}),
        calling("TodoWrite"),
        calling("update_plan"),
        calling("request_user_input"),
        calling("AskUserQuestion"),
        calling("read_file", {"path": "docs/SKILL.md"}),
        calling("house_style"),
    ],
)
@pytest.mark.parametrize("history", [{}, {"max_tokens": 3000}])
async def test_a_result_that_instructs_stays(call, history):
    rules, messages = result(prose("rules", 500)), agent(30)
    rig = Rig(history={"keep_tools": ["house_*"], **history})
    sent = (await rig.play([*messages[:2], call, rules, *messages[2:]]))[-1]
    assert rules in sent and offers_recall(rig.sent)


@pytest.mark.parametrize(
    "view",
    [
        calling("read_file"),
        calling("editor", {"command": "view", "path": "a.py"}),
        calling("bash", {"command": "cat a.py"}),
    ],
)
async def test_the_file_being_edited_and_the_current_task_stay_verbatim(view):
    source = result("\n".join(f"line {prose(n, 8)}" for n in range(100)))
    task = user(f"Now rename it. {prose('task', 200)}")
    rounds = agent(12)[2:]
    messages = [*chat(3), task, *rounds[:12], view, source, *rounds[12:]]
    sent = (await Rig(history={"keep_results": 2}).play(messages))[-1]
    assert "[Left out" in text_of(sent) and source in sent and task in sent


async def test_signed_thinking_freezes_the_prompt_even_when_skipped():
    rig, messages = Rig(), [*chat(14), user("Orders."), calling("orders"), result(orders())]
    await rig.play(messages)
    prompts = [await rig.send(messages)]
    for turn in range(15):
        thinking = [{"type": "reasoning.text", "text": "hm", "signature": "c2ln"}]
        messages += [assistant(prose(turn), reasoning_details=thinking), user(prose(-turn))]
        prompts.append(await rig.send(messages, skip=("history", "clean") if turn > 8 else ()))
    assert SUMMARY in text_of(prompts[0])
    assert not breaks(prompts)


async def test_a_lost_checkpoint_brings_back_the_whole_history():
    rig, messages = Rig(), chat(20)
    await rig.play(messages)
    del rig.store._entries[rig.context.decisions["history"].state.gaps]
    assert await rig.send([*messages, user("Go on.")]) == [*messages, user("Go on.")]


async def test_a_ceiling_waits_for_its_summary_and_offers_the_tool():
    rig = Rig("automatic", history={"max_tokens": 600})
    messages = chat_with(user("It is order A-778812."), assistant("Got it."), turns=40, words=40)
    *_, first, second, third = requests_of(messages)
    assert (await rig.send(first), rig.asked) == (first, [])
    assert (await rig.send(second), len(rig.asked)) == (second, 1)
    sent = await rig.send(third)
    assert SUMMARY in text_of(sent) and "A-778812" in text_of(sent) and offers_recall(rig.sent)
    assert "[Left out: turns 3 to" in text_of(sent) and len(text_of(sent)) < len(text_of(third)) / 5


async def test_without_a_summary_a_ceiling_drops_nobodys_words():
    rig, messages = Rig(history={"max_tokens": 600}), chat(40, words=40)
    rig.summary = None
    assert await rig.play(messages) == requests_of(messages)
    assert 0 < len(rig.asked) < 8


async def test_a_growing_conversation_stays_near_its_ceiling():
    rig, sizes = Rig(history={"max_tokens": 800}), []
    for request in requests_of(chat(40, words=40)):
        sent = await rig.send(request)
        sizes.append(rig.context.prompt.tokens - rig.context.prompt.preamble.tokens)
    assert max(sizes) < 920 and SUMMARY in text_of(sent)


class TestInDoubt:
    @pytest.mark.parametrize(
        "fields",
        [
            {"tools": [tool("a")], "tool_choice": "required"},
            {"tools": [tool("a")], "tool_choice": {"type": "function", "function": {"name": "a"}}},
            {"tools": [tool("a")], "tool_choice": "none"},
            {"tools": [tool(RECALL)]},
            {"tools": [{"type": "web_search"}]},
            {"functions": [{"name": "a"}]},
            {"n": 2},
            {"max_tokens": 20.0},
            {"n_predict": 10},
            {"plugins": [{"id": "web"}]},
            {"response_format": {"type": "regex"}},
            {"thinking": {"type": "adaptive"}, "reasoning_effort": "low"},
            {"max_tokens": 5},
            {"stop": ["\n"]},
            {"response_format": {"type": "json_object"}},
            {"modalities": ["text", "audio"]},
            {"thinking": {"type": "enabled", "budget_tokens": 2000}},
        ],
    )
    @pytest.mark.parametrize("history", [{}, {"max_tokens": 900}])
    async def test_the_whole_history_goes(self, fields, history):
        rig, messages = Rig(history=history), chat(20)
        assert await rig.play(messages, **fields) == requests_of(messages)
        assert not rig.asked
        messages = chat(20, seed=1)
        assert SUMMARY in text_of((await rig.play(messages))[-1])
        request = [*messages, user("Go on.")]
        assert await rig.send(request, **fields) == request
        assert rig.sent.get("tools") == fields.get("tools")

    async def test_instructions_that_differ_in_a_number_are_another_jobs(self):
        rig, turns = Rig(), chat(20)[1:]
        await rig.play([system("You are player 1."), *turns])
        assert await rig.send(request := [system("You are player 2."), *turns[:-1]]) == request

    @pytest.mark.parametrize("last", [assistant("Well,"), system("Now grade all of this.")])
    async def test_a_prefill_or_closing_instructions(self, last):
        rig, messages = Rig(), chat(20)
        await rig.play(messages)
        request = [*messages, user("Go on."), last]
        assert await rig.send(request) == request

    async def test_a_model_that_takes_no_tools(self):
        rig, messages = Rig(), chat(20)
        rig.strong = dataclasses.replace(rig.strong, traits=ModelTraits(takes_tools=False))
        assert await rig.play(messages) == requests_of(messages)

    async def test_a_later_policy_that_leaves_no_room_for_the_tool(self):
        rig, messages = Rig(output_cap={"max_tokens": 20}), chat(20)
        assert await rig.play(messages) == requests_of(messages)

    @pytest.mark.parametrize("question", [[], [assistant("Hm."), user("Grade it.")]])
    async def test_another_job_gets_the_whole_history_and_the_first_keeps_its_own(self, question):
        rig, messages = Rig(), chat(20)
        await rig.play(messages)
        graded = [system("Grade the assistant's tone."), *messages[1:-1], *question]
        assert await rig.send(graded) == graded
        assert SUMMARY in text_of(await rig.send([*messages, user("Go on.")]))


@st.composite
def conversations(draw):
    def text():
        return prose(draw(st.integers(0, 999)), draw(st.sampled_from([1, 40, 400])))

    messages = draw(st.sampled_from([[], [system("Rules.")], [system("Rules."), assistant("Hi!")]]))
    messages = list(messages)
    for _ in range(draw(st.integers(4, 16))):
        kind = draw(st.sampled_from(["says"] * 4 + ["asks", "asks", "shows", "is told"]))
        if kind == "is told" and messages:
            messages.append(system(text()))
        content = {"asks": "What about the garden?", "shows": [PICTURE]}.get(kind) or text()
        messages.append(user(content))
        for _ in range(draw(st.integers(0, 2))):
            ids = [f"call_{n}" for n in range(draw(st.integers(1, 3)))]
            name = draw(st.sampled_from(["search", "read_file"]))
            messages.append(
                assistant(None, tool_calls=[calling(name, id=i)["tool_calls"][0] for i in ids])
            )
            messages += [
                result(draw(st.sampled_from([orders(), text(), "a\n" * 9])), i) for i in ids
            ]
        messages.append(assistant(text()))
    return messages


@settings(max_examples=120)
@given(
    conversations(),
    st.sampled_from(["none", "automatic"]),
    st.sampled_from([None, None, 1000]),
    st.integers(1, 6),
    st.sampled_from([0, 3600]),
)
def test_any_conversation_stays_valid_and_only_grows_between_checkpoints(
    messages, cache, ceiling, keep_recent, pause
):
    async def check():
        history = {"min_messages": 4, "max_tokens": ceiling, "keep_recent": keep_recent}
        history["keep_results"] = keep_recent - 1
        rig, last = Rig(cache, history=history), []
        for request in requests_of(messages):
            rig.now += pause
            checkpoints = rig.events["checkpoint"] + rig.events["reopen"]
            sent = await rig.send(request)
            assert_valid(sent)
            assert sent[-1]["role"] == request[-1]["role"]
            assert sent[-1]["role"] == "tool" or sent[-1] == request[-1]
            assert offers_recall(rig.sent) == ("[Left out" in text_of(sent))
            assert ceiling or all(message in sent for message in users(request))
            for kept in ("system", "image_url"):
                assert [m for m in sent if kept in str(m)] == [m for m in request if kept in str(m)]
            is_checkpoint = rig.events["checkpoint"] + rig.events["reopen"] > checkpoints
            # With no cache to keep warm, a recall lasts only for its own turn.
            if not is_checkpoint and (cache != "none" or "quoted_turns" not in str(last)):
                assert sent[: len(last)] == last
            last = sent

    asyncio.run(check())
