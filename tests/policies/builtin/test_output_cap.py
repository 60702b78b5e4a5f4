import dataclasses

import pytest

from tests.support.messages import chat, system, user
from tests.support.rig import Rig
from tokenweir_policies.builtin.output_cap import BREVITY

ASKED = [user("Why is the sky blue?")]


@pytest.mark.parametrize(
    ("fields", "cap"),
    [
        ({}, 300),
        ({"max_tokens": 100}, 100),
        ({"max_completion_tokens": 9000}, 300),
        ({"max_tokens": 200, "max_completion_tokens": 9000}, 200),
        ({"reasoning_effort": "high"}, 25_300),
        ({"reasoning_effort": "none"}, 300),
        ({"thinking": {"type": "enabled", "budget_tokens": 2000}}, 2300),
        ({"enable_thinking": False}, 300),
    ],
)
async def test_one_cap_with_room_for_reasoning(fields, cap):
    rig = Rig(output_cap={"max_tokens": 300})
    await rig.send(ASKED, **fields)
    assert rig.sent["max_tokens"] == cap
    assert "max_completion_tokens" not in rig.sent


async def test_by_default_nothing_is_capped():
    rig = Rig()
    await rig.send(ASKED)
    assert rig.context.prompt is rig.context.original


async def test_ceilings_lower_and_never_raise():
    rig = Rig(output_cap={"max_effort": "low", "max_verbosity": "medium", "max_temperature": 0.5})
    await rig.send(ASKED, reasoning_effort="high", verbosity="low", temperature=0.9)
    assert [rig.sent[k] for k in ("reasoning_effort", "verbosity", "temperature")] == [
        "low",
        "low",
        0.5,
    ]
    await rig.send(ASKED)
    assert list(rig.sent) == ["model", "messages", "temperature"]
    rig.strong = dataclasses.replace(rig.strong, reasons=True, takes_effort=True)
    await rig.send(ASKED)
    assert list(rig.sent) == ["model", "messages", "reasoning_effort"]


async def test_brevity_joins_the_instructions_the_same_way_every_turn():
    rig = Rig(output_cap={"brevity": True})
    first, second, third = await rig.play(chat(3))
    assert first[0] == system(f"You are a helpful assistant.\n\n{BREVITY}")
    assert (second[:2], third[:4]) == (first, second)
    assert await rig.send(ASKED) == [system(BREVITY), *ASKED]


async def test_skipping_drops_brevity_and_keeps_the_cap():
    rig = Rig(output_cap={"max_tokens": 300, "brevity": True})
    assert await rig.send(ASKED, skip={"output_cap"}) == ASKED
    assert rig.sent["max_tokens"] == 300
