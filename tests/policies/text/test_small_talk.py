import pytest

from tests.support.messages import system, user
from tests.support.rig import Rig

DESK = "You are the help desk of a shop."


async def answer_to(text, instructions):
    rig = Rig(app={"preset": "support"})
    await rig.send([system(f"{DESK} {instructions}"), user(text)])
    return rig.answer


async def test_a_plain_desk_gets_a_canned_greeting():
    assert await answer_to("Hi", "Be kind.") == "Hello! How can I help you?"


@pytest.mark.parametrize(
    "instructions",
    [
        'Always use this shape: {"reply": "...", "escalate": false}',
        "Output only one label: BILLING or TECH.",
        "Always call load_customer before you say anything.",
        "Responda sempre em português.",
        "Always answer in Slovak.",
        "Reply in locale de-DE.",
        "只用中文回答，不要使用英文。",
    ],
)
async def test_a_set_form_or_another_language_gets_none(instructions):
    assert await answer_to("Hi", instructions) is None
