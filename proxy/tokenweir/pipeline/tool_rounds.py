"""The calls of one request that ended in a call of the proxy's own tool."""

from collections.abc import Callable
from typing import Any

from tokenweir.apis.replies import UNREADABLE
from tokenweir.http.errors import ApiError
from tokenweir.pipeline.attempt import Attempt
from tokenweir.pipeline.prompt import Prompt
from tokenweir.telemetry.entry import Entry
from tokenweir_policies.core.decision import OwnTool, ToolRound
from tokenweir_policies.engine.own_tools import MAX_ROUNDS, calls_of


class ToolRounds:
    def __init__(self, prompt: Prompt) -> None:
        self._prompt, self._entry = prompt, prompt.request.entry
        self._policy = ""
        self._tool: OwnTool | None = None
        self._charges: list[Entry] = []
        self.count = 0
        self.reported_usage: list[dict[str, Any]] = []
        """Each round's, in the vendor's form, for the client."""

    @property
    def tool(self) -> OwnTool | None:
        """The tool that this request has offered in any of its calls."""
        if offered := self._prompt.context.own_tool:
            self._policy, self._tool = offered
        return self._tool

    def calls_in(self, reply: Callable[[], bytes], *, is_text_sent: bool = False) -> list[str]:
        """The arguments of each call of the tool. Empty if the reply is the answer."""
        if (tool := self.tool) is None:
            return []
        try:
            choices = self._prompt.dialect.replies.choices(reply())
        except UNREADABLE:
            return []
        may_call = self.count < MAX_ROUNDS and self._prompt.context.own_tool is not None
        calls = calls_of(tool, choices, reads_text=may_call and not is_text_sent)
        if calls and not may_call:
            message = (
                "The model kept asking for earlier turns that it already had, and gave no answer."
            )
            raise ApiError(502, "upstream_no_answer", message)
        return calls

    async def serve(self, attempt: Attempt, calls: list[str], text_sent: str) -> None:
        """Sets the attempt's charge aside, and prepares the prompt for the next call."""
        attempt.close()
        self.count += 1
        self.reported_usage.append(attempt.usage_report.reported or {})
        self._charges.append(self._entry.take_charge())
        await self._prompt.serve_tool(ToolRound(calls, self.count == MAX_ROUNDS), text_sent)

    def book(self) -> None:
        """Adds the rounds to the entry. Going direct would not have made them."""
        entry, charges, self._charges = self._entry, self._charges, []
        for charge in charges:
            entry.add_charge(charge)
            if entry.cost is not None and charge.cost:
                entry.saved[self._policy] = entry.saved.get(self._policy, 0) - charge.cost
        if charges:
            entry.flags += ("recalled",)
