"""One request that gets policies: through them, to the vendor and back."""

import asyncio
from contextlib import suppress

from multidict import CIMultiDict

from tokenweir.apis.events import EVENT_STREAM
from tokenweir.apis.raw_json import split_body
from tokenweir.apis.registry import Dialect
from tokenweir.apis.replies import UNREADABLE
from tokenweir.config.limits import Deadline
from tokenweir.http.errors import ApiError
from tokenweir.pipeline.attempt import Attempt
from tokenweir.pipeline.billing import book_local_answer, book_savings
from tokenweir.pipeline.context import RequestContext
from tokenweir.pipeline.fallbacks import Fallbacks
from tokenweir.pipeline.passthrough import pass_through
from tokenweir.pipeline.pings import queue_pings
from tokenweir.pipeline.prompt import Prompt
from tokenweir.pipeline.response_writer import ResponseWriter
from tokenweir.pipeline.review import Reviewer
from tokenweir.pipeline.singleflight import Result
from tokenweir.pipeline.stopped_bets import report_stopped
from tokenweir.pipeline.streaming import ClientStream
from tokenweir.pipeline.tool_rounds import ToolRounds
from tokenweir.upstreams.response import UpstreamResponse
from tokenweir_policies.core.costs import Usage
from tokenweir_policies.core.decision import Decision
from tokenweir_policies.core.memo import offload_scan
from tokenweir_policies.engine import chain, memory, registry, savings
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
        self._reviewer, self._rounds = Reviewer(prompt), ToolRounds(prompt)
        self._stream: ClientStream | None = None
        self._usage = Usage()
        """Of the call that gave the answer."""
        self._bills: tuple[savings.Billed, savings.Billed | None] | None = None

    def answer_locally(self, decision: Decision) -> None:
        self._commit()
        book_local_answer(self._entry, self._prompt.context, decision.answer or "")
        if decision.refusal:
            raise ApiError(422, *decision.refusal)
        self._write_text(self._request.writer, decision.answer or "", "local")

    async def fetch(self, writer: ResponseWriter) -> Result:
        entry, deadline = self._entry, self._request.caller.app.settings.deadline
        try:
            while not await self._call_vendor(writer, None if writer.is_open else deadline):
                pass
        except TimeoutError:
            if deadline is None:
                raise
            self._settle()
            return self._miss_deadline(deadline, writer)
        except ApiError as error:
            if not (self._stream and writer.is_open):
                raise
            await self._stream.fail(error)
        finally:
            self._settle()
        await self._learn()
        if writer is self._request.writer or entry.outcome != "ok":
            return Result(0)
        is_priced = entry.cost is not None
        direct_cost = savings.repeat_cost(self._prompt.context, self._usage) if is_priced else None
        return Result(direct_cost, self._holds_answer if self._reviewer.has_passed else None)

    async def _call_vendor(self, writer: ResponseWriter, deadline: Deadline | None) -> bool:
        """False if the model called the proxy's own tool, so that another call must follow."""
        response = await (self._send_by(deadline) if deadline else self._fallbacks.send())
        if writer.is_open and (response.status != 200 or not response.is_stream):
            message = f"The upstream answered {response.status} when asked to continue its reply."
            raise ApiError(502, "upstream_error", message)
        if response.status != 200 or (attempt := self._fallbacks.attempt) is None:
            self._entry.outcome = "upstream_error"
            writer.send(response.status, response.headers, response.body or b"")
            return True
        self._commit()
        if not response.is_stream:
            is_answered = await self._write_whole(attempt, writer)
        else:
            self._stream = self._stream or ClientStream(
                self._prompt, writer, self._reviewer, self._rounds
            )
            is_answered = await self._stream.pass_on(attempt)
            if is_answered and self._stream.is_buffered:
                self._settle()
                await self._stream.send_buffered()
        return is_answered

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
        return Result(0)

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

    async def _write_whole(self, attempt: Attempt, writer: ResponseWriter) -> bool:
        rounds = self._rounds
        received = answer = await attempt.read_whole(self._replies.count_output)
        if tool := rounds.tool:
            if calls := rounds.calls_in(lambda: received):
                await rounds.serve(attempt, calls, "")
                return False
            with suppress(*UNREADABLE):
                answer = self._replies.without_tool(answer, tool, rounds.reported_usage)
        self._settle()
        if self._reviewer.is_needed:
            answer = await self._reviewer.review(answer, can_edit=True) or answer
        writer.send(200, attempt.response.headers, answer)
        return True

    def _holds_answer(self, body: bytes) -> bool:
        """Whether a reply has something in it that is worth serving again."""
        with suppress(*UNREADABLE):
            choices = self._replies.choices(
                self._replies.from_events(body) if self._stream else body
            )
            return bool(choices) and all(
                (each.text.strip() or each.calls) and each.end in ("finished", "cut")
                for each in choices
            )
        return False

    def _commit(self) -> None:
        context, dry_run = self._prompt.context, self._prompt.dry_run
        self._entry.policies = {name: context.decisions[name].reason for name in context.acted}
        self._entry.decisions = chain.other_decisions(context, dry_run)
        if skipped := self._prompt.skipped_by_caller:
            names = ["all"] if skipped == registry.NAMES else sorted(skipped - context.acted.keys())
            self._entry.decisions |= dict.fromkeys(names, "skipped")
        for job in memory.commit(context) + (memory.commit(dry_run) if dry_run else []):
            self._request.services.jobs.start(job)

    async def _learn(self) -> None:
        if self._bills is None:
            return
        prompt = self._prompt
        for context, billed in zip((prompt.context, prompt.dry_run), self._bills, strict=True):
            if context and billed:
                for job in await memory.learn(context, *billed):
                    self._request.services.jobs.start(job)
                queue_pings(prompt, context)
        for policy in prompt.context.stopped_policies:
            self._entry.flags += ("bets_stopped",)
            await report_stopped(self._request.services.store, self._entry.app, policy)

    def _settle(self) -> None:
        """Closes the latest attempt, and books its savings and the calls before it, once."""
        attempt, self._fallbacks.attempt = self._fallbacks.attempt, None
        if attempt:
            attempt.close()
            if self._entry.served_model:
                prompt, cache = self._prompt, self._request.services.shadow_cache
                self._bills = book_savings(
                    self._entry, attempt, prompt.context, prompt.dry_run, cache
                )
                self._usage = self._entry.usage
        if self._rounds.count:
            self._rounds.book()
