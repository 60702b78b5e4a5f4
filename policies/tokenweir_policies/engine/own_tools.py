"""Finds the calls of a policy's own tool in a reply."""

from collections.abc import Sequence

from tokenweir_policies.core.conversation import Choice
from tokenweir_policies.core.decision import OwnTool

MAX_ROUNDS = 2
"""How often one request serves the tool. The last time, the policy must give all that it has."""


def calls_of(tool: OwnTool, choices: Sequence[Choice], *, reads_text: bool = True) -> list[str]:
    """The arguments of each call. Weak models put a prefix on the name, or write it as text."""
    calls = [c.arguments for each in choices for c in each.calls if c.name.endswith(tool.name)]
    if calls or not reads_text:
        return calls
    return ["" for each in choices if tool.name in each.text or tool.placeholder in each.text]
