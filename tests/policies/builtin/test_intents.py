import pytest
from pydantic import ValidationError

from tests.support.messages import assistant, calling, result, system, tool, user
from tests.support.rig import Rig

ANSWERS = {
    "greeting": {"reply": {"en": "Hello! How can I help?", "zh": "您好！"}},
    "thanks": {"reply": "Welcome."},
    "are_you_a_bot": {"reply": "I am."},
    "hours": {
        "examples": ["what are your opening hours", "when are you open", "你们几点开门"],
        "reply": "From 9.",
    },
}


@pytest.fixture
def rig():
    return Rig(intents={"answers": ANSWERS})


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("Hello!", "Hello! How can I help?"),
        ("您好呀～", "您好！"),
        ("THANK YOU so much 🙏", "Welcome."),
        ("Hi! What are your opening hours, please?", "From 9."),
        ("请问你们几点开门呢", "From 9."),
        ("thanks, now cancel my order", None),
        ("are you a bot i want a human", None),
        ("你好，我要退款", None),
        ("no thanks", None),
        ("hello = 5", None),
        ("hello " * 100, None),
    ],
)
async def test_only_a_whole_message_matches(rig, text, answer):
    await rig.send([user(text)])
    assert rig.answer == answer


@pytest.mark.parametrize(
    "earlier",
    [
        [user("Fix the build."), assistant("Shall I rewrite the whole parser?")],
        [user("Fix the build."), assistant("Next I'll rewrite the parser.")],
        [user("退款"), assistant("请提供订单号")],
        [user("Cancel my order.")],
        [user("Cancel it."), calling("cancel"), result("done")],
    ],
)
async def test_never_in_the_middle_of_something(rig, earlier):
    await rig.send([*earlier, user("thanks")])
    assert rig.answer is None


async def test_an_open_offer_is_not_a_question(rig):
    await rig.send(
        [user("Order?"), assistant("It shipped. Anything else I can do?"), user("thanks")]
    )
    assert rig.answer == "Welcome."


@pytest.mark.parametrize(
    "fields",
    [
        {"response_format": {"type": "json_object"}},
        {"tools": [tool("a")], "tool_choice": "required"},
        {"tools": [tool("a")], "tool_choice": {"type": "function", "function": {"name": "a"}}},
        {"logprobs": True},
        {"n": 3},
        {"modalities": ["text", "audio"]},
    ],
)
async def test_never_where_more_than_prose_is_needed(rig, fields):
    await rig.send([user("hello")], **fields)
    assert rig.answer is None


async def test_never_with_an_attachment_or_json_in_the_prompt_or_config(rig):
    picture = {"type": "image_url", "image_url": {"url": "data:,"}}
    await rig.send([user([{"type": "text", "text": "hello"}, picture])])
    assert rig.answer is None
    await rig.send([system("Always respond in JSON."), user("hello")])
    assert rig.answer is None
    rig.configure(intents={"answers": ANSWERS}, json_guard={"expect": True})
    await rig.send([user("hello")])
    assert rig.answer is None


async def test_a_template_is_seen_through():
    span = {"user_span": {"after": "<q>", "before": "</q>"}}
    rig = Rig(app=span, intents={"answers": ANSWERS}, clean={"user_text": {"strip_emoji": True}})
    await rig.send([user("背景资料。 " * 200 + "<q> hello </q> Be kind.")])
    assert rig.answer == "Hello! How can I help?"
    await rig.send([user("hello")])
    assert rig.answer is None
    assert await rig.send([user("😀 <q>refund😀</q>")]) == [user("😀 <q>refund</q>")]


async def test_a_presets_intent_can_be_withdrawn_or_reworded():
    answers = {"thanks": {"reply": None}, "greeting": {"reply": "Ahoy."}}
    rig = Rig(app={"preset": "support"}, intents={"answers": answers})
    for text, answer in (("thanks", None), ("你好", "Ahoy."), ("再见", "再见，祝您生活愉快！")):
        await rig.send([user(text)])
        assert rig.answer == answer


@pytest.mark.parametrize(
    ("answer", "remedy"), [({"reply": "x"}, "examples"), ({"examples": ["x"]}, "a reply")]
)
def test_an_incomplete_intent_is_refused(answer, remedy):
    with pytest.raises(ValidationError, match=remedy):
        Rig(intents={"answers": {"hours": answer}})


@pytest.mark.parametrize("text", ["Evening", "morning", "later", "早", "88", "hello 😭"])
async def test_a_word_that_may_mean_something_else_is_not_small_talk(text):
    rig = Rig(intents={"answers": ANSWERS | {"goodbye": {"reply": "Bye."}}})
    await rig.send([user(text)])
    assert rig.answer is None


async def test_an_app_can_keep_answers_to_the_opening_message():
    rig = Rig(intents={"answers": ANSWERS, "opening_only": True})
    await rig.send([assistant("How can I help?"), user("thanks")])
    assert rig.answer == "Welcome."
    await rig.send([user("Order?"), assistant("It shipped."), user("thanks")])
    assert rig.answer is None
