"""Caps a reply's length, asks for brevity, and sets ceilings on what makes replies long."""

import re
from typing import Any, Literal, get_args

import msgspec
from pydantic import Field

from tokenweir_policies.core.context import PolicyContext
from tokenweir_policies.core.conversation import Conversation, Message, Options
from tokenweir_policies.core.decision import Decision
from tokenweir_policies.core.policy import Policy
from tokenweir_policies.core.settings import PolicySettings
from tokenweir_policies.core.traits import THINKING_TOKENS, Effort, ModelTraits

Verbosity = Literal["low", "medium", "high"]

BREVITY = "Answer briefly and directly, with no greeting, apology, recap or closing offer."
_JSON = re.compile(r"json|\{\s*[\"']|<tool", re.IGNORECASE)
_USUAL = "medium"


class OutputCapSettings(PolicySettings):
    mode: Literal["enforce", "shadow", "off"] = "shadow"
    """Giving any other setting switches it on."""
    max_tokens: int | None = Field(default=None, ge=16)
    """The longest visible reply. A client's own lower cap stays."""
    prose_only: bool = False
    """Leaves `max_tokens` off a request that offers tools or asks for JSON, since a cut would make
    the reply unusable."""
    reasoning_tokens: int | None = Field(default=None, ge=0)
    """Added to the cap for a model that thinks. By default 1,000 to 60,000, by its effort."""
    brevity: bool | str = False
    """Adds an instruction to answer briefly: `true` for ours, or your own text."""
    max_effort: Effort | None = None
    """A ceiling on reasoning effort."""
    max_verbosity: Verbosity | None = None
    """A ceiling on verbosity."""
    max_temperature: float | None = Field(default=None, ge=0, le=2)
    """A ceiling on temperature."""


class State(msgspec.Struct, frozen=True):
    is_instructed: bool = True
    efforts: list[str] = []
    """As sent, for each message that sets one."""


_decode_state = msgspec.msgpack.Decoder(State).decode


class OutputCap(Policy[OutputCapSettings]):
    name = "output_cap"
    purpose = "caps replies and can ask for brevity"
    settings_type = OutputCapSettings
    caps_output = True
    may_cost_more = True

    def missing_setting(self) -> str | None:
        return (
            None
            if self.settings.model_dump(exclude={"mode", "prose_only"}, exclude_defaults=True)
            else "max_tokens"
        )

    async def on_request(self, context: PolicyContext) -> Decision | None:
        prompt, values = self._limits(context, fills_in=True)
        # Under signed thinking, instructions must stay as the conversation began with them.
        is_too_late = context.inherited and prompt.is_signed and not _last(context).is_instructed
        if not (brevity := self.settings.brevity) or context.expects_json or is_too_late:
            return _decision(prompt, values)
        prompt = prompt.with_instruction(BREVITY if brevity is True else brevity)
        state = State(True, _efforts(prompt))
        return Decision(prompt.with_options(**values), _reason([*values, "brevity"]), state)

    reapply = on_request

    async def when_skipped(self, context: PolicyContext) -> Decision | None:
        return _decision(*self._limits(context, fills_in=False))

    def _limits(
        self, context: PolicyContext, *, fills_in: bool
    ) -> tuple[Conversation, dict[str, Any]]:
        """The prompt with its messages' efforts lowered, and the options to set on it.

        `fills_in` also sets options that the client left out, which a model might refuse.
        """
        settings, prompt, options = self.settings, context.prompt, context.prompt.options
        traits = context.models.model_info_of(prompt.model).traits
        values: dict[str, Any] = {}
        # Some models refuse any effort beside tools.
        if prompt.dialect.takes_effort_beside_tools:
            may_add_effort = options.thinking_tokens != 0 and not options.has_thinking_budget
        else:
            may_add_effort = not prompt.preamble.tools and options.thinking_tokens is None
        may_add_effort &= fills_in
        usual_effort = traits.default_effort if may_add_effort else None
        if effort := self._lowered(options.effort or usual_effort, traits):
            values["effort"] = effort
        if options.later_effort and (lowered := self._with_lower_efforts(context, traits)):
            prompt = lowered
            values["later_effort"] = next(m.effort for m in reversed(prompt.messages) if m.effort)
        usual_verbosity = _USUAL if fills_in and traits.takes_verbosity else None
        if _is_above(options.verbosity or usual_verbosity, settings.max_verbosity, Verbosity):
            values["verbosity"] = settings.max_verbosity
        options = options._replace(**values)
        if settings.max_temperature is not None:
            temperature = _adjustable_temperature(prompt, options, traits, fills_in=fills_in)
            if temperature > settings.max_temperature:
                values["temperature"] = settings.max_temperature
        if settings.max_tokens and not (settings.prose_only and _may_be_data(context)):
            room = _thinking_room(options, traits)
            if room and settings.reasoning_tokens is not None:
                room = max(settings.reasoning_tokens, options.thinking_tokens or 0)
            cap = settings.max_tokens + room
            values["max_tokens"] = (
                cap if options.max_tokens is None else min(cap, options.max_tokens)
            )
        return prompt, values

    def _lowered(self, effort: str | None, traits: ModelTraits) -> str | None:
        """The effort to send instead, if this one is above the ceiling."""
        ceiling = self.settings.max_effort and traits.nearest_effort(self.settings.max_effort)
        return ceiling if _is_above(effort, ceiling, Effort) else None

    def _with_lower_efforts(
        self, context: PolicyContext, traits: ModelTraits
    ) -> Conversation | None:
        """Lowers superseded efforts too, so that the prompt keeps its prefix.

        A signature binds the messages before it, so those keep the effort that they were sent with.
        """
        prompt, sent = context.prompt, iter(_last(context).efforts)
        messages = list(prompt.messages)
        signed = (at for at, each in enumerate(messages) if each.is_signed and context.inherited)
        bound = max(signed, default=0)
        for at, each in enumerate(messages):
            if each.effort:
                effort = next(sent, None) if at < bound else self._lowered(each.effort, traits)
                if effort and effort != each.effort:
                    messages[at] = prompt.dialect.with_effort(each, effort)
        return None if messages == list(prompt.messages) else prompt.with_messages(messages)


def _last(context: PolicyContext) -> State:
    stored = context.previous_state(OutputCap.name)
    return _decode_state(stored) if stored else State(is_instructed=False)


def _efforts(prompt: Conversation) -> list[str]:
    return [m.effort for m in prompt.messages if m.effort] if prompt.options.later_effort else []


def _adjustable_temperature(
    prompt: Conversation, options: Options, traits: ModelTraits, *, fills_in: bool
) -> float:
    """The temperature in effect, or 0 if the model would refuse a lower one."""
    if options.temperature not in (None, 1):
        return options.temperature or 0
    is_thinking = options.thinks_on(traits)
    if options.temperature is None and (is_thinking or not fills_in):
        return 0
    return (
        0 if traits.refused_among({*prompt.fields, "temperature"}, is_thinking=is_thinking) else 1
    )


def _may_be_data(context: PolicyContext) -> bool:
    prompt = context.original
    if prompt.preamble.tools or context.expects_json or prompt.options.has_hidden_history:
        return True
    if prompt.options.needs_model or prompt.dialect.has_unusual_fields(prompt):
        return True
    return any(_mentions_json(each) for each in prompt.messages if each.role != "tool")


def _mentions_json(message: Message) -> bool:
    mentions: bool | None = message.derived.get(_mentions_json)
    if mentions is None:
        mentions = message.derived[_mentions_json] = bool(_JSON.search(message.text))
    return mentions


def _thinking_room(options: Options, traits: ModelTraits) -> int:
    if options.thinking_tokens is not None:
        return options.thinking_tokens
    effort = options.later_effort or options.effort or traits.default_effort or _USUAL
    return THINKING_TOKENS.get(effort, THINKING_TOKENS[_USUAL]) if options.thinks_on(traits) else 0


def _is_above(value: str | None, ceiling: str | None, scale: Any) -> bool:
    steps = get_args(scale)
    if value is None or ceiling is None:
        return False
    return value not in steps or steps.index(value) > steps.index(ceiling)


def _decision(prompt: Conversation, values: dict[str, Any]) -> Decision | None:
    if not values:
        return None
    return Decision(
        prompt.with_options(**values), _reason(list(values)), State(False, _efforts(prompt))
    )


def _reason(settings: list[str]) -> str:
    return "set " + ", ".join(settings)
