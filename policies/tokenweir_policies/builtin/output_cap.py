"""Caps a reply's length, asks for brevity, and sets ceilings on what makes replies long."""

import re
from typing import Any, Literal, get_args

import msgspec
from pydantic import Field

from tokenweir_policies.core.conversation import Conversation, Message, Options
from tokenweir_policies.core.costs import ModelInfo
from tokenweir_policies.core.policy import Decision, Policy, PolicyContext, PolicySettings

Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
Verbosity = Literal["low", "medium", "high"]

BREVITY = "Answer briefly and directly, with no greeting, apology, recap or closing offer."
_ROOM_BY_EFFORT = dict(
    zip(get_args(Effort), (0, 1000, 4000, 12_000, 25_000, 40_000, 60_000), strict=True)
)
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
    """The instruction was added."""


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
        prompt, values = context.prompt, self._limits(context, fills_in=True)
        # Under signed thinking, instructions must stay as the conversation began with them.
        is_too_late = (
            context.inherited and not context.previous_state(self.name) and prompt.is_signed
        )
        if not (brevity := self.settings.brevity) or context.expects_json or is_too_late:
            return _decision(prompt, values)
        prompt = prompt.with_instruction(BREVITY if brevity is True else brevity)
        return Decision(prompt.with_options(**values), _reason([*values, "brevity"]), State())

    reapply = on_request

    async def when_skipped(self, context: PolicyContext) -> Decision | None:
        return _decision(context.prompt, self._limits(context, fills_in=False))

    def _limits(self, context: PolicyContext, *, fills_in: bool) -> dict[str, Any]:
        """`fills_in` also sets options that the client left out, which a model might refuse."""
        settings, options = self.settings, context.prompt.options
        model = context.models.model_info_of(context.prompt.model)
        usual = _USUAL if fills_in and model.traits.takes_effort else None
        values: dict[str, Any] = {}
        # Some models refuse any effort beside tools, and all that think refuse a temperature.
        effort = options.effort or (None if context.prompt.preamble.tools else usual)
        if _is_above(effort, settings.max_effort, Effort):
            values["effort"] = settings.max_effort
        if _is_above(options.verbosity or usual, settings.max_verbosity, Verbosity):
            values["verbosity"] = settings.max_verbosity
        temperature = options.temperature
        if temperature is None and fills_in and not _thinking_room(options, model):
            temperature = 1
        if settings.max_temperature is not None and (temperature or 0) > settings.max_temperature:
            values["temperature"] = settings.max_temperature
        if settings.max_tokens and not (settings.prose_only and _may_be_data(context)):
            room = _thinking_room(options._replace(**values), model)
            if room and settings.reasoning_tokens is not None:
                room = max(settings.reasoning_tokens, options.thinking_tokens or 0)
            cap = settings.max_tokens + room
            values["max_tokens"] = min(cap, options.max_tokens or cap)
        return values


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


def _thinking_room(options: Options, model: ModelInfo) -> int:
    if options.thinking_tokens is not None:
        return options.thinking_tokens
    if options.effort or model.traits.reasons:
        return _ROOM_BY_EFFORT.get(options.effort or _USUAL, _ROOM_BY_EFFORT[_USUAL])
    return 0


def _is_above(value: str | None, ceiling: str | None, scale: Any) -> bool:
    steps = get_args(scale)
    if value is None or ceiling is None:
        return False
    return value not in steps or steps.index(value) > steps.index(ceiling)


def _decision(prompt: Conversation, values: dict[str, Any]) -> Decision | None:
    return Decision(prompt.with_options(**values), _reason(list(values))) if values else None


def _reason(settings: list[str]) -> str:
    return "set " + ", ".join(settings)
