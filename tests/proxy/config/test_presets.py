"""The support preset must suit any desk."""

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
from tests.support.rig import Rig

DESK = system("You are the assistant of a shop. Help with orders.")
GERMAN_DESK = system("Du bist der Kundendienst eines Ladens. Hilf bei Bestellungen.")
CACHES = ["none", "automatic", "markers"]


async def desk(cache="none"):
    """A desk whose model has already answered, so that routing can act."""
    rig = Rig(cache, app={"preset": "support"})
    await rig.send([user("Where is my order?")])
    return rig


async def handler_of(rig, messages, **fields):
    await rig.send(messages, **fields)
    return "proxy" if rig.context.ending else rig.sent["model"]


def rounds(outcomes):
    messages = [DESK, user("Check all my orders.")]
    for number, (order, outcome) in enumerate(outcomes):
        messages += [
            calling("track", {"order": order}, f"c{number}"),
            result(outcome, f"c{number}"),
        ]
    return messages


@pytest.mark.parametrize("fields", [{}, {"tools": [tool("track")]}])
async def test_an_opening_greeting_is_canned_and_chit_chat_is_routed(fields):
    rig = await desk()
    assert await handler_of(rig, [DESK, user("Hello!")], **fields) == "proxy"
    assert await handler_of(rig, [DESK, user("tell me a joke")], **fields) == "cheap"
    assert await handler_of(rig, [DESK, user("I am so tired of life")], **fields) == "strong"


@pytest.mark.parametrize("cache", CACHES)
@pytest.mark.parametrize("turns", [6, 40])
async def test_it_sends_what_the_defaults_send_so_it_cannot_raise_the_bill(cache, turns):
    messages = [system(prose("policy", 1500)), *chat(turns, 150)[1:]]
    rig, plain = await desk(cache), Rig(cache)
    assert await rig.play(messages) == await plain.play(messages)
    assert rig.asked == plain.asked


async def test_a_quick_conversation_keeps_the_vendors_cache():
    messages = [system(prose("policy", 1500)), *chat(15, 60)[1:]]
    assert await (await desk("automatic")).play(messages) == requests_of(messages)


async def test_what_a_customer_said_long_ago_still_arrives():
    messages = chat(40, 150)
    messages[5] = user("By the way, my son is allergic to nuts.")
    rig = await desk()
    *_, last = await rig.play(messages)
    assert "history" in rig.context.acted
    assert [each for each in last if each["role"] == "user"] == messages[1::2]


PASSAGES = "\n\n".join(f"[{number}]  {prose(number, 200)}" for number in range(12))


@pytest.mark.parametrize(
    "messages",
    [
        [DESK, user(f"Context:\n{PASSAGES}\n\nQuestion: can I return it?")],
        [DESK, user(f"{PASSAGES}\n\nHello!")],
        [DESK, system(PASSAGES), user("Can I return it?")],
        [DESK, user("Can I return it?"), calling("search_articles"), result(PASSAGES)],
    ],
)
async def test_retrieved_passages_arrive_whole(messages):
    assert await (await desk()).send(messages) == messages


@pytest.mark.parametrize("cache", CACHES)
async def test_every_turn_of_a_rag_conversation_keeps_its_passages(cache):
    messages = [DESK]
    for turn in range(14):
        asked = f"Context:\n{prose(turn, 700)}\n\nQuestion: what about part {turn}?"
        messages += [user(asked), assistant(prose(-turn, 200))]
    prompts = await (await desk(cache)).play(messages)
    for asked, sent in zip(requests_of(messages), prompts, strict=True):
        assert all(each["content"] in text_of(sent) for each in asked if each["role"] == "user")


@pytest.mark.parametrize(
    "text",
    [
        "charger ✅ case ❌",
        "charger ❌ case ✅",
        "I rate it ⭐⭐",
        "item     ordered   received\nlamp               1",
        "می\u200cخواهم سفارشم را لغو کنم",
    ],
)
async def test_what_a_customer_types_is_not_tidied(text):
    assert await (await desk()).send([DESK, user(text)]) == [DESK, user(text)]


@pytest.mark.parametrize(
    "fields", [{}, {"tools": [tool("track")]}, {"response_format": {"type": "json_object"}}]
)
@pytest.mark.parametrize("text", ["your app failed to parse my CSV", "It says: not valid JSON."])
async def test_a_complaint_about_parsing_reaches_the_model(text, fields):
    messages = [DESK, user("I need help."), assistant("What happened?"), user(text)]
    assert await handler_of(await desk(), messages, **fields) == "strong"


@pytest.mark.parametrize("text", ["Evening", "Good evening", "thanks", "bye", "tell me a joke"])
@pytest.mark.parametrize(
    "earlier",
    [
        [user("Book a delivery."), assistant("We deliver in the morning or in the evening.")],
        [user("Book a delivery."), assistant("Done. Anything else?")],
        [assistant("Your parcel comes tomorrow. Morning or evening?")],
    ],
)
async def test_only_an_opening_message_is_small_talk(earlier, text):
    assert await handler_of(await desk(), [DESK, *earlier, user(text)]) == "strong"


@pytest.mark.parametrize("text", ["Evening", "Morning", "Later"])
async def test_a_delivery_slot_is_no_greeting_even_on_its_own(text):
    assert await handler_of(await desk(), [DESK, user(text)]) == "strong"


@pytest.mark.parametrize("text", ["Hallo", "Hi", "Hey!", "你好", "tell me a joke"])
@pytest.mark.parametrize(
    "instructions", [GERMAN_DESK, system("You are a shop's assistant. Always answer in German.")]
)
async def test_a_german_desk_is_not_answered_in_english(instructions, text):
    assert await handler_of(await desk(), [instructions, user(text)]) == "strong"


async def test_one_english_customer_does_not_make_a_german_desk_english():
    rig = await desk()
    asked = [GERMAN_DESK, user("Where is my order?")]
    await rig.send([*asked, assistant("Your order is on the way."), user("When will it come?")])
    assert await handler_of(rig, [GERMAN_DESK, user("Hi")]) == "strong"


async def test_chinese_is_canned_once_the_model_has_answered_in_it():
    rig = await desk()
    assert await handler_of(rig, [DESK, user("你好")]) == "strong"
    await rig.send([DESK, user("你好"), assistant("您好，请问需要什么帮助？"), user("我要退货")])
    await rig.send([DESK, user("你好")])
    assert rig.answer == "您好！请问有什么可以帮您？"


@pytest.mark.parametrize(
    ("instructions", "fields", "cap"),
    [
        (DESK, {}, 2000),
        (DESK, {"response_format": {"type": "json_object"}}, None),
        (DESK, {"tools": [tool("track")]}, None),
        (system("List the orders as JSON."), {}, None),
    ],
)
async def test_only_prose_is_capped(instructions, fields, cap):
    rig = await desk()
    await rig.send([instructions, user("List my orders.")], **fields)
    assert rig.sent.get("max_tokens") == cap


@pytest.mark.parametrize(
    ("outcomes", "is_stopped"),
    [
        ([(number, f"{number} has shipped") for number in range(12)], False),
        ([(number, "ok") for number in range(120)], False),
        ([(1, "not found")] * 3, True),
    ],
)
async def test_only_repetition_is_a_loop(outcomes, is_stopped):
    rig = await desk()
    await rig.send(rounds(outcomes), tools=[tool("track")])
    assert (rig.sent.get("tool_choice") == "none") == is_stopped
