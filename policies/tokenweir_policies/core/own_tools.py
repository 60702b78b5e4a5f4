"""When the proxy may offer the model a tool of its own, and how a reply goes on after it."""

from tokenweir_policies.core.conversation import Conversation
from tokenweir_policies.core.costs import ModelInfo

# A call is short, but a model may say a few words first, or think.
_MIN_OUTPUT_TOKENS, _MIN_THINKING_OUTPUT_TOKENS = 200, 1000
_CONTINUE = (
    "[The earlier turns that you asked for are now above. Continue your reply from where it "
    "stopped, and do not repeat it.]"
)


def tool_obstacle(prompt: Conversation, model: ModelInfo) -> str | None:
    """Why the model could not call an added tool, or why a second call would not be safe."""
    options = prompt.options
    if options.tool_choice != "auto" or options.named_tools:
        return "the request restricts the choice of tools"
    if options.needs_model or options.wants_json:
        return "the form of the reply leaves no room for a tool call"
    min_cap = (
        _MIN_THINKING_OUTPUT_TOKENS
        if model.traits.reasons or options.effort
        else _MIN_OUTPUT_TOKENS
    )
    if options.has_stop or (options.max_tokens or min_cap) < min_cap:
        return "a stop sequence or a small cap could cut a tool call off"
    if prompt.messages[-1].role == "assistant":
        return "the request begins the reply itself"
    if not model.traits.takes_tools:
        return "no tool can be added for this model"
    if prompt.dialect.has_unusual_fields(prompt):
        return "the request has a field that may keep the model from calling a tool"
    if prompt.has_hosted_tools:
        return "a second call could repeat what a hosted tool did"
    return None


def continuing(prompt: Conversation, text_sent: str) -> Conversation:
    """Asks for the rest of a reply whose beginning the client already has."""
    compose, messages = prompt.dialect.compose, prompt.messages
    with_reasoning = any(each.has_reasoning for each in messages)
    begun = compose("assistant", text_sent, with_reasoning=with_reasoning)
    return prompt.with_messages([*messages, begun, compose("user", _CONTINUE)])
