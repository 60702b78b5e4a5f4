"""When the proxy may offer the model a tool of its own."""

from tokenweir_policies.core.conversation import Conversation
from tokenweir_policies.core.costs import ModelInfo

# A call is short, but a model may say a few words first, or think.
_MIN_OUTPUT_TOKENS, _MIN_THINKING_OUTPUT_TOKENS = 200, 1000


def tool_obstacle(prompt: Conversation, model: ModelInfo) -> str | None:
    """Why the model could not call an added tool, or why a second call would not be safe."""
    options = prompt.options
    if options.tool_choice != "auto" or options.named_tools:
        return "the request restricts the choice of tools"
    if options.needs_model or options.wants_json:
        return "the form of the reply leaves no room for a tool call"
    min_cap = _MIN_THINKING_OUTPUT_TOKENS if model.reasons or options.effort else _MIN_OUTPUT_TOKENS
    if options.has_stop or (options.max_tokens or min_cap) < min_cap:
        return "a stop sequence or a small cap could cut a tool call off"
    if prompt.messages[-1].role == "assistant":
        return "the request begins the reply itself"
    if not model.takes_tools or "functions" in prompt.fields:
        return "no tool can be added for this model or request"
    if prompt.preamble.has_hosted_tools or "mcp_servers" in prompt.fields:
        return "a second call could repeat what a hosted tool did"
    return None
