"""Which of English and Chinese an app is known to speak."""

import re
from typing import Literal

from tokenweir_policies.core.context import PolicyContext
from tokenweir_policies.core.conversation import Message
from tokenweir_policies.core.records import prefix_digests, store_key

Language = Literal["en", "zh"]

_SAMPLE_CHARS = 500
_LEARNED_SECONDS = 86_400
_HAN = re.compile("[\u4e00-\u9fff]")
_KANA_OR_HANGUL = re.compile("[\u3040-\u30ff\uac00-\ud7af]")
_WORD = re.compile(r"[^\W\d_\u4e00-\u9fff]+")
_COMMON_ENGLISH = frozenset(
    "the and you your are for with that this can how what be not it our from have has when always "
    "never only please answer help helpful".split()
)
_MIN_ENGLISH_SHARE = 0.1
_LANGUAGE_NAME = re.compile(
    r"(?P<en>\bEnglish\b|英[语文語])|(?P<zh>\b(?:Chinese|Mandarin)\b|中文|汉语|普通话)"
    r"|\b(?:Arabic|Bengali|Cantonese|Catalan|Czech|Danish|Dutch|Filipino|Finnish|French|German"
    r"|Greek|Hebrew|Hindi|Hungarian|Indonesian|Italian|Japanese|Korean|Malay|Norwegian|Persian"
    r"|Polish|Portuguese|Romanian|Russian|Spanish|Swahili|Swedish|Tagalog|Tamil|Thai|Turkish"
    r"|Ukrainian|Urdu|Vietnamese|Deutsch|Fran[cç]ais|Espa[nñ]ol|Italiano)\b|[德法日韩俄泰粤牙伯利南][语文]",
    re.IGNORECASE,
)
_FORBIDDEN = re.compile(
    r"(?:\b(?:never|not)\b|n['’]t|不要|禁止|不得|勿)[^.,;。，；\n]{0,20}?(?:English|Chinese|[英中][语文])"
)
# Other scripts and accents, traditional characters, and a language or locale that we cannot name.
_THIRD_LANGUAGE = re.compile(
    r"[ß-öø-ɏ\u0370-\u0e7f\u3040-\u30ff\uac00-\ud7af們這請說為麼體務]|\b(?!en|zh-CN)[a-z]{2}[-_][A-Z]{2}\b"
    r"|\b(?:[Aa]nswer|[Rr]eply|[Rr]espond|[Ww]rite|[Ss]peak)s? (?:only )?in "
    r"(?!English|Chinese|Mandarin|Simplified|Markdown)[A-Z][a-z]|\b(?:Sprache|idioma|langue|lingua)\b"
)


def has_chinese(text: str) -> bool:
    return _HAN.search(text, 0, 4 * _SAMPLE_CHARS) is not None


async def app_speaks(context: PolicyContext, language: Language) -> bool:
    """By its instructions, else by its model's earlier replies under the same instructions."""
    if language in _languages_of_instructions(context):
        return True
    return bool((await context.store.get_many([_learned_key(context, language)]))[0])


def learn_language(context: PolicyContext) -> None:
    """From the model's last reply, if the request holds one."""
    messages = context.original.messages
    if len(messages) - 2 < context.original.opening_end or messages[-2].role != "assistant":
        return
    language, known = _language_of(messages[-2]), _languages_of_instructions(context)
    # One reply in English does not make an English desk of one that is set up for a third language.
    if language and known and language not in known:
        context.store.touch(_learned_key(context, language), _LEARNED_SECONDS)


def _languages_of_instructions(context: PolicyContext) -> set[str | None]:
    """Those that they name, else the one that they are written in. None beside a third language."""
    if not (instructions := context.original.instructions):
        return {"en", "zh"}
    found = set[str | None]().union(*map(_named_in, instructions)) or {
        _language_of(instructions[0])
    }
    return set() if None in found else found


def _named_in(message: Message) -> set[str | None]:
    """None stands for any third language."""
    named: set[str | None] | None = message.derived.get(_named_in)
    if named is None:
        text = _FORBIDDEN.sub("", message.text)
        named = {found.lastgroup for found in _LANGUAGE_NAME.finditer(text)}
        if _THIRD_LANGUAGE.search(text):
            named.add(None)
        message.derived[_named_in] = named
    return named


def _language_of(message: Message) -> Language | None:
    if _language_of not in message.derived:
        sample, found = message.text[:_SAMPLE_CHARS], None
        words = _WORD.findall(sample.lower())
        if len(_HAN.findall(sample)) > len(words):
            found = None if _KANA_OR_HANGUL.search(sample) else "zh"
        elif sum(map(_COMMON_ENGLISH.__contains__, words)) > _MIN_ENGLISH_SHARE * len(words):
            found = "en"
        message.derived[_language_of] = found
    language: Language | None = message.derived[_language_of]
    return language


def _learned_key(context: PolicyContext, language: Language) -> bytes:
    instructions = prefix_digests(context.original, context.original.instructions_end)
    return store_key(context.scope, b"speaks", language.encode(), instructions)
