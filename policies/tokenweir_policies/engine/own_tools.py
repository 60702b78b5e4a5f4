"""Finds the calls of a policy's own tool in a reply."""

from collections.abc import Sequence

from tokenweir_policies.core.conversation import Choice
from tokenweir_policies.core.policy import OwnTool

MAX_ROUNDS = 2
"""How often one request serves the tool. The last time, the policy must give all that it has."""


def calls_of(tool: OwnTool, choices: Sequence[Choice]) -> list[str]:
    """The arguments of each call."""
    if any(choice.text.lstrip().startswith(tool.placeholder) for choice in choices):
        return [""]
    return [call.arguments for choice in choices for call in choice.calls if call.name == tool.name]
