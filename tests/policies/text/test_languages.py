import pytest

from tests.support.messages import assistant, system, user
from tests.support.rig import Rig
from tokenweir_policies.text.languages import app_speaks, has_chinese, learn_language

ENGLISH = "You are the assistant of a shop. Help with orders."
CHINESE = "你是一家网店的客服，请耐心解答顾客的问题。"
GERMAN = "Du bist der Kundendienst eines Ladens. Hilf bei Bestellungen."


async def spoken(rig, *instructions, **options):
    context = await rig.context_for([*map(system, instructions), user("Hi")], **options)
    return [language for language in ("en", "zh") if await app_speaks(context, language)]


@pytest.mark.parametrize(
    ("instructions", "languages"),
    [
        ([], ["en", "zh"]),
        ([ENGLISH], ["en"]),
        ([CHINESE], ["zh"]),
        (["你是 Acme Store 的客服，请耐心解答问题。"], ["zh"]),
        ([GERMAN], []),
        (["あなたは通信販売会社の顧客対応担当者です。"], []),
        (["Eres el asistente de una tienda."], []),
        ([""], []),
        ([f"{ENGLISH} Always answer in German."], []),
        ([ENGLISH, "Antworte auf Deutsch."], []),
        ([f"{CHINESE}请用日语回答。"], []),
        ([f"{ENGLISH} Answer in Chinese."], ["zh"]),
        ([f"{CHINESE}请用英文回答。"], ["en"]),
        ([f"{ENGLISH} Answer in English or Mandarin."], ["en", "zh"]),
        ([f"{ENGLISH} Answer in French, never in English."], []),
    ],
)
async def test_instructions_name_a_language_or_are_written_in_it(instructions, languages):
    assert await spoken(Rig(), *instructions) == languages


async def test_a_models_reply_shows_a_language_for_a_day_to_that_caller_and_job():
    rig = Rig()
    messages = [system(ENGLISH), user("我的订单呢"), assistant("您的订单已经发货。"), user("好")]
    learn_language(await rig.context_for(messages))
    assert await spoken(rig, ENGLISH) == ["en", "zh"]
    assert await spoken(rig, ENGLISH, scope=b"another") == ["en"]
    assert await spoken(rig, f"{ENGLISH} Be brief.") == ["en"]
    rig.now += 86_401
    assert await spoken(rig, ENGLISH) == ["en"]


@pytest.mark.parametrize(
    "messages",
    [
        [user("Where is the order that I placed?"), assistant("Sie ist unterwegs."), user("Ok")],
        [assistant("How can I help you?"), user("Wo ist mein Paket?")],
    ],
)
async def test_a_users_words_and_an_apps_own_welcome_show_nothing(messages):
    rig = Rig()
    learn_language(await rig.context_for([system(GERMAN), *messages]))
    assert await spoken(rig, GERMAN) == []


@pytest.mark.parametrize(
    ("languages", "answered"),
    [("any", ["hello", "你好"]), ("known", ["hello"]), (["zh"], ["你好"]), ([], [])],
)
async def test_the_setting_chooses_which_small_talk_is_taken(languages, answered):
    rig = Rig(intents={"answers": {"greeting": {"reply": "Hi."}}, "languages": languages})
    for text in ("hello", "你好"):
        await rig.send([system(ENGLISH), user(text)])
        assert bool(rig.answer) == (text in answered)


def test_one_character_makes_a_message_chinese():
    assert list(map(has_chinese, ["ok 好", "ok", "안녕", ""])) == [True, False, False, False]
