"""Makes a trial's calls: on the caller's upstream and key, and on no person's budget."""

import dataclasses
from collections.abc import Awaitable, Callable
from contextlib import suppress

from tokenweir.apis.raw_json import Body, join_body
from tokenweir.apis.replies import UNREADABLE
from tokenweir.ledger.days import day_of
from tokenweir.limits.reservation import CostEstimate
from tokenweir.pipeline.context import RequestContext
from tokenweir.pipeline.estimates import Expected
from tokenweir.pipeline.own_calls import ask_model, has_spare_room, make_own_call, own_request
from tokenweir.upstreams.upstream import Upstream
from tokenweir_policies.core.conversation import Choice, Conversation
from tokenweir_policies.core.costs import Usage
from tokenweir_policies.core.lab import LabReply

_NOT_SENT = LabReply(None, 0, 0, 0, 0)


class UpstreamLab:
    def __init__(
        self,
        request: RequestContext,
        upstream: Upstream,
        body: Body,
        capped: Callable[[Conversation], Awaitable[Conversation]],
    ) -> None:
        self._request, self._upstream, self._body, self._capped = request, upstream, body, capped
        self.board, self.request_id = request.services.trials, request.entry.request_id
        # Only a scene that the config names can have other policies, or tell two tasks apart.
        scene = request.entry.scene or ""
        self.scene = scene if scene in request.caller.app.scenes else ""

    def now(self) -> float:
        return self._request.services.clock()

    def today(self) -> str:
        return day_of(self.now(), self._request.services.config.timezone).isoformat()

    async def mirror(self, policy: str, prompt: Conversation) -> LabReply:
        if (request := self._own_request(policy, prompt.model)) is None:
            return _NOT_SENT
        upstream, dialect = self._upstream, request.services.dialects[request.entry.endpoint]
        prompt = (await self._capped(prompt)).with_options(is_stream=False, is_stored=False)
        fields = dialect.requests.write(prompt, upstream.profile(prompt.model))
        cap, prices = prompt.options.max_tokens, upstream.model_info(prompt.model, self.now())
        has_limits = request.caller.has_spend_limits
        estimate = CostEstimate(prices.if_known, prompt.tokens, cap) if has_limits else None
        body, expected = (
            join_body(fields, self._body.has_stand_ins),
            Expected(lambda: Usage(prompt.tokens), cap),
        )
        return _reply(request, await make_own_call(request, upstream, body, estimate, expected))

    async def ask(
        self, policy: str, model: str, instructions: str, text: str, cap: int
    ) -> LabReply:
        if (request := self._own_request(policy, model)) is None:
            return _NOT_SENT
        fields = self._body.fields
        return _reply(
            request, await ask_model(request, self._upstream, fields, instructions, text, cap)
        )

    def note_disagreement(self, requested: Choice, candidate: Choice) -> None:
        request = self._request
        if request.caller.app.settings.capture:
            request.services.disagreements.add_answers(request.entry, requested, candidate)

    def _own_request(self, policy: str, model: str) -> RequestContext | None:
        if not has_spare_room(self._request, self._upstream):
            return None
        request = own_request(self._request, policy, model)
        request.caller, request.entry.end_user = (
            dataclasses.replace(request.caller, person=None),
            None,
        )
        return request


def _reply(request: RequestContext, answer: bytes | None) -> LabReply:
    entry, choice = request.entry, None
    with suppress(*UNREADABLE):
        choice = (
            request.services.dialects[entry.endpoint].replies.choices(answer)[0] if answer else None
        )
    return LabReply(choice, entry.status, entry.cost or 0, entry.seconds, entry.usage.output)
