"""Ends a tool loop that has run too long, or that keeps getting the same results."""

from collections.abc import Sequence

from pydantic import Field

from tokenweir_policies.core.context import PolicyContext
from tokenweir_policies.core.conversation import Message
from tokenweir_policies.core.decision import Decision
from tokenweir_policies.core.policy import Policy
from tokenweir_policies.core.settings import Mode, PolicySettings
from tokenweir_policies.text.user_message import LocalizedText

FINISH = "[No more tools can be called. Give your final answer now, from what you have.]"
_LONGEST_CYCLE = 4

# What was called and what came back, without the call ids, which differ every time.
Round = list[str | tuple[str, str]]


class LoopGuardSettings(PolicySettings):
    mode: Mode = "shadow"
    """Giving any other setting switches it on."""
    max_rounds: int = Field(default=100, ge=0, le=10_000)
    """Tool rounds allowed after one user message. 0 allows any number."""
    max_repeats: int = Field(default=4, ge=2, le=100)
    """Times in a row that a call, or a cycle of up to four, may give the same results."""
    fallback: LocalizedText | None = None
    """The reply to give. Without one, the model is asked for a final answer without tools."""


class LoopGuard(Policy[LoopGuardSettings]):
    name = "loop_guard"
    purpose = "ends runaway tool loops"
    settings_type = LoopGuardSettings
    may_cost_more = True
    acts_on_agents = True
    needs_dry_run = False

    async def on_request(self, context: PolicyContext) -> Decision | None:
        prompt, settings = context.prompt, self.settings
        if prompt.messages[-1].role != "tool" or prompt.options.tool_choice == "none":
            return None
        if (reason := self._finding(context.original.messages)) is None:
            return None
        context.observer.event(self.name, "loop")
        if settings.fallback and not context.expects_json and not prompt.options.has_hidden_history:
            return Decision(prompt, reason, answer=settings.fallback.for_request(context))
        if not prompt.is_signed:
            # The client will not send this back, and a signature would bind it.
            *earlier, last = prompt.messages
            prompt = prompt.with_messages([*earlier, prompt.with_ending(last, FINISH)])
        return Decision(prompt.with_options(tool_choice="none"), reason)

    when_skipped = on_request

    def _finding(self, messages: Sequence[Message]) -> str | None:
        settings = self.settings
        compared = _LONGEST_CYCLE * settings.max_repeats
        rounds: list[Round] = []
        later = "assistant"
        for message in reversed(messages):
            if message.role == "user":
                break
            if message.role == "tool" != later:
                rounds.append([])
            if 0 < settings.max_rounds <= len(rounds):
                return f"reached {settings.max_rounds} tool rounds"
            if len(rounds) <= compared and message.role == "tool":
                # Two images may differ under the same words.
                rounds[-1].append(message.digest.hex() if message.has_attachment else message.text)
            elif len(rounds) <= compared:
                rounds[-1] += [(call.name, call.arguments) for call in message.calls]
            later = message.role
        for cycle in range(1, _LONGEST_CYCLE + 1):
            if rounds[: cycle * settings.max_repeats] == rounds[:cycle] * settings.max_repeats:
                return f"the same calls gave the same results {settings.max_repeats} times"
        return None
