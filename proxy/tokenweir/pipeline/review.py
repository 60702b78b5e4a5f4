"""Takes a reply back through the policies, and into the capture file."""

from tokenweir.apis.replies import UNREADABLE
from tokenweir.pipeline.prompt import Prompt
from tokenweir_policies.core.memo import offload
from tokenweir_policies.engine import chain


class Reviewer:
    def __init__(self, prompt: Prompt) -> None:
        self._prompt, self._request, self._entry = prompt, prompt.request, prompt.request.entry
        self._replies = prompt.dialect.replies
        self.has_passed = True
        """No policy has found the reply unfit to be served again."""

    async def review_events(self, events: bytes, can_edit: bool) -> bytes | None:
        try:
            answer = await offload(len(events), lambda: self._replies.from_events(events))
        except UNREADABLE:
            return None
        return await self.review(answer, can_edit=can_edit)

    async def review(self, answer: bytes, *, can_edit: bool) -> bytes | None:
        """The reply as the policies repaired it, if they did."""
        try:
            choices = self._replies.choices(answer)
            self._request.capture(answer)
            new, verdicts = await chain.review(self._prompt.context, choices, can_edit=can_edit)
            edited = None if new is choices else self._replies.edit(answer, choices, new)
        except UNREADABLE:
            return None
        for name, verdict in verdicts.items():
            self._entry.flags += (verdict.flag,)
            self.has_passed &= not verdict.is_failure
            if verdict.choices:
                self._entry.policies[name] = verdict.flag
        return edited

    @property
    def is_needed(self) -> bool:
        context = self._prompt.context
        decisions = *context.decisions.values(), *context.shadow_decisions.values()
        return any(each.review for each in decisions) or self._request.caller.app.settings.capture
