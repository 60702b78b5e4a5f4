"""Reads the fields other than an effort that switch a model's thinking on or off."""

from typing import Any

from tokenweir.apis.values import mapping, typed

_DEFAULT_THINKING_TOKENS = 12_000


def thinking_options(values: dict[str, Any], *, has_effort: bool) -> dict[str, Any]:
    """The fields of `Options` that they set."""
    thinking, reasoning = mapping(values.get("thinking")), mapping(values.get("reasoning"))
    switches = values.get("enable_thinking"), thinking.get("type"), reasoning.get("enabled")
    if False in switches or "disabled" in switches:
        return {"thinking_tokens": 0}
    budget = thinking.get("budget_tokens") or values.get("thinking_budget")
    budget = typed(budget or reasoning.get("max_tokens"), int)
    default = _DEFAULT_THINKING_TOKENS if any(switches) and not has_effort else None
    return {"thinking_tokens": budget or default, "has_thinking_budget": bool(budget)}
