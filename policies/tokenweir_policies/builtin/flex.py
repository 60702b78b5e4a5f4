"""Asks for the vendor's half-price tier, for calls that can wait."""

import functools

import msgspec
from pydantic import Field

from tokenweir_policies.core.context import PolicyContext
from tokenweir_policies.core.costs import FLEX_PRICE_SHARE
from tokenweir_policies.core.decision import Bill, Decision, Retreat
from tokenweir_policies.core.policy import Policy
from tokenweir_policies.core.records import store_key
from tokenweir_policies.core.settings import Mode, PolicySettings
from tokenweir_policies.templates.identity import LEARNING_SECONDS
from tokenweir_policies.templates.scores import add_to_score, read_score

_NAME = "flex"
_USUAL_OUTPUT_TOKENS = 200
_LONGEST_KEPT = 0.98


class FlexSettings(PolicySettings):
    mode: Mode = "off"
    """Giving any other setting switches the policy on."""
    max_wait_seconds: float = Field(default=300, gt=0, le=3600)
    """How long a reply may take to begin, before the call is sent at the standard tier."""


class State(msgspec.Struct, frozen=True):
    is_flex: bool
    forgone: float = 0
    """What this conversation has paid extra by staying with its cache at the standard tier."""


_decode_state = msgspec.msgpack.Decoder(State).decode


class Flex(Policy[FlexSettings]):
    name = _NAME
    purpose = "asks for the half-price tier, on models that have one"
    settings_type = FlexSettings
    changes_tier = True

    async def on_request(self, context: PolicyContext) -> Decision | None:
        prompt, options = context.prompt, context.prompt.options
        if options.service_tier:
            return Decision(prompt, "the client has chosen a tier")
        if not context.models.model_info_of(prompt.model).traits.has_flex:
            return Decision(prompt, "the model has no flex tier")
        if options.has_hidden_history or prompt.has_hosted_tools:
            return Decision(prompt, "a second call could repeat what the first did")
        stored = context.previous_state(self.name)
        last = _decode_state(stored) if stored else State(is_flex=False)
        [longest] = await context.read_once([_output_key(context)])
        keep_score = functools.partial(_keep_score, context, int(longest or 0))
        forgone = last.forgone + _saving(context)
        # Each tier has a cache of its own. As with a checkpoint, the move is made once staying has
        # cost as much as it will.
        if not last.is_flex and forgone < FLEX_PRICE_SHARE * _cost_of_a_miss(context):
            reason = "its cache at the standard tier is worth more"
            return Decision(prompt, reason, State(False, forgone), on_bill=keep_score)
        if context.template and not (await read_score(context, self.name)).allows_a_bet():
            reason = "refusals have cost more cache than the tier has saved"
            return Decision(prompt, reason, State(is_flex=False), on_bill=keep_score)
        retreat = Retreat(
            self.settings.max_wait_seconds,
            functools.partial(_at_standard_tier, context, last, context.reused_tokens),
            int(longest) if longest else None,
        )
        return Decision(
            prompt.with_options(service_tier="flex"),
            "asked for the flex tier",
            State(is_flex=True),
            reused_tokens=None if last.is_flex else 0,
            on_bill=keep_score,
            retreat=retreat,
        )


def _at_standard_tier(context: PolicyContext, last: State, reused_tokens: int) -> Decision:
    return context.decisions[_NAME]._replace(
        prompt=context.prompt.with_options(service_tier=None),
        reason="the flex tier was refused or too slow",
        state=State(is_flex=False),
        reused_tokens=0 if last.is_flex else reused_tokens,
        retreat=None,
    )


def _saving(context: PolicyContext) -> float:
    cost = context.prompt_cost(context.prompt.tokens, context.reused_tokens)
    return (1 - FLEX_PRICE_SHARE) * (cost + _USUAL_OUTPUT_TOKENS * context.model_info.price.output)


def _cost_of_a_miss(context: PolicyContext) -> float:
    tokens = context.prompt.tokens
    return context.prompt_cost(tokens, 0) - context.prompt_cost(tokens, context.reused_tokens)


async def _keep_score(context: PolicyContext, longest: int, bill: Bill) -> None:
    """Also keeps the length of the longest recent reply, for a call that is given up on."""
    longest = max(1, bill.usage.output, int(longest * _LONGEST_KEPT))
    context.store.put(_output_key(context), b"%d" % longest, LEARNING_SECONDS)
    if context.template:
        await add_to_score(context, _NAME, bill)


def _output_key(context: PolicyContext) -> bytes:
    return store_key(context.scope, b"output", context.prompt.model.encode(), context.template)
