"""Whether a request can go to another model than the one that it asks for."""

from tokenweir_policies.core.context import PolicyContext
from tokenweir_policies.core.conversation import Conversation
from tokenweir_policies.core.costs import ModelInfo
from tokenweir_policies.core.traits import ModelTraits

_CONTEXT_SHARE = 0.8
_THINKING_TOKENS = 2_000


def move_obstacle(context: PolicyContext, cheap: ModelInfo) -> str | None:
    prompt = context.prompt
    cap = prompt.options.max_tokens
    if cheap.context_tokens and prompt.tokens + (cap or 0) > cheap.context_tokens * _CONTEXT_SHARE:
        return "the prompt is too long for the cheap model"
    if (
        cheap.traits.thinks_at(None)
        and not context.model_info.traits.thinks_at(None)
        and cap
        and cap < _THINKING_TOKENS
    ):
        return "the cheap model could spend the whole cap on thinking"
    if refused := _refused_feature(prompt, cheap.traits):
        return f"the cheap model takes no {refused}"
    return "signed thinking is bound to its model" if prompt.is_signed else None


def _refused_feature(prompt: Conversation, traits: ModelTraits) -> str | None:
    """What the model would refuse, and the reply would be wrong without."""
    options = prompt.options
    if options.has_stop and traits.stop_sequences == "none":
        return "stop sequences"
    if options.tool_choice == "required" and not traits.takes_forced_tools:
        return "forced tool call"
    if options.later_effort and options.later_effort not in traits.efforts:
        return "such change of effort"
    is_prefilled = prompt.messages[-1].role == "assistant"
    return "prefilled reply" if is_prefilled and not traits.takes_prefill else None
