"""A reasoning effort or a `thinking` field, as the switches that a Claude model has."""

from collections.abc import Sequence
from typing import Any

from tokenweir.apis.translate.content_to_messages import Turn
from tokenweir.vendors.profiles import Profile
from tokenweir_policies.core.traits import THINKING_TOKENS

_MIN_BUDGET = 1024
_OFF = ("disabled", "between_tools")


def thinking_switches(
    given: dict[str, Any], cap: int, profile: Profile
) -> tuple[dict[str, Any] | None, str | None]:
    """The values of `thinking` and `output_config.effort`."""
    rules, thinking, effort = profile.messages, given.get("thinking"), given.get("reasoning_effort")
    if thinking and thinking["type"] not in rules.thinking_types:
        # The client's switch is another model's, so only its meaning is kept.
        kind, thinking = thinking["type"], None
        if kind in _OFF:
            effort = "none"
        elif "adaptive" in rules.thinking_types:
            thinking = {"type": "adaptive"}
        else:
            effort = effort or "medium"
    if effort == "none":
        if off := next((kind for kind in _OFF if kind in rules.thinking_types), None):
            return thinking or {"type": off}, None
        effort = "low"
    if not effort or rules.effort_as == "nothing":
        return thinking, None
    if rules.effort_as == "effort":
        return thinking, profile.traits.nearest_effort("low" if effort == "minimal" else effort)
    # The budget is part of the cap, and must leave room for the answer.
    budget = min(max(THINKING_TOKENS[effort], _MIN_BUDGET), cap // 2)
    if thinking or budget < _MIN_BUDGET:
        return thinking, None
    return {"type": "enabled", "budget_tokens": budget}, None


def may_think_on_a_budget(turns: Sequence[Turn]) -> bool:
    """False in a reply that began without thinking: a prefill, or a tool loop that has lost it."""
    has_begun = False
    for turn in reversed(turns):
        if turn.thinking:
            return True
        if turn.role == "user" and turn.blocks[0]["type"] != "tool_result":
            break
        has_begun |= turn.role == "assistant"
    return not has_begun
