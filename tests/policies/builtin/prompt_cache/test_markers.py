import pytest

from tests.support.messages import (
    assistant,
    calling,
    chat,
    prose,
    requests_of,
    result,
    system,
    text_of,
    tool,
    user,
)
from tests.support.patterns import lines
from tests.support.rig import Rig

LONG = system(prose("rules", 1500))


def marked(messages):
    return [at for at, message in enumerate(messages) if "cache_control" in str(message)]


async def test_a_growing_conversation_is_marked_and_reads_the_same():
    messages = [LONG, *chat(4)[1:]]
    rig = Rig("markers")
    prompts = [await rig.bill(request) for request in requests_of(messages)]
    assert [marked(prompt) for prompt in prompts] == [[], [0, 1, 3], [0, 1, 3, 5], [0, 1, 5, 7]]
    assert text_of(prompts[-1]) == text_of(messages[:-1])


@pytest.mark.parametrize("cache", ["none", "automatic"])
async def test_other_vendors_get_no_markers(cache):
    assert not marked((await Rig(cache).play([LONG, *chat(3)[1:]]))[-1])


async def test_single_use_prompts_pay_for_no_write():
    rig = Rig("markers")
    for number in range(3):
        assert not marked(await rig.send([system("Translate."), user(prose(number, 2000))]))


async def test_a_shared_prefix_is_marked_once_it_recurs_and_the_varying_end_never():
    rig, examples = Rig("markers"), chat(8)
    prompts = [await rig.send([*examples, user(prose(n))]) for n in range(3)]
    assert [marked(prompt)[-1:] for prompt in prompts] == [[], [16], [16]]


async def test_a_prompt_sampled_many_times_is_marked_whole():
    rig, messages = Rig("markers"), [user(prose(1, 2000))]
    assert [marked(await rig.send(messages)) for _ in range(2)] == [[], [0]]


async def test_instructions_that_change_every_turn_are_not_marked():
    rig, messages = Rig("markers"), chat(10)[1:]
    for end in range(1, 20, 2):
        assert not marked(await rig.send([system(f"It is 10:{end}."), *messages[:end]]))


async def test_turns_slower_than_the_cache_are_not_marked():
    rig, messages, found = Rig("markers"), [LONG, *chat(4)[1:]], []
    for end in (2, 4, 6, 8):
        found.append(bool(marked(await rig.send(messages[:end]))))
        rig.now += 7200
    assert found == [False] * 4


async def test_the_clients_own_markers_are_left_alone():
    own = system(
        [{"type": "text", "text": LONG["content"], "cache_control": {"type": "ephemeral"}}]
    )
    messages = [own, user("a"), assistant("b"), user("c"), assistant("d")]
    assert (await Rig("markers").play(messages))[-1] == messages[:-1]


async def test_empty_text_is_never_marked():
    messages = [LONG, user("Do it."), calling("act"), result(""), assistant("Done.")]
    assert marked((await Rig("markers").play(messages))[-1]) == [0, 1]


async def test_a_conversation_is_marked_up_to_a_closing_note_that_changes():
    rig, messages = Rig("markers"), [LONG, *chat(4)[1:]]
    prompts = [await rig.send([*messages[:end], system(f"It is 10:{end}.")]) for end in (2, 4, 6)]
    assert [marked(prompt) for prompt in prompts] == [[], [0, 1, 3], [0, 1, 3, 5]]


async def test_a_closing_note_alone_is_no_evidence_of_reuse():
    rig = Rig("markers")
    for seed in range(3):
        assert not marked(await rig.send([*chat(20, seed=seed)[1:-1], system("Be brief.")]))


RULES = lines("rules", 1500) + "\n"


def parts(message):
    return [(part["text"], "cache_control" in part) for part in message["content"]]


@pytest.mark.parametrize("role", [user, system])
@pytest.mark.parametrize(
    "rules", [RULES, "请按照下面的规则审核这份文件。\n" * 200], ids=["en", "zh"]
)
async def test_a_message_is_divided_after_its_last_stable_line(role, rules):
    rig = Rig("markers")
    for number in range(6):
        document = lines(number, 600)
        first, _ = await rig.bill([role(rules + document), user(f"Check number {number}.")])
        assert number == 0 or parts(first) == [(rules, True), (document, False)]
    assert rig.usage.cached > 1400
    assert not rig.usage.written


async def test_documents_that_begin_alike_by_chance_do_not_move_the_marker():
    rig = Rig("markers")
    for number, opening in enumerate(["Hi", "Hey", "Hey", "Hi", "Hi", "Hello"]):
        [sent] = await rig.bill([user(f"{RULES}{opening}\n{lines(number, 300)}")])
        assert number == 0 or parts(sent)[0] == (RULES, True)


async def test_each_of_several_templates_gets_its_own_marker():
    rig, heads = Rig("markers"), [f"{RULES[:500]}\n{lines(n, 1500)}\n" for n in range(3)]
    for number in range(15):
        [sent] = await rig.bill([user(heads[number % 3] + lines((number, "doc"), 300))])
        assert number < 9 or parts(sent)[0] == (heads[number % 3], True)


async def test_rules_before_an_image_are_marked_and_the_image_is_not():
    rig = Rig("markers")
    for number in range(3):
        image = {"type": "image_url", "image_url": {"url": f"https://example.com/{number}.png"}}
        [sent] = await rig.send([user([{"type": "text", "text": RULES.strip()}, image])])
    assert ["cache_control" in part for part in sent["content"]] == [True, False]


async def test_a_conversation_keeps_the_parts_that_it_began_with():
    rig = Rig("markers")
    for number in range(2):
        opening = user(RULES + lines(number, 600))
        [first] = await rig.bill([opening])
    messages = [opening, *chat(9)[2:]]
    for request in requests_of(messages)[1:]:
        sent = await rig.bill(request)
        assert [text for text, _ in parts(sent[0])] == [text for text, _ in parts(first)]
    signed = [*messages[:-1], assistant("So.", thinking_blocks=[{"signature": "s"}]), user("On.")]
    sent = await rig.send(signed, skip=["prompt_cache"])
    assert parts(sent[0]) == [(text, False) for text, _ in parts(first)]


async def test_tools_are_marked_where_they_alone_recur():
    rig, tools = Rig("markers"), [tool(prose(n, 100)) for n in range(15)]
    for number in range(3):
        sent = await rig.bill([system(prose(number)), user(prose((number, 1)))], tools=tools)
    assert not marked(sent)
    assert ["cache_control" in each for each in rig.sent["tools"]] == [False] * 14 + [True]
    assert rig.usage.cached > 1400


async def test_text_that_is_retrieved_for_one_turn_only_is_not_written():
    rig, messages = Rig("markers"), [LONG, *chat(12)[1:]]
    for request in requests_of(messages):
        sent = await rig.bill([*request[:-1], user(lines(len(request), 3000))])
    assert marked(sent)[-1] == len(sent) - 2


async def test_a_warm_conversation_is_still_marked_after_a_restart():
    rig, messages = Rig("markers"), [LONG, *chat(4)[1:]]
    for request in requests_of(messages)[:-1]:
        await rig.bill(request)
    rig.store._expiring.entries.clear()
    await rig.bill(messages[:-1])
    assert rig.usage.cached > 1900


async def test_writes_stop_where_the_vendor_never_reads_them_and_resume_when_it_does():
    rig = Rig("markers")
    rig.vendor.seconds = 0
    for number in range(600):
        await rig.bill([LONG, user(prose(number, 10))])
    assert -1 < rig.percent_saved < 0
    rig.vendor.seconds = 300
    for number in range(600, 800):
        await rig.bill([LONG, user(prose(number, 10))])
    assert rig.usage.cached > 1400


async def test_a_wrong_first_guess_does_not_hold_back_what_has_proved_to_pay():
    rig = Rig("markers")
    for number in range(10):
        await rig.bill(asked := [user(lines(number, 3000))])
        await rig.bill([*asked, assistant("Read."), user("And then?")])
    assert rig.percent_saved > 22
