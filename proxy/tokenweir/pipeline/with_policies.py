"""One request that gets policies: through them, to the vendor and back."""

import asyncio
from contextlib import aclosing

from multidict import CIMultiDict

from tokenweir.apis.raw_json import split_body
from tokenweir.apis.registry import Dialect
from tokenweir.apis.replies import EVENT_STREAM, UNREADABLE, EventStream
from tokenweir.config.limits import Deadline
from tokenweir.http.errors import ApiError
from tokenweir.pipeline.attempt import Attempt
from tokenweir.pipeline.billing import book_local_answer, book_savings
from tokenweir.pipeline.context import RequestContext
from tokenweir.pipeline.fallbacks import Fallbacks
from tokenweir.pipeline.passthrough import pass_through
from tokenweir.pipeline.prompt import Prompt
from tokenweir.pipeline.response_writer import ResponseWriter
from tokenweir.pipeline.singleflight import Result
from tokenweir.upstreams.response import UpstreamResponse
from tokenweir_policies.core.memo import offload, offload_scan
from tokenweir_policies.core.policy import Decision
from tokenweir_policies.engine import chain, savings
from tokenweir_policies.text.exact_json import is_json


async def serve_with_policies(request: RequestContext, dialect: Dialect) -> None:
    services = request.services
    if dialect.local_ids:
        scope = request.caller.scope
        request.body = await dialect.local_ids.resolve(request.body, services.store, scope)
    body = await offload_scan(len(request.body), lambda: split_body(request.body))
    if not dialect.requests.can_read(body.fields):
        await pass_through(request)
        return
    prompt = Prompt(request, dialect, body, await dialect.requests.read(body.fields))
    await prompt.run_policies()
    context, responder = prompt.context, Responder(prompt)
    if decision := context.ending:
        responder.answer_locally(decision)
    elif context.shared_by:
        await services.singleflight.serve(request.entry, request.writer, context, responder.fetch)
        if request.entry.outcome == "shared":
            request.capture(b"{}")
    else:
        await responder.fetch(request.writer)


class Responder:
    """Gets the reply to a prompt, lets the policies review it, and writes it out."""

    def __init__(self, prompt: Prompt) -> None:
        self._prompt, self._request, self._entry = prompt, prompt.request, prompt.request.entry
        self._replies, self._fallbacks = prompt.dialect.replies, Fallbacks(prompt)
        self._is_reusable = True

    def answer_locally(self, decision: Decision) -> None:
        self._commit()
        book_local_answer(self._entry, self._prompt.context, decision.answer or "")
        if decision.refusal:
            raise ApiError(422, *decision.refusal)
        self._write_text(self._request.writer, decision.answer or "", "local")

    async def fetch(self, writer: ResponseWriter) -> Result:
        entry, deadline = self._entry, self._request.caller.app.settings.deadline
        try:
            response = await (self._send_by(deadline) if deadline else self._fallbacks.send())
            if response.status != 200 or (attempt := self._fallbacks.attempt) is None:
                entry.outcome = "upstream_error"
                writer.send(response.status, response.headers, response.body or b"")
                return Result(0, is_reusable=False)
            self._commit()
            await (self._write_stream if response.is_stream else self._write_whole)(attempt, writer)
        except TimeoutError:
            if deadline is None:
                raise
            self._settle()
            return self._miss_deadline(deadline, writer)
        finally:
            self._settle()
        is_priced = writer is not self._request.writer and entry.cost is not None
        direct_cost = savings.repeat_cost(self._prompt.context, entry.usage) if is_priced else None
        return Result(direct_cost, self._is_reusable and entry.outcome == "ok")

    async def _send_by(self, deadline: Deadline) -> UpstreamResponse:
        waited = self._request.services.clock() - self._entry.time
        async with asyncio.timeout(deadline.seconds - waited):
            response = await self._fallbacks.send()
            await response.arrive(self._request.max_body_bytes)
        return response

    def _miss_deadline(self, deadline: Deadline, writer: ResponseWriter) -> Result:
        context = self._prompt.context
        text = deadline.fallback and deadline.fallback.for_request(context)
        options = context.original.options
        needs_more = options.has_hidden_history or options.tool_choice == "required"
        if not text or needs_more or (context.expects_json and not is_json(text)):
            message = f"No reply came within this app's deadline of {deadline.seconds:g} seconds."
            raise ApiError(504, "upstream_too_slow", message)
        self._entry.flags += ("deadline",)
        self._write_text(writer, text, "upstream_too_slow")
        return Result(0, is_reusable=False)

    def _write_text(self, writer: ResponseWriter, text: str, outcome: str) -> None:
        request, original = self._request, self._prompt.original
        self._entry.status, self._entry.outcome = 200, outcome
        answer, kind = self._replies.compose(original, text), "application/json"
        request.capture(answer)
        if local_ids := self._prompt.dialect.local_ids:
            local_ids.remember(original, answer, request.services.store, request.caller.scope)
        if original.options.is_stream:
            answer, kind = self._replies.to_events(original, answer), EVENT_STREAM
        writer.send(200, CIMultiDict({"Content-Type": kind}), answer)

    async def _write_whole(self, attempt: Attempt, writer: ResponseWriter) -> None:
        answer = await attempt.read_whole(self._replies.count_output)
        self._settle()
        if self._reads_reply():
            answer = await self._review(answer, can_edit=True) or answer
        writer.send(200, attempt.response.headers, answer)

    async def _write_stream(self, attempt: Attempt, writer: ResponseWriter) -> None:
        prompt, headers = self._prompt, attempt.response.headers
        stream = self._replies.stream_reader(prompt.original, hide_usage=bool(prompt.usage_request))
        if any(decision.buffers for decision in prompt.context.decisions.values()):
            events = await self._read_stream(attempt, stream, None)
            self._settle()
            if self._entry.outcome == "ok" and (edited := await self._review_events(events, True)):
                events = self._replies.to_events(prompt.original, edited)
            writer.send(200, headers, events)
            return
        try:
            await writer.open(200, headers)
            await self._read_stream(attempt, stream, writer)
        except (asyncio.CancelledError, ConnectionError):
            if not stream.is_done:  # SDKs hang up as soon as they have read the end
                raise

    async def _read_stream(
        self, attempt: Attempt, stream: EventStream, writer: ResponseWriter | None
    ) -> bytes:
        """Passes events on to `writer`. Without one, it returns them all."""
        kept = bytearray() if writer is None or self._reads_reply() else None
        async with aclosing(attempt.read_events(stream, kept)) as arriving:
            is_unreviewed = kept is not None
            async for events in arriving:
                if writer is None:
                    continue
                is_complete = stream.is_done or attempt.has_stream_ended
                if is_unreviewed and is_complete and self._entry.outcome == "ok":
                    # Before the end goes out, so that a failure is known when the client retries.
                    is_unreviewed = False
                    await self._review_events(bytes(kept or b""), False)
                if events:
                    await writer.write(events)
        return bytes(kept) if kept and writer is None else b""

    async def _review_events(self, events: bytes, can_edit: bool) -> bytes | None:
        try:
            answer = await offload(len(events), lambda: self._replies.from_events(events))
        except UNREADABLE:
            return None
        return await self._review(answer, can_edit=can_edit)

    async def _review(self, answer: bytes, *, can_edit: bool) -> bytes | None:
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
            self._is_reusable &= not verdict.is_failure
            if verdict.choices:
                self._entry.policies[name] = verdict.flag
        return edited

    def _reads_reply(self) -> bool:
        context = self._prompt.context
        decisions = *context.decisions.values(), *context.shadow_decisions.values()
        return any(each.review for each in decisions) or self._request.caller.app.settings.capture

    def _commit(self) -> None:
        context, dry_run = self._prompt.context, self._prompt.dry_run
        self._entry.policies = {name: context.decisions[name].reason for name in context.acted}
        self._entry.decisions = chain.other_decisions(context, dry_run)
        for job in chain.commit(context) + (chain.commit(dry_run) if dry_run else []):
            self._request.services.jobs.start(job)

    def _settle(self) -> None:
        """Closes the latest attempt and books its savings, once."""
        attempt, self._fallbacks.attempt = self._fallbacks.attempt, None
        if attempt:
            attempt.close()
            if attempt.may_be_billed:
                prompt, cache = self._prompt, self._request.services.shadow_cache
                book_savings(self._entry, attempt, prompt.context, prompt.dry_run, cache)
