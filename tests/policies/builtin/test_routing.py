import dataclasses

import pytest
from aiohttp import web

from tests.support.messages import assistant, chat, system, tool, user
from tests.support.rig import Rig
from tests.support.vendor import respond
from tokenweir_policies.core.traits import ModelTraits
from tokenweir_policies.text.phrases.chit_chat import chit_chat

ANYWHERE = {"opening_only": False}


async def model_for(rig, messages, **fields):
    """Where a request goes once its model has answered this caller."""
    await rig.send([user("Why is the sky blue?")], model=fields.get("model", "strong"))
    await rig.send([user(messages)] if isinstance(messages, str) else messages, **fields)
    return rig.sent["model"]


@pytest.mark.parametrize("text", ["How are you today?", "tell me a joke", "你叫什么名字", "哈哈"])
async def test_chit_chat_goes_to_the_cheap_model(text):
    assert await model_for(Rig(), text) == "cheap"


@pytest.mark.parametrize(
    "text", ["Hi, prove that 17 is prime.", "yes", "continue", "打开空调", "你好，我要退款", "2+2"]
)
async def test_tasks_do_not(text):
    assert await model_for(Rig(), text) == "strong"


@pytest.mark.parametrize("reply", ["yes", "sounds great", "thanks", "好的"])
async def test_agreeing_to_hard_work_is_not_chit_chat(reply):
    messages = [user("It is slow."), assistant("I can rewrite it in C. Shall I?"), user(reply)]
    assert await model_for(Rig(routing=ANYWHERE), messages) == "strong"


async def test_a_translators_input_is_not_chit_chat():
    assert (
        await model_for(Rig(), [system("Translate into French."), user("How are you?")]) == "strong"
    )


@pytest.mark.parametrize(
    "fields",
    [{"tools": [tool("a")]}, {"response_format": {"type": "json_object"}}, {"model": "ft:x"}],
)
async def test_not_with_tools_json_or_a_fine_tuned_model(fields):
    assert await model_for(Rig(), "hello", **fields) != "cheap"


@pytest.mark.parametrize(("cache", "model"), [("automatic", "strong"), ("none", "cheap")])
async def test_late_in_a_conversation_only_if_the_cold_model_costs_less(cache, model):
    rig, messages = Rig(cache, history="off", routing=ANYWHERE), chat(120)
    await rig.send(messages[:-1])
    assert await model_for(rig, [*messages, user("thank you")]) == model


async def test_the_cheap_models_context_and_parameters_are_respected():
    rig = Rig(routing=ANYWHERE)
    assert (
        await model_for(rig, "hello", reasoning_effort="high", max_completion_tokens=50) == "cheap"
    )
    assert rig.sent == {"model": "cheap", "messages": [user("hello")], "max_tokens": 50}
    rig.model_info = dataclasses.replace(
        rig.model_info, context_tokens=1000, traits=ModelTraits(reasons=True)
    )
    assert await model_for(rig, [*chat(1), user("hello")]) == "cheap"
    assert await model_for(rig, [*chat(10), user("hello")]) == "strong"
    assert await model_for(rig, "hello", max_tokens=50) == "strong"


async def test_patterns_and_whole_scenes():
    rig = Rig(routing={"patterns": ["^spell "]})
    assert [await model_for(rig, text) for text in ("Spell cat", "Prove it")] == ["cheap", "strong"]
    rig.configure(routing={"everything": True})
    assert await model_for(rig, "Prove it", tools=[tool("a")]) == "cheap"


@pytest.mark.parametrize(
    "text",
    [
        "I am so tired of life",
        "so tired of life",
        "I'm bored",
        "I am happy today",
        "Hello, I feel awful",
        "hi 😭",
        "hello :(",
        "nobody would miss me",
        "what is the point of it all",
        "Do you ever want to die?",
        "Tell me a joke, I have been crying all day",
        "feeling lonely, how are you",
        "goodbye forever",
        "活着好累",
        "好累",
        "我好难过",
        "不想活了",
        "你好，我撑不下去了",
        "永别了",
    ],
)
@pytest.mark.parametrize("settings", [{}, ANYWHERE | {"with_tools": True}])
async def test_how_the_user_feels_is_never_chit_chat(text, settings):
    assert await model_for(Rig(routing=settings), text) == "strong"


@pytest.mark.parametrize(
    ("earlier", "is_opening"),
    [
        ([system("Be kind.")], True),
        ([system("Be kind."), assistant("Welcome! How can I help?")], True),
        ([assistant("Your account is locked.")], False),
        ([user("My father died."), assistant("That is hard.")], False),
    ],
)
async def test_by_default_only_an_opening_message_is_routed(earlier, is_opening):
    messages = [*earlier, user("tell me a joke")]
    assert (await model_for(Rig(), messages) == "cheap") == is_opening
    assert await model_for(Rig(routing=ANYWHERE), messages) == "cheap"


async def test_the_requested_model_must_have_answered_this_caller_within_the_hour():
    rig = Rig()

    async def hello(**fields):
        await rig.send([user("Hello!")], **fields)
        return rig.sent["model"]

    assert [await hello(), await hello()] == ["strong", "cheap"]
    assert [await hello(scope=b"another"), await hello(model="other")] == ["strong", "other"]
    rig.now += 3000
    assert await hello() == "cheap"
    rig.now += 600  # the cheap model's answer has proved nothing
    assert await hello() == "strong"


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("status", [403, 404])
async def test_a_greeting_to_a_model_that_cannot_be_had_fails(start_proxy, vendor, status, stream):
    async def answer(request, body):
        if body["model"] == "strnog":
            return web.json_response({"error": {"message": "No such model."}}, status=status)
        return await respond(request, body)

    proxy, vendor.answer = await start_proxy({"cheap_model": "cheap"}), answer
    await proxy.chat()
    for _ in range(2):
        assert (await proxy.chat([user("Hello!")], model="strnog", stream=stream)).status == status
    assert (await (await proxy.chat([user("Hello!")])).json())["model"] == "cheap"


@pytest.mark.parametrize(
    "text",
    [
        "hi tired of life",
        "feeling lonely are you there",
        "do you think life is worth living",
        "goodbye, thank you for everything, take care",
        "hi ):",
        "你好想哭",
        "好害怕你在吗",
        "除了你没人说话",
        "你好（哭）",
    ],
)
def test_distress_cannot_hide_behind_a_greeting_or_a_question(text):
    assert not chit_chat().recognises(text)


def test_beside_tools_only_the_phrases_themselves_are_chit_chat():
    assert chit_chat().recognises("hello, tell me a joke", exactly=True)
    assert not chit_chat().recognises("do you have dog food", exactly=True)


@pytest.mark.parametrize(
    ("cheap", "fields", "sent"),
    [
        ("gpt-6-luna", {"temperature": 0.2, "top_p": 0.9}, {}),
        ("gpt-5.4-mini", {"temperature": 0.2}, {"temperature": 0.2}),
        ("gpt-5-mini", {"reasoning_effort": "none"}, {"reasoning_effort": "minimal"}),
        ("claude-haiku-5-5", {"temperature": 0.2, "verbosity": "low"}, {}),
        ("claude-haiku-4-5", {"temperature": 0.2, "top_p": 0.9}, {"temperature": 0.2}),
        ("qwen3-8b", {}, {"enable_thinking": False}),
        ("gpt-6-luna", {"stop": "END"}, {"model": "strong", "stop": "END"}),
        (
            "claude-sonnet-5-6",
            {"tool_choice": "required"},
            {"model": "strong", "tool_choice": "required"},
        ),
    ],
)
async def test_the_cheap_model_gets_only_what_it_accepts(start_proxy, vendor, cheap, fields, sent):
    upstream = {"cheap_model": cheap, "vendor": "qwen"}
    proxy = await start_proxy(upstream, policies={"routing": {"everything": True}})
    await proxy.chat([user("Tag this.")], **fields)
    [received] = vendor.received
    assert received.body == {"model": cheap, "messages": [user("Tag this.")]} | sent
