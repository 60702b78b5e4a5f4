import pytest

from tests.support.messages import assistant, user
from tests.support.rig import Rig
from tokenweir_policies.core.conversation import ToolCall

ASKED = [user("Status?")]
JSON = {"response_format": {"type": "json_object"}}
PARAMETERS = {"type": "object", "properties": {"n": {"type": "integer"}}}
TOOLS = [{"type": "function", "function": {"name": "f", "parameters": PARAMETERS}}]


async def test_prose_is_left_alone_unless_json_was_asked_for():
    rig, text = Rig(), 'Write it as {"a": 1}.'
    await rig.send(ASKED, tools=TOOLS)
    assert await rig.reply(text) == ((text, (), "finished"), [])
    rig.configure(json_guard={"expect": True})
    await rig.send(ASKED)
    assert await rig.reply(text) == (('{"a": 1}', (), "finished"), ["json_repaired"])


@pytest.mark.parametrize(
    ("settings", "arguments", "end", "expected", "flags"),
    [
        ({}, '{"n": "2"}', "finished", '{"n": "2"}', []),
        ({}, "", "finished", "", []),
        ({"check_tool_arguments": True}, '{"n": "2"}', "finished", '{"n":2}', ["json_repaired"]),
        ({}, "{'n': 2,}", "finished", '{"n":2}', ["json_repaired"]),
        ({}, '{"n": 2', "cut", '{"n": 2', ["json_invalid"]),
        ({}, '{"n": 2', "finished", '{"n": 2', ["json_invalid"]),
    ],
)
async def test_tool_arguments(settings, arguments, end, expected, flags):
    rig = Rig(json_guard=settings)
    await rig.send(ASKED, tools=TOOLS)
    got, found = await rig.reply("", (ToolCall("1", "f", arguments),), end)
    assert (got.calls[0].arguments, found) == (expected, flags)


@pytest.mark.parametrize(
    ("settings", "temperature", "is_stopped"),
    [({}, 0.3, True), ({}, 0.7, False), ({}, None, False), ({"stop_retries": "always"}, 1, True)],
)
async def test_retries_are_stopped_for_a_minute(settings, temperature, is_stopped):
    rig = Rig(json_guard=settings)
    await rig.send(ASKED, temperature=temperature, **JSON)
    await rig.reply("Sorry.")
    await rig.send(ASKED, temperature=temperature, **JSON)
    assert bool(rig.context.decisions["json_guard"].refusal) == is_stopped
    rig.now += 60
    await rig.send(ASKED, temperature=temperature, **JSON)
    assert not rig.context.decisions["json_guard"].refusal


async def test_the_fallback_answers_failures_retries_and_reasks():
    rig = Rig(json_guard={"fallback": {"ok": False}, "refuse_reasks": True})
    await rig.send(ASKED, temperature=0, **JSON)
    assert (await rig.reply('{"ok": tr', end="cut"))[0] == ('{"ok": false}', (), "finished")
    await rig.send(ASKED, temperature=0, **JSON)
    assert rig.answer == '{"ok": false}'
    for text, answer in (("That was not valid JSON.", '{"ok": false}'), ("And mine?", None)):
        await rig.send([*ASKED, assistant("Sorry."), user(text)], **JSON)
        assert rig.answer == answer


async def test_a_models_refusal_is_not_a_parse_failure():
    rig = Rig()
    await rig.send(ASKED, **JSON)
    assert (await rig.reply("", end="refused"))[1] == []
