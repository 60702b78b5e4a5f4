"""Catches an order number or other identifier that the model made up."""

import functools
import re
from collections.abc import Sequence
from typing import Annotated

import msgspec
import regex
from pydantic import AfterValidator

from tokenweir_policies.core.context import PolicyContext
from tokenweir_policies.core.conversation import Choice, Conversation
from tokenweir_policies.core.decision import Decision, Verdict
from tokenweir_policies.core.memo import offload
from tokenweir_policies.core.policy import Policy
from tokenweir_policies.core.settings import Mode, PolicySettings
from tokenweir_policies.text.identifiers import (
    PATTERN_SECONDS,
    check_pattern,
    identifiers,
    occurs_in,
)
from tokenweir_policies.text.user_message import LocalizedText

INSTRUCTION = "State only numbers, dates and facts that you were given. If one is missing, say so."
_LOOKS_LIKE_ID = re.compile(
    r"^https?://|\w@\w|^#?[A-Za-z][A-Za-z_-]*\d{4}|^#\d{4}|(?:\d\D?){6}|\d[A-Z]+\d"
)
# Dates, times and amounts are often computed by the model, not copied.
_COMPUTED_VALUE = re.compile(
    r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}(?:T.*)?|[\d:~-]*:[\d:~apm-]*|\d+\.\d+(?:-[\d.]+)?"
    r"|\d{1,4}[-~]\d{1,4}|\d{1,3}0{3,}"
)
_SEPARATORS = re.compile(r"(?<=[a-z\d])[ _-](?=\d)|(?<=\d)[_-](?=[a-z])")
_MAX_CHECKED = 200


class GroundingSettings(PolicySettings):
    mode: Mode = "off"
    """Giving any other setting switches the policy on."""
    fallback: LocalizedText | None = None
    """Replaces a reply that holds an unknown identifier. Without one, the reply is flagged."""
    buffer_streams: bool = False
    """Buffers a stream until it is checked, so that the fallback can replace it too."""
    instruct: bool = False
    """Adds an instruction to answer only from the data given."""
    pattern: Annotated[str, AfterValidator(check_pattern)] | None = None
    """A regular expression for the identifiers to check, in place of the built-in rule."""


class State(msgspec.Struct, frozen=True):
    """The instruction was added."""


class Grounding(Policy[GroundingSettings]):
    name = "grounding"
    purpose = "catches identifiers that the model made up"
    settings_type = GroundingSettings
    may_cost_more = True
    needs_dry_run = False

    async def on_request(self, context: PolicyContext) -> Decision | None:
        decision = await self.when_skipped(context)
        is_too_late = (
            context.inherited and not context.previous_state(self.name) and context.prompt.is_signed
        )
        if decision is None or not self.settings.instruct or is_too_late:
            return decision
        prompt = context.prompt.with_instruction(INSTRUCTION)
        return decision._replace(
            prompt=prompt, reason="asked to use only the data given", state=State()
        )

    reapply = on_request

    async def when_skipped(self, context: PolicyContext) -> Decision | None:
        # The model may then have read what the request does not show.
        if context.original.options.has_hidden_history or context.original.has_hosted_tools:
            return None
        review, buffers = functools.partial(self._review, context), self.settings.buffer_streams
        return Decision(context.prompt, "checks the reply", review=review, buffers=buffers)

    async def _review(
        self, context: PolicyContext, choices: Sequence[Choice], can_edit: bool
    ) -> Verdict | None:
        named = [
            await offload(len(choice.text), functools.partial(self._identifiers_in, choice.text))
            for choice in choices
        ]
        if not any(named):
            return None
        prompt = context.original
        unknown = await offload(4 * prompt.tokens, lambda: _unknown(named, prompt))
        if not any(unknown):
            return None
        if not can_edit or not self.settings.fallback or context.expects_json:
            return Verdict("ungrounded")
        fallback = Choice(self.settings.fallback.for_request(context))
        kept = [fallback if is_bad else each for each, is_bad in zip(choices, unknown, strict=True)]
        return Verdict("ungrounded", kept)

    def _identifiers_in(self, text: str) -> list[str]:
        if pattern := self.settings.pattern:
            found = [each[0] for each in regex.finditer(pattern, text, timeout=PATTERN_SECONDS)]
        else:
            found = [word for word in identifiers(text) if _LOOKS_LIKE_ID.search(word)]
            found = [word for word in found if not _COMPUTED_VALUE.fullmatch(word)]
        return found[:_MAX_CHECKED]


def _unknown(named: list[list[str]], prompt: Conversation) -> list[bool]:
    """`AB-1042` in the prompt also covers `AB1042`, since a model may change separators."""
    parts = [prompt.preamble.text, *(message.text for message in prompt.messages)]
    parts += [call.arguments for message in prompt.messages for call in message.calls]
    parts += [m.raw.decode(errors="replace") for m in prompt.messages if m.has_attachment]
    given = "\n".join(parts).lower().replace("\\/", "/")
    without_separators = functools.cache(lambda: _SEPARATORS.sub("", given))

    def is_given(word: str) -> bool:
        return occurs_in(word, given) or occurs_in(
            _SEPARATORS.sub("", word.lower()), without_separators()
        )

    return [not all(map(is_given, words)) for words in named]
