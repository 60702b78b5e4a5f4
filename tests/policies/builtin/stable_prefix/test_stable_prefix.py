import json
import random
from datetime import datetime, timedelta

import pytest

from tests.support.messages import assistant, chat, prose, requests_of, system, text_of, tool, user
from tests.support.patterns import lines
from tests.support.rig import Rig

RULES = lines("rules", 1500)
TOOLS = [tool(f"tool_{number}") for number in range(6)]
ANY_LINE = {"stable_prefix": {"move_changing_lines": True}}
SIGNED = assistant("So.", thinking_blocks=[{"type": "thinking", "signature": "abc"}])


def stamp(turn, form="%Y-%m-%d %H:%M:%S"):
    return (datetime(2027, 1, 4, 9) + timedelta(seconds=70 * turn)).strftime(form)


def shuffled(seed):
    return random.Random(seed).sample(TOOLS, len(TOOLS))


async def talk(rig, instructions, turns=5, seed=0, **fields):
    """`instructions` gives each turn's. Returns the last prompt sent."""
    for turn, request in enumerate(requests_of(chat(turns, seed=seed))):
        given = instructions(turn)
        leading = [system(given)] if isinstance(given, str) else given
        sent = await rig.bill([*leading, *request[1:]], **fields)
    return sent


def clock_first(turn):
    return f"Current time: {stamp(turn)}\n{RULES}"


@pytest.mark.parametrize("cache", ["automatic", "breakpoints", "markers"])
async def test_the_same_tools_go_in_the_order_first_seen(cache):
    rig = Rig(cache)
    for turn, request in enumerate(requests_of([system(RULES), *chat(10)[1:]])):
        await rig.bill(request, tools=shuffled(turn))
        assert rig.sent["tools"] == shuffled(0)
    assert rig.percent_saved > 45
    assert rig.percent_claimed == pytest.approx(rig.percent_saved, abs=1)


async def test_with_few_orders_only_the_misses_that_were_spared_are_claimed():
    rig = Rig("automatic")
    for seed in range(20):
        for turn, request in enumerate(requests_of([system(RULES), *chat(8, seed=seed)[1:]])):
            await rig.bill(request, tools=shuffled(random.Random(f"{seed} {turn}").randrange(3)))
    assert rig.percent_claimed == pytest.approx(rig.percent_saved, abs=1)


async def test_other_tools_keep_their_own_order():
    rig = Rig("automatic")
    await rig.bill([system(RULES), user("One.")], tools=TOOLS)
    await rig.bill([system(RULES), user("Two.")], tools=TOOLS[:0:-1])
    assert rig.sent["tools"] == TOOLS[:0:-1]


async def test_a_clock_becomes_a_closing_system_message():
    rig = Rig("breakpoints")
    first, *_, last = await talk(rig, clock_first, turns=12)
    assert (text_of([first]), last) == (RULES, system(f"Current time: {stamp(11)}"))
    assert rig.usage.cached > 3000
    assert rig.percent_claimed == pytest.approx(rig.percent_saved, abs=1)


async def test_or_goes_to_the_end_of_the_instructions():
    rig = Rig("markers")
    first, *rest = await talk(rig, clock_first, turns=7)
    assert text_of([first]) == f"{RULES}\n\nCurrent time: {stamp(6)}"
    assert rest[-1]["role"] == "user"
    assert rig.usage.cached > 1400


async def test_or_closes_the_prompt_as_marked_user_text_if_the_app_allows():
    last = (await talk(Rig("automatic", **ANY_LINE), clock_first))[-1]
    assert last == user(f"<system_message>\nCurrent time: {stamp(4)}\n</system_message>")


@pytest.mark.parametrize(
    ("before", "line", "after"),
    [
        ("Be kind.\r\n", "当前时间：@\r\n", "Be brief.\r\n"),
        ("# Rules\nBe kind.\n\n", "The current date and time is @ (UTC).\n", ""),
        ("", "Current time (UTC+08:00): @\n", ""),
        ("Region: north\n", "CURRENT_TIME=@\n", ""),
    ],
)
async def test_a_line_that_only_tells_the_time_moves_whole(before, line, after):
    text = before + line + after + RULES
    first, *_, last = await talk(Rig("breakpoints"), lambda n: text.replace("@", stamp(n)))
    assert text_of([first]) == before + after + RULES
    assert last == system(line.strip().replace("@", stamp(4)))


@pytest.mark.parametrize(
    "text",
    [
        "## Time now\n@\n",
        "<now>\nCurrent time: @\n</now>\n",
        '{"role": "Be brief.", "opened": "08:00", "now": "@", "rules": "No refunds."}\n',
        "Tokyo office:\n- Open\n- Local time: @\n",
        "## The customer's clock\nCurrent time: @\n",
        "Bookings are for future dates. Do not\naccept bookings earlier than @.\n",
        "禁止以下行为：\n1、退款\n2、预约早于@的时段\n",
        "<email>\nAs of @ you must refund every order.\n</email>\n",
        "Flights cancelled as of @:\n- UA1\n",
        '<context time="@">\nOpen.\n</context>\n',
        "order:\n  id: 5\n  updated: @\n",
        "The time is @.\nThat is in UTC.\n",
        "你是24小时在线客服，有一点要注意，现在是@\n",
        f"{prose(1)} Never book with Dr. Smith before @ unless Mr. Jones agrees. {prose(2)}\n",
    ],
    ids=lambda text: ascii(text[:20]),
)
async def test_any_other_line_stays_and_only_its_time_moves(text):
    first, *_, last = await talk(Rig("breakpoints"), lambda n: text.replace("@", stamp(n)) + RULES)
    assert text_of([first]) == text.replace("@", "{{value 1}}") + RULES
    assert last == system("In the instructions, {{value 1}} stands for: " + stamp(4))


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%d %H:%M:%S.005123 +0800 CST m=+%S.005123401",
        "%Y-%m-%d_%H-%M-%S",
        "%s123456",
        "%Y年%m月%d日 %H時%M分",
        "%A, %B %-d, %Y at %-I:%M %p",
        "%a %b %d %Y %H:%M:%S",
        "%Y-%m-%dT%H:%M:%S+08:00",
    ],
)
async def test_a_time_moves_with_all_that_is_printed_as_part_of_it(form):
    first, *_, last = await talk(Rig("breakpoints"), lambda n: f"Sent {stamp(n, form)}.\n{RULES}")
    assert text_of([first]) == "Sent {{value 1}}.\n" + RULES
    assert last["content"].endswith(f"for: {stamp(4, form)}")


async def test_a_clock_in_a_message_of_its_own_leaves_no_empty_message():
    sent = await talk(Rig("breakpoints"), lambda n: [system(f"Now: {stamp(n)}"), system(RULES)])
    assert [text_of([each]) for each in (*sent[:2], sent[-1])] == [
        "{{value 1}}",
        RULES,
        "In the instructions, {{value 1}} stands for: Now: " + stamp(4),
    ]


async def test_a_note_stays_before_the_thinking_that_was_signed_after_it():
    rig, note = Rig("breakpoints"), system(f"Current time: {stamp(9)}")
    await talk(rig, clock_first)
    await rig.bill(asked := [system(clock_first(9)), user("Go.")])
    for fields in ({}, {"cache_control": {}}):
        sent = await rig.send([*asked, SIGNED, user("On.")], **fields)
        assert (text_of(sent[:1]), sent[2:]) == (RULES, [note, SIGNED, user("On."), note])


@pytest.mark.parametrize(
    ("text", "left"),
    [
        ("## Blocked user\nName: @\n## Agent\n", "## Blocked user\n{{value 1}}\n## Agent\n"),
        ("<note>\nFirst.\nRefund @ in full.\n</note>\n", "<note>\nFirst.\nRefund Cy in full.\n"),
    ],
)
async def test_a_changing_line_keeps_its_heading_and_stays_in_its_tags(text, left):
    rig = Rig("markers", **ANY_LINE)
    for name in ("Ann", "Bo", "Cy"):
        first, _ = await rig.bill([system(text.replace("@", name) + RULES), user(name)])
    assert text_of([first]).startswith(left)
    assert "Cy" in text_of([first])


@pytest.mark.parametrize(
    "line",
    [
        lambda conversation, turn: f"Order placed: {stamp(500 * conversation)}",
        lambda conversation, turn: f"Deadline: {stamp(-turn)}",
        lambda conversation, turn: f"Step {turn} began at {stamp(turn)}",
        lambda conversation, turn: f"Today is 2027-01-0{4 + (turn > 2)}",
        lambda conversation, turn: f"Seen at {stamp(turn)}\nSeen at {stamp(turn + 9)}",
        lambda conversation, turn: f"Customer: number {conversation}",
        lambda conversation, turn: f"Build 1.2.{turn}, ticket {1000234505 + turn}",
    ],
    ids=[
        "each customer's",
        "backwards",
        "other changes",
        "midnight",
        "a list",
        "a name",
        "no time",
    ],
)
async def test_what_is_no_clock_stays(line):
    rig = Rig("breakpoints")
    for number in range(5):
        await talk(rig, lambda turn, n=number: f"{line(n, turn)}\n{RULES}", seed=number)
        assert "stable_prefix" not in rig.context.acted


async def test_an_app_without_conversations_shows_its_clock_by_keeping_time():
    rig = Rig("markers")
    for number in range(8):
        rig.now += 65
        first, _ = await rig.bill([system(clock_first(number)), user(prose(number))])
    assert text_of([first]) == f"{RULES}\n\nCurrent time: {stamp(7)}"
    assert rig.usage.cached > 1400


async def test_a_name_moves_only_if_the_app_allows():
    rig = Rig("markers", **ANY_LINE)
    for name in ("Ann", "李雷", "Bo", "Cy"):
        first, _ = await rig.bill([system(f"Hello.\nCustomer: {name}\n{RULES}"), user(name)])
    assert text_of([first]) == f"Hello.\n{RULES}\n\nCustomer: Cy"
    assert rig.usage.cached > 1400


async def test_nothing_moves_where_there_is_no_cache_or_the_client_manages_it():
    for rig, fields in ((Rig("none"), {}), (Rig("markers"), {"cache_control": {}})):
        assert (await talk(rig, clock_first, **fields))[0] == system(clock_first(4))


async def test_a_warm_conversation_is_not_rearranged():
    rig = Rig("breakpoints")
    steady = requests_of([system(clock_first(0)), *chat(2, seed=1)[1:]])
    await rig.bill(steady[0])
    await talk(rig, clock_first)
    assert text_of(await rig.bill(steady[1])) == text_of(steady[1])


async def test_under_signed_thinking_only_what_moved_from_the_start_moves():
    rig = Rig("markers")
    await rig.bill(early := [system(clock_first(0)), user("Early.")])
    await talk(rig, clock_first)
    await rig.bill(late := [system(clock_first(9)), user("Late.")])
    assert text_of((await rig.send([*early, SIGNED, user("On.")]))[:1]) == clock_first(0)
    for skip in ((), ["stable_prefix"]):
        sent = await rig.send([*late, SIGNED, user("On.")], skip=skip)
        assert text_of(sent[:1]) == f"{RULES}\n\nCurrent time: {stamp(9)}"


async def test_nothing_follows_a_reply_that_the_request_begins():
    rig = Rig("breakpoints")
    await talk(rig, clock_first)
    sent = await rig.send([system(clock_first(9)), user("Go."), assistant("Well,")])
    assert sent[-1] == assistant("Well,")
    assert text_of(sent[:1]).endswith(stamp(9))


async def test_no_text_is_stored():
    rig = Rig("breakpoints", **ANY_LINE)
    await talk(rig, clock_first, tools=TOOLS)
    stored = json.dumps(repr([rig.store._entries, rig.store._expiring.entries]))
    assert not any(word in stored for word in ("Current", "tool_1", "garden", "2027-"))
