import dataclasses

import pytest

from tests.support.messages import assistant, chat, system, tool, user
from tests.support.rig import Rig


async def model_for(rig, messages, **fields):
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
    assert await model_for(Rig(), messages) == "strong"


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
    rig, messages = Rig(cache, history="off"), chat(120)
    await rig.send(messages[:-1])
    assert await model_for(rig, [*messages, user("thank you")]) == model


async def test_the_cheap_models_context_and_parameters_are_respected():
    rig = Rig()
    assert (
        await model_for(rig, "hello", reasoning_effort="high", max_completion_tokens=50) == "cheap"
    )
    assert rig.sent == {"model": "cheap", "messages": [user("hello")], "max_tokens": 50}
    rig.model_info = dataclasses.replace(rig.model_info, context_tokens=1000, reasons=True)
    assert await model_for(rig, [*chat(10), user("hello")]) == "strong"
    assert await model_for(rig, "hello", max_tokens=50) == "strong"


async def test_patterns_and_whole_scenes():
    rig = Rig(routing={"patterns": ["^spell "]})
    assert [await model_for(rig, text) for text in ("Spell cat", "Prove it")] == ["cheap", "strong"]
    rig.configure(routing={"everything": True})
    assert await model_for(rig, "Prove it", tools=[tool("a")]) == "cheap"
