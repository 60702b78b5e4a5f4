import pytest

from tests.support.messages import assistant, calling, chat, prose, result, system, text_of, user
from tests.support.rig import Rig

LONG = system(prose("rules", 1500))


def marked(messages):
    return [at for at, message in enumerate(messages) if "cache_control" in str(message)]


async def test_a_growing_conversation_is_marked_and_reads_the_same():
    messages = [LONG, *chat(4)[1:]]
    prompts = await Rig("markers").play(messages)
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
    assert [marked(prompt) for prompt in prompts] == [[], [16], [16]]


async def test_a_prompt_sampled_many_times_is_marked_whole():
    rig, messages = Rig("markers"), [user(prose(1, 2000))]
    assert [marked(await rig.send(messages)) for _ in range(2)] == [[], [0]]


async def test_instructions_that_change_every_turn_are_not_marked():
    rig, messages = Rig("markers"), chat(10)[1:]
    for end in range(1, 20, 2):
        assert not marked(await rig.send([system(f"It is 10:{end}."), *messages[:end]]))


async def test_turns_slower_than_the_cache_stop_being_marked():
    rig, messages, found = Rig("markers"), [LONG, *chat(4)[1:]], []
    for end in (2, 4, 6, 8):
        found.append(bool(marked(await rig.send(messages[:end]))))
        rig.now += 7200
    assert found == [False, True, False, False]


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
    assert [marked(prompt) for prompt in prompts] == [[], [0, 1, 3], [0, 3, 5]]


async def test_a_closing_note_alone_is_no_evidence_of_reuse():
    rig = Rig("markers")
    for seed in range(3):
        assert not marked(await rig.send([*chat(20, seed=seed)[1:-1], system("Be brief.")]))
