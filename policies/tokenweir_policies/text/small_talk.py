"""Where an app lets a message be taken for small talk. Canned answers and routing share this."""

import re
from typing import Literal

from tokenweir_policies.core.context import PolicyContext
from tokenweir_policies.core.settings import PolicySettings
from tokenweir_policies.text.languages import Language, app_speaks, has_chinese
from tokenweir_policies.text.user_message import instructions_match, is_opening

# Under such instructions, "how are you" is material to work on, or its reply has a set form.
_SETS_A_TASK = re.compile(
    r"\b(?:translat|classif|categori[sz]|paraphras|proofread|rewrit|transliterat|annotat|sentiment"
    r"|toxicity|grammar|json|xml|yaml|(?:rate|score|grade|label|convert|correct) (?:the|each|every)"
    r"|(?:output|return) only|one label|always (?:call|begin|start|open|end|include|say)"
    r"|(?:begin|start|end) (?:each|every|all)|first (?:message|reply))"
    r"|\{\s*[\"']|翻译|译成|译为|转成|转为|分类|改写|润色|校对|标注|打分|只输出|开头|开场",
    re.IGNORECASE,
)


class SmallTalkSettings(PolicySettings):
    opening_only: bool = False
    """Takes only the first message of a conversation."""
    languages: Literal["any", "known"] | list[Language] = "any"
    """`known` takes only a language that the app's instructions or its model's replies show it to
    use. A list, such as `[en, zh]`, names them."""


async def small_talk_obstacle(
    context: PolicyContext, settings: SmallTalkSettings, words: str
) -> str | None:
    if instructions_match(context.original, _SETS_A_TASK):
        return "the instructions set a task or a form for every reply"
    if settings.opening_only and not is_opening(context.original):
        return "it does not open the conversation"
    language: Language = "zh" if has_chinese(words) else "en"
    if settings.languages == "known":
        is_spoken = await app_speaks(context, language)
    else:
        is_spoken = settings.languages == "any" or language in settings.languages
    return None if is_spoken else "the app is not known to use its language"
