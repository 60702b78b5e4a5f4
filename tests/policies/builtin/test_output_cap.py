import dataclasses

import pytest

from tests.support.messages import assistant, chat, system, tool, user
from tests.support.rig import Rig
from tokenweir.vendors.profiles import profile_for
from tokenweir_policies.builtin.output_cap import BREVITY
from tokenweir_policies.core.traits import ModelTraits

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
    rig.strong = dataclasses.replace(rig.strong, traits=ModelTraits(default_effort="medium"))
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


@pytest.mark.parametrize("skip", [(), ("output_cap",)])
@pytest.mark.parametrize(
    ("messages", "fields", "cap"),
    [
        (ASKED, {}, 300),
        (ASKED, {"tools": [tool("a")]}, None),
        (ASKED, {"tools": [tool("a")], "max_tokens": 9000}, 9000),
        (ASKED, {"functions": [{"name": "a"}]}, None),
        (ASKED, {"response_format": {"type": "json_object"}}, None),
        ([system("Reply in JSON."), *ASKED], {}, None),
        ([system('Reply like this: { "why": "…" }'), *ASKED], {}, None),
        ([user("用json回答"), assistant("好。"), *ASKED], {}, None),
    ],
)
async def test_prose_only_caps_nothing_that_may_be_data(messages, fields, cap, skip):
    rig = Rig(output_cap={"max_tokens": 300, "prose_only": True})
    await rig.send(messages, skip, **fields)
    assert rig.sent.get("max_tokens") == cap


async def test_prose_only_heeds_an_app_that_expects_json_and_keeps_the_ceilings():
    settings = {"max_tokens": 300, "prose_only": True, "max_effort": "low"}
    rig = Rig(output_cap=settings, json_guard={"expect": True})
    await rig.send(ASKED, reasoning_effort="high")
    assert (rig.sent.get("max_tokens"), rig.sent["reasoning_effort"]) == (None, "low")


@pytest.mark.parametrize(
    ("model", "settings", "fields", "sent"),
    [
        ("gpt-5.4", {"max_effort": "low", "max_tokens": 400}, {}, {"max_tokens": 400}),
        ("gpt-5.4", {"max_temperature": 0.5}, {}, {"temperature": 0.5}),
        ("gpt-6.2-sol", {"max_effort": "none"}, {}, {"reasoning_effort": "low"}),
        (
            "gpt-5.4",
            {"max_effort": "minimal"},
            {"reasoning_effort": "low"},
            {"reasoning_effort": "none"},
        ),
        ("o3", {"max_verbosity": "low"}, {}, {}),
        ("claude-opus-5-6", {"max_effort": "low"}, {}, {"reasoning_effort": "low"}),
        ("claude-opus-4-7", {"max_temperature": 0.5}, {"temperature": 1}, {"temperature": 1}),
        ("claude-haiku-4-5", {"max_temperature": 0.5}, {"top_p": 0.9}, {"top_p": 0.9}),
    ],
)
async def test_a_ceiling_sends_only_what_the_model_accepts(model, settings, fields, sent):
    rig = Rig(output_cap=settings)
    rig.strong = dataclasses.replace(rig.strong, traits=profile_for("unknown", model, {}).traits)
    await rig.send(ASKED, **fields)
    assert rig.sent == {"model": "strong", "messages": ASKED} | sent
