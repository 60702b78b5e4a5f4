"""Sends chit-chat, and whatever an app names, to the upstream's cheap model."""

from typing import Annotated

import regex
from pydantic import AfterValidator, Field

from tokenweir_policies.core.context import PolicyContext
from tokenweir_policies.core.costs import ModelInfo
from tokenweir_policies.core.decision import Decision
from tokenweir_policies.core.model_fit import move_obstacle
from tokenweir_policies.core.policy import Policy
from tokenweir_policies.text.identifiers import PATTERN_SECONDS, check_pattern
from tokenweir_policies.text.languages import learn_language
from tokenweir_policies.text.phrases.chit_chat import chit_chat
from tokenweir_policies.text.phrases.words import MAX_CHARS
from tokenweir_policies.text.small_talk import SmallTalkSettings, small_talk_obstacle
from tokenweir_policies.text.user_message import is_opening, standalone_question, user_text

_CHIT_CHAT = "chit-chat"
_MAX_MATCHED_CHARS = 2_000
_REPLY_TOKENS = 50


class RoutingSettings(SmallTalkSettings):
    opening_only: bool = True
    """Takes small talk only as the first message of a conversation."""
    chit_chat: bool = True
    """Routes small talk."""
    patterns: list[Annotated[str, AfterValidator(check_pattern)]] = Field(default_factory=list)
    """Routes a message that one of these regular expressions finds, in any case."""
    everything: bool = False
    """Routes every request, with tools or JSON too. Meant for a scene."""
    with_tools: bool = False
    """Routes small talk and patterns even in a request that offers tools."""
    model: str | None = None
    """A model of the same upstream to use in place of its `cheap_model`."""


class Routing(Policy[RoutingSettings]):
    name = "routing"
    purpose = "sends chit-chat to the cheap model, on upstreams that have one"
    settings_type = RoutingSettings
    changes_model = True

    def __init__(self, settings: RoutingSettings) -> None:
        super().__init__(settings)
        self._patterns = [regex.compile(each, regex.IGNORECASE) for each in settings.patterns]
        self._chit_chat = chit_chat()

    async def on_request(self, context: PolicyContext) -> Decision | None:
        if self.settings.languages == "known":
            learn_language(context)
        prompt, model = context.prompt, self.settings.model or context.models.cheap_model
        if model is None or model == prompt.model or (reason := self._reason(context)) is None:
            return None
        cheap = context.models.model_info_of(model)
        obstacle = move_obstacle(context, cheap)
        if reason == _CHIT_CHAT and not obstacle:
            obstacle = await self._chit_chat_obstacle(context)
        if obstacle:
            return Decision(prompt, f"{reason}, but {obstacle}")
        if not self.settings.everything and not _is_cheaper(context, cheap):
            return Decision(prompt, f"{reason}, but {model} would cost no less")
        return Decision(prompt.for_model(model, cheap), f"{reason}; sent to {model}")

    async def _chit_chat_obstacle(self, context: PolicyContext) -> str | None:
        words = user_text(context, context.original.messages[-1]) or ""
        if obstacle := await small_talk_obstacle(context, self.settings, words):
            return obstacle
        # A greeting is how people test a model's name and their access to it.
        [has_answered] = await context.store.get_many([context.answered_key])
        return None if has_answered else "the requested model has not answered this caller yet"

    def _reason(self, context: PolicyContext) -> str | None:
        settings, prompt = self.settings, context.original
        if settings.everything:
            return "the scene is routed"
        if (prompt.preamble.tools and not settings.with_tools) or prompt.model.startswith("ft:"):
            return None
        if settings.opening_only and not self._patterns and not is_opening(prompt):
            return None  # most requests, and so their text is not classified
        words = standalone_question(context, _MAX_MATCHED_CHARS if self._patterns else MAX_CHARS)
        if words is None:
            return None
        if any(pattern.search(words, timeout=PATTERN_SECONDS) for pattern in self._patterns):
            return "a pattern matched"
        # Where there are tools, a paraphrase such as "do you have coffee" may be a task.
        is_chat = self._chit_chat.recognises(words, exactly=bool(prompt.preamble.tools))
        return _CHIT_CHAT if settings.chit_chat and is_chat else None


def _is_cheaper(context: PolicyContext, cheap: ModelInfo) -> bool:
    """The cheap model reads the whole prompt cold, while the requested one may have it cached."""
    tokens, reused = context.prompt.tokens, context.likely_reused_tokens
    cold = cheap.prompt_cost(tokens, 0, cached=cheap.cache.mode == "automatic")
    warm = context.prompt_cost(tokens, reused)
    if context.uses_cache and context.is_growing and tokens >= context.model_info.cache.min_tokens:
        # The conversation will go on, and its next request pays for the write that this one skips.
        warm = context.prompt_cost(tokens, tokens)
    return cold + _REPLY_TOKENS * (cheap.price.output - context.model_info.price.output) < warm
