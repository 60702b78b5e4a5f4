import pytest

from tests.support.messages import calling, result, user
from tests.support.rig import Rig
from tokenweir_policies.builtin.grounding import INSTRUCTION

MESSAGES = [user("订单 AB-10429 呢？"), calling("track"), result({"parcel": "SF1234567890"})]


@pytest.mark.parametrize(
    ("reply", "is_made_up"),
    [
        ("订单AB-10429的运单号是SF1234567890。", False),
        ("Order ab10429 arrives on 2027-01-05 at 14:30-16:00, in 3-5 days, for $1299.50.", False),
        ("Order AB-1042 has shipped.", True),
        ("运单号是SF1234567891。", True),
        ("Call 400-820-8820 or write to help@example.com.", True),
    ],
)
async def test_identifiers_must_come_from_the_request(reply, is_made_up):
    rig = Rig(grounding="enforce")
    await rig.send(MESSAGES)
    got, flags = await rig.reply(reply)
    assert (got.text, flags) == (reply, ["ungrounded"] * is_made_up)


async def test_the_fallback_replaces_it_and_the_instruction_is_added():
    rig = Rig(grounding={"fallback": {"en": "Not found.", "zh": "没有查到。"}, "instruct": True})
    assert (await rig.send(MESSAGES))[0]["content"] == INSTRUCTION
    assert (await rig.reply("单号是 ZZ99887766"))[0].text == "没有查到。"
    assert (await rig.reply("单号是 ZZ99887766", can_edit=False))[0].text != "没有查到。"
