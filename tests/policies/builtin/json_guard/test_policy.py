import pytest

from tests.support.messages import assistant, user
from tests.support.rig import Rig
from tests.support.vendor import respond
from tokenweir_policies.core.conversation import ToolCall

ASKED = [user("Status?")]
JSON = {"response_format": {"type": "json_object"}}
PARAMETERS = {"type": "object", "properties": {"n": {"type": "integer"}}}
TOOLS = [{"type": "function", "function": {"name": "f", "parameters": PARAMETERS}}]


async def test_prose_is_left_alone_unless_json_was_asked_for():
    rig, text = Rig(), 'Here it is: {"a": 1}'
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
    [
        ({}, 0, True),
        ({}, 0.1, False),
        ({}, 0.3, False),
        ({}, None, False),
        ({"stop_retries": "low_temperature"}, 0.3, True),
        ({"stop_retries": "low_temperature"}, 0.7, False),
        ({"stop_retries": "always"}, 1, True),
        ({"stop_retries": "always"}, None, True),
        ({"stop_retries": "never"}, 0, False),
    ],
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


EXAMPLE = '{"approved": true}'


@pytest.mark.parametrize(
    "text",
    [
        f"I cannot approve this without a receipt. An approval would look like {EXAMPLE}",
        f"I can't. Example: {EXAMPLE}",
        f"Sorry, no.\n```json\n{EXAMPLE}\n```",
        f"{EXAMPLE} is what I would send, had you attached the receipt.",
        f"```json\n{EXAMPLE}\n```\nThat is only the format. The claim is rejected.",
        f"Do you mean {EXAMPLE}?",
        f"抱歉，无法处理。示例：{EXAMPLE}",
        f"Request denied. The format is {EXAMPLE}",
        f"Das geht leider nicht. Beispiel: {EXAMPLE}",
        f"Je ne peux pas. Par exemple : {EXAMPLE}",
    ],
)
async def test_a_refusal_that_quotes_an_example_arrives_as_it_came(text):
    rig = Rig()
    await rig.send(ASKED, **JSON)
    assert await rig.reply(text) == ((text, (), "finished"), ["json_invalid"])


async def test_an_app_can_have_any_prose_stripped():
    rig = Rig(json_guard={"strip_prose": True})
    await rig.send(ASKED, **JSON)
    got, flags = await rig.reply(f"You could write it as {EXAMPLE}. Anything else?")
    assert (got.text, flags) == (EXAMPLE, ["json_repaired"])


@pytest.mark.parametrize(
    ("temperature", "headers", "status"),
    [(0.3, {}, 200), (0, {}, 422), (0, {"Cache-Control": "no-cache"}, 200)],
)
async def test_a_retry_that_could_work_is_sent(proxy, vendor, temperature, headers, status):
    replies = iter(["Sorry.", EXAMPLE])
    vendor.answer = lambda request, body: respond(request, body, next(replies))
    await proxy.chat(temperature=temperature, **JSON)
    retry = await proxy.chat(temperature=temperature, headers=headers, **JSON)
    assert (retry.status, len(vendor.received)) == (status, 2 if status == 200 else 1)


async def test_a_persons_complaint_is_not_a_reask():
    rig = Rig(json_guard={"refuse_reasks": True})
    messages = [*ASKED, assistant("All well."), user("Your app failed to parse my CSV.")]
    await rig.send(messages, tools=TOOLS)
    assert rig.context.ending is None
    await rig.send(messages, **JSON)
    assert rig.context.ending.refusal
