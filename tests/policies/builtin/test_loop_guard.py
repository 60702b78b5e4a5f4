import pytest

from tests.support.messages import assistant, calling, result, tool, user
from tests.support.rig import Rig
from tokenweir_policies.builtin.loop_guard import FINISH

STUCK = [("search", "nothing")] * 4


def run(steps):
    messages = [user("Find it.")]
    for number, (name, outcome) in enumerate(steps):
        messages += [calling(name, id=f"c{number}"), result(outcome, id=f"c{number}")]
    return messages


@pytest.mark.parametrize(
    ("steps", "is_loop"),
    [
        (STUCK, True),
        (STUCK[:3], False),
        ([("open", "a"), ("close", "b")] * 4, True),
        ([("poll", f"{percent}% done") for percent in range(10)], False),
        ([("step", str(number)) for number in range(12)], True),
    ],
)
async def test_what_counts_as_a_loop(steps, is_loop):
    rig = Rig(loop_guard={"max_rounds": 12})
    sent = await rig.send(run(steps), tools=[tool("search")], skip={"loop_guard"})
    assert (
        (rig.sent.get("tool_choice") == "none") == sent[-1]["content"].endswith(FINISH) == is_loop
    )


async def test_a_new_user_message_starts_the_count_again():
    rig = Rig(loop_guard={"fallback": "I could not find it."})
    await rig.send(run(STUCK))
    assert rig.answer == "I could not find it."
    await rig.send([*run(STUCK), assistant("No luck."), *run(STUCK[:2])])
    assert rig.answer is None


async def test_by_default_it_only_watches():
    rig = Rig()
    assert await rig.send(run(STUCK)) == run(STUCK)
    assert rig.events["loop"] == 1


@pytest.mark.parametrize(
    ("steps", "answer"),
    [([("step", str(number)) for number in range(150)], None), (STUCK, "Stuck.")],
)
async def test_without_a_limit_on_rounds_only_repetition_is_a_loop(steps, answer):
    rig = Rig(loop_guard={"max_rounds": 0, "fallback": "Stuck."})
    await rig.send(run(steps))
    assert rig.answer == answer
