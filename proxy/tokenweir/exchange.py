"""One request that gets policies: through them, to the vendor and back."""

import asyncio
from collections.abc import Callable
from contextlib import closing, suppress

from multidict import CIMultiDict

from tokenweir.call import Call
from tokenweir.config.limits import Deadline
from tokenweir.dialects.apis import Api
from tokenweir.dialects.metering import Metering, read_metering
from tokenweir.dialects.replies import EVENT_STREAM, UNREADABLE, EventStream
from tokenweir.dialects.wire import split_body
from tokenweir.errors import ApiError
from tokenweir.flights import Result
from tokenweir.outlet import Outlet
from tokenweir.plan import Plan
from tokenweir.relay import relay
from tokenweir.reply import Reply, broke_off
from tokenweir.settlement import settle, settle_local
from tokenweir_policies import accounts, chain
from tokenweir_policies.contract import Change
from tokenweir_policies.conversation import tokens_of
from tokenweir_policies.dedupe import Dedupe
from tokenweir_policies.json_guard.extraction import is_json
from tokenweir_policies.memo import compute, skim


async def complete(call: Call, api: Api) -> None:
    if api.local_ids:
        call.body = await api.local_ids.resolve(call.body, call.services.store, call.caller.scope)
    body = await skim(len(call.body), lambda: split_body(call.body))
    if not api.requests.can_read(body.fields):
        await relay(call)
        return
    request = await api.requests.read(body.fields)
    plan = Plan(call, api, body, request)
    await plan.decide()
    turn, exchange = plan.turn, Exchange(plan)
    if change := turn.ending:
        exchange.end_locally(change)
    elif (dedupe := turn.changes.get(Dedupe.name)) and dedupe.share:
        await call.services.flights.serve(
            call.entry, call.outlet, turn, dedupe.share, exchange.fetch
        )
        if call.entry.outcome == "shared":
            call.capture(b"{}")
    else:
        await exchange.fetch(call.outlet)


class Exchange:
    def __init__(self, plan: Plan) -> None:
        self._plan, self._call, self._entry = plan, plan.call, plan.call.entry
        self._replies = plan.api.replies
        self._is_sound = True
        """The reply is fit to be served again."""

    def end_locally(self, change: Change) -> None:
        self._commit()
        settle_local(self._entry, self._plan.turn, change.answer or "")
        if change.refusal:
            raise ApiError(422, *change.refusal)
        self._answer(self._call.outlet, change.answer or "", "local")

    def _answer(self, outlet: Outlet, text: str, outcome: str) -> None:
        request = self._plan.request
        self._entry.status, self._entry.outcome = 200, outcome
        answer, kind = self._replies.compose(request, text), "application/json"
        self._call.capture(answer)
        if local_ids := self._plan.api.local_ids:
            local_ids.remember(request, answer, self._call.services.store, self._call.caller.scope)
        if request.options.is_stream:
            answer, kind = self._replies.to_events(request, answer), EVENT_STREAM
        outlet.send(200, CIMultiDict({"Content-Type": kind}), answer)

    async def _send_by(self, deadline: Deadline) -> Reply:
        waited = self._call.services.clock() - self._entry.time
        async with asyncio.timeout(deadline.seconds - waited):
            reply = await self._plan.send()
            await reply.arrive(self._call.max_body_bytes)
        return reply

    def _miss(self, deadline: Deadline, outlet: Outlet) -> Result:
        turn = self._plan.turn
        text, options = deadline.fallback and deadline.fallback.to(turn), turn.original.options
        needs_more = options.has_hidden_history or options.tool_choice == "required"
        if not text or needs_more or (turn.expects_json and not is_json(text)):
            message = f"No reply came within this app's deadline of {deadline.seconds:g} seconds."
            raise ApiError(504, "upstream_too_slow", message)
        self._entry.flags += ("deadline",)
        self._answer(outlet, text, "upstream_too_slow")
        return Result(0, is_reusable=False)

    async def fetch(self, outlet: Outlet) -> Result:
        plan, entry, deadline = self._plan, self._entry, self._call.caller.app.settings.deadline
        try:
            reply = await (self._send_by(deadline) if deadline else plan.send())
        except (asyncio.CancelledError, TimeoutError, ApiError) as error:
            if self._call.was_given_up(error):
                self._settle(Metering(), lambda: 0)
            if deadline and isinstance(error, TimeoutError):
                return self._miss(deadline, outlet)
            raise
        with closing(reply):
            if reply.status != 200:
                entry.outcome = "upstream_error"
                outlet.send(
                    reply.status, reply.headers, await reply.whole(self._call.max_body_bytes)
                )
                return Result(0, is_reusable=False)
            self._commit()
            await (self._pass_stream if reply.is_stream else self._pass_whole)(reply, outlet)
        is_priced = outlet is not self._call.outlet and entry.cost is not None
        worth = accounts.repeat_cost(plan.turn, entry.usage) if is_priced else None
        return Result(worth, self._is_sound and entry.outcome == "ok")

    async def _pass_whole(self, reply: Reply, outlet: Outlet) -> None:
        answer = b""
        try:
            answer = await reply.whole(self._call.max_body_bytes)
        finally:
            self._settle(read_metering(answer), lambda: self._count_output(answer))
        if self._reads_reply():
            answer = await self._review(answer, can_edit=True) or answer
        outlet.send(200, reply.headers, answer)

    async def _pass_stream(self, reply: Reply, outlet: Outlet) -> None:
        plan = self._plan
        stream = self._replies.watch(plan.request, hide_usage=bool(plan.usage_request))
        buffers = any(change.buffers for change in plan.turn.changes.values())
        seen = bytearray() if self._reads_reply() else None
        try:
            if not buffers:
                await outlet.open(200, reply.headers)
            await self._pass_events(reply, stream, None if buffers else outlet, seen)
        except (asyncio.CancelledError, ConnectionError):
            if buffers or not stream.is_done:  # SDKs hang up as soon as they have read the end
                raise
        finally:
            metering = stream.metering
            if not metering.reported and isinstance(reply.translator, EventStream):
                metering = reply.translator.metering
            # Without usage, an event is taken for a token, which is how most vendors stream.
            self._settle(metering, lambda: stream.events)
        if buffers and seen is not None:
            events = bytes(seen)
            if self._entry.outcome == "ok" and (mended := await self._review_events(events, True)):
                events = self._replies.to_events(plan.request, mended)
            outlet.send(200, reply.headers, events)

    async def _pass_events(
        self, reply: Reply, stream: EventStream, outlet: Outlet | None, seen: bytearray | None
    ) -> None:
        """Passes events to `outlet` and gathers them in `seen`, for whichever is given."""
        limit, is_over = self._call.max_body_bytes, False
        while not is_over:
            try:
                if stream.pending_bytes > limit or (seen and len(seen) > limit):
                    raise reply.too_large()
                chunk, failure = await reply.read(), None
            except ApiError as error:
                chunk, failure = b"", error
            events = stream.feed(chunk) if chunk else stream.finish()
            if is_over := not chunk:
                if not stream.has_ended:
                    failure = failure or broke_off(reply.upstream)
                    self._entry.outcome = failure.code
                    events += stream.error_event(failure)
                elif stream.has_failed:
                    self._entry.outcome = "upstream_error"
            if seen is not None:
                seen += events
                if outlet and (stream.is_done or is_over) and self._entry.outcome == "ok":
                    # Before the end goes out, so that a failure is known when the client retries.
                    await self._review_events(bytes(seen), False)
                    seen = None
            if outlet and events:
                await outlet.write(events)

    async def _review_events(self, events: bytes, can_edit: bool) -> bytes | None:
        try:
            answer = await compute(len(events), lambda: self._replies.from_events(events))
        except UNREADABLE:
            return None
        return await self._review(answer, can_edit=can_edit)

    async def _review(self, answer: bytes, *, can_edit: bool) -> bytes | None:
        """The reply as the policies mended it, if they did."""
        try:
            choices = self._replies.choices(answer)
            self._call.capture(answer)
            mended, verdicts = await chain.review(self._plan.turn, choices, can_edit=can_edit)
            edited = None if mended is choices else self._replies.edit(answer, choices, mended)
        except UNREADABLE:
            return None
        for name, verdict in verdicts.items():
            self._entry.flags += (verdict.flag,)
            self._is_sound &= not verdict.is_failure
            if verdict.choices:
                self._entry.policies[name] = verdict.flag
        return edited

    def _reads_reply(self) -> bool:
        turn = self._plan.turn
        changes = *turn.changes.values(), *turn.watched.values()
        return any(change.review for change in changes) or self._call.caller.app.settings.capture

    def _commit(self) -> None:
        turn, rehearsal = self._plan.turn, self._plan.rehearsal
        self._entry.policies = {name: turn.changes[name].reason for name in turn.acted}
        self._entry.decisions = chain.other_decisions(turn, rehearsal)
        for job in chain.commit(turn) + (chain.commit(rehearsal) if rehearsal else []):
            self._call.services.start_job(job)

    def _settle(self, metering: Metering, count_output: Callable[[], int]) -> None:
        plan, cache = self._plan, self._call.services.shadow_cache
        settle(self._entry, plan.upstream, plan.turn, plan.rehearsal, cache, metering, count_output)

    def _count_output(self, answer: bytes) -> int:
        with suppress(*UNREADABLE):
            return sum(map(tokens_of, self._replies.choices(answer)))
        return 0
