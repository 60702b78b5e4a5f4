"""Where an app lets a message be taken for small talk. Canned answers and routing share this."""

from typing import Literal

from tokenweir_policies.core.policy import PolicyContext, PolicySettings
from tokenweir_policies.text.languages import Language, app_speaks, has_chinese
from tokenweir_policies.text.user_message import is_opening


class SmallTalkSettings(PolicySettings):
    opening_only: bool = False
    """Takes only the first message of a conversation."""
    languages: Literal["any", "known"] | list[Language] = "any"
    """`known` takes only a language that the app's instructions or its model's replies show it to
    use. A list, such as `[en, zh]`, names them."""


async def small_talk_obstacle(
    context: PolicyContext, settings: SmallTalkSettings, words: str
) -> str | None:
    if settings.opening_only and not is_opening(context.original):
        return "it does not open the conversation"
    language: Language = "zh" if has_chinese(words) else "en"
    if settings.languages == "known":
        is_spoken = await app_speaks(context, language)
    else:
        is_spoken = settings.languages == "any" or language in settings.languages
    return None if is_spoken else "the app is not known to use its language"
