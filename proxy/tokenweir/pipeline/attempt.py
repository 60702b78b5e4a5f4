"""One call to a vendor: reserve, send, read the usage, decide the outcome, charge.

Every call that can cost money goes through an `Attempt`: calls with policies, relayed calls and
the proxy's own. Callers say what to send, and what to assume if the vendor reports no usage.
"""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import suppress

from tokenweir.apis.events import EventStream
from tokenweir.apis.failures import has_error
from tokenweir.apis.sizing import with_cap
from tokenweir.apis.usage import ReportedUsage, read_usage_report, read_usage_tail
from tokenweir.http import headers
from tokenweir.http.errors import ApiError
from tokenweir.limits.memory import overloaded
from tokenweir.limits.reservation import BudgetSpent, CostEstimate, Hold
from tokenweir.pipeline import retries
from tokenweir.pipeline.context import RequestContext
from tokenweir.pipeline.estimates import MIN_LOWERED_CAP, Expected, affordable_cap, estimate_usage
from tokenweir.upstreams.charges import Charge, price_call
from tokenweir.upstreams.kinds.openai import UpstreamRequest
from tokenweir.upstreams.response import VENDOR_FAULTS, UpstreamResponse, broke_off
from tokenweir.upstreams.upstream import Upstream
from tokenweir.util.labels import label
from tokenweir_policies.core.costs import Usage

# Vendors put `usage` after embedding vectors, which can run to hundreds of megabytes.
_TAIL_BYTES = 2**20
_CAP_LOWERED = "cap_lowered"

# How long to wait for the usage once the client has left: after the reply's end, and before it.
_USAGE_SECONDS, _EARLY_USAGE_SECONDS = 3, 0.25


class Attempt:
    """Call `send`, then one of the `read_` methods, and always `close`."""

    response: UpstreamResponse

    def __init__(
        self, request: RequestContext, upstream: Upstream, model: str, expected: Expected | None
    ) -> None:
        """`expected` is None for a call that vendors do not charge for."""
        self._request, self._entry, self.upstream = request, request.entry, upstream
        self.model, self._expected = model, expected
        request.caller.book_person_on(self._entry)  # the proxy's own calls have new entries
        self.may_be_billed = False
        """The vendor has the request and has not refused it."""
        self.has_stream_ended = False
        self.usage_report = ReportedUsage()
        """In the form of the client's API."""
        self.charge: Charge | None = None
        """Set by `close`, if the call may have been billed."""
        self._count_output: Callable[[], int | None] | None = None
        self._stream: EventStream | None = None
        self._tail: bytearray | None = None
        self._hold: Hold | None = None
        self._lowered_cap: int | None = None
        self._estimate = CostEstimate(None)
        self._is_output_known = False
        self._has_response = self._is_closed = self._is_usage_final = self._is_counted = False

    async def send(
        self, body: bytes, estimate: CostEstimate | None, *, may_retry: bool
    ) -> UpstreamResponse:
        """Reserves `estimate` first, if given, and retries a fault that may pass."""
        request = self._request
        request.caller.check_may_reach(self.upstream.name, self.upstream.settings)
        if estimate:
            body = await self._reserve(body, estimate)
        outgoing = await self.upstream.prepare(
            request.route,
            self.model,
            request.caller.headers,
            body,
            request.services.store,
            request.caller.scope,
        )
        max_retries, retried = self.upstream.settings.retries if may_retry else 0, 0
        while True:
            result: retries.Failure
            try:
                result = await self._send_once(outgoing)
                if result.status not in VENDOR_FAULTS:
                    return result
            except ApiError as error:
                self.may_be_billed &= error.code in ("upstream_timeout", "upstream_broke_off")
                result = error
            if not (
                retried < max_retries
                and retries.is_transient(result)
                and (retried or await retries.claim_retries(request))
            ):
                break
            await retries.back_off(retried)
            retried += 1
        if retried:
            result.headers[headers.SHOULD_RETRY] = "false"
        if isinstance(result, ApiError):
            raise result
        return result

    async def _reserve(self, body: bytes, estimate: CostEstimate) -> bytes:
        """Returns the body to send: a cap that is too large for the budget is lowered."""
        request, entry = self._request, self._entry
        while True:
            try:
                reserver = request.services.reserver
                self._hold = await reserver.reserve(request.caller, estimate, entry.time)
                break
            except BudgetSpent as refusal:
                if (cap := affordable_cap(refusal, estimate, body)) is None:
                    raise
                estimate, self._lowered_cap = estimate._replace(cap=cap), cap
        self._estimate = estimate
        if self._lowered_cap is None:
            return body
        if _CAP_LOWERED not in entry.flags:
            entry.flags += (_CAP_LOWERED,)
        return with_cap(body, self._lowered_cap)

    async def _send_once(self, outgoing: UpstreamRequest) -> UpstreamResponse:
        request, entry, upstream = self._request, self._entry, self.upstream
        breakers, name = request.services.breakers, upstream.name
        entry.upstream, entry.vendor_request_id = name, None
        if (limit := upstream.settings.max_concurrent) and len(upstream.state.calls) >= limit:
            raise overloaded(f"The upstream `{name}` has reached its limit of calls at once.")
        breakers.admit(name, self.model)
        entry.attempts += 1
        self.may_be_billed = True
        try:
            response = await upstream.send(request.services.http, request.http.method, outgoing)
        except ApiError:
            breakers.failed(name, self.model)
            raise
        self.response, self._has_response = response, True
        entry.vendor_request_id = label(headers.vendor_request_id(response.headers))
        if response.status == 200 and self._expected and self._expected.reports_usage:
            await response.look_for_error()
        is_fault = response.status in VENDOR_FAULTS
        (breakers.failed if is_fault else breakers.succeeded)(name, self.model)
        entry.status, entry.outcome = response.status, "ok"
        if response.status >= 300:
            self.may_be_billed = False
        if response.status >= 400:
            entry.outcome = "upstream_error"
        if is_fault:
            await self.read_error()
        return response

    async def read_error(self) -> bytes:
        """The body of a reply that holds no answer. It is not charged."""
        self.may_be_billed, self._entry.outcome = False, "upstream_error"
        return await self.response.whole(self._request.max_body_bytes)

    async def read_whole(self, count_output: Callable[[bytes], int]) -> bytes:
        """`count_output` is used only if the reply reports no usage."""
        answer = await self.response.whole(self._request.max_body_bytes)
        self.usage_report = read_usage_report(answer)
        if has_error(answer):
            self._entry.outcome = "upstream_error"
        self._count_output = lambda: count_output(answer) or None
        return answer

    async def read_events(
        self, stream: EventStream, kept: bytearray | None = None
    ) -> AsyncGenerator[bytes]:
        """Whole events as they arrive, also added to `kept`. A broken stream ends in an error."""
        response, max_bytes, self._stream = self.response, self._request.max_body_bytes, stream
        try:
            while not self.has_stream_ended:
                try:
                    if stream.pending_bytes > max_bytes or (kept and len(kept) > max_bytes):
                        raise response.too_large()
                    chunk = await response.read()
                    events = stream.feed(chunk) if chunk else self._end_stream(stream, None)
                except ApiError as error:
                    events = self._end_stream(stream, error)
                if kept is not None:
                    kept += events
                yield events
        finally:
            await self._wait_for_usage(stream)

    def _end_stream(self, stream: EventStream, failure: ApiError | None) -> bytes:
        """Decides the stream's outcome, and returns its last events."""
        events, self.has_stream_ended = stream.finish(), True
        if not stream.has_ended:
            failure = failure or broke_off(self.upstream.name)
            self._entry.outcome = failure.code
            return events + stream.error_event(failure)
        if stream.has_failed:
            self._entry.outcome = "upstream_error"
        return events

    async def read_raw(self, stream: EventStream | None) -> AsyncGenerator[bytes]:
        """The body unchanged, of any size. Its usage is read only if `stream` is given."""
        response, max_bytes = self.response, self._request.max_body_bytes
        if response.is_stream:
            self._stream = stream
        elif stream:
            self._tail = bytearray()
        try:
            while chunk := await response.read():
                if self._tail is not None:
                    self._tail += chunk
                    del self._tail[:-_TAIL_BYTES]
                elif stream and stream.pending_bytes < max_bytes:
                    stream.feed(chunk)
                yield chunk
            if self._stream:
                self._end_stream(self._stream, None)
        finally:
            if self._stream:
                await self._wait_for_usage(self._stream)
                if self._stream.has_failed:
                    self._entry.outcome = "upstream_error"

    async def _wait_for_usage(self, stream: EventStream) -> None:
        """Many clients leave at the last word, a moment before the usage arrives."""
        if self.has_stream_ended or stream.is_done or stream.has_failed:
            return
        with suppress(TimeoutError, ApiError):
            async with asyncio.timeout(
                _USAGE_SECONDS if stream.has_ended else _EARLY_USAGE_SECONDS
            ):
                while not stream.is_done and (chunk := await self.response.read()):
                    stream.feed(chunk)

    def expect_output(self, tokens: int) -> None:
        """For a call that is given up on, where its like have shown how much they write."""
        if self._expected:
            cap = min(tokens, self._expected.cap or tokens)
            self._expected, self._is_output_known = self._expected._replace(cap=cap), True

    def give_back_reservation(self) -> None:
        """For a call whose cost is held against the budget in another way."""
        if hold := self._hold:
            self._hold = None
            self._request.services.reserver.settle(hold, Usage(), 0)

    def close(self) -> None:
        """Charges the request's entry, and settles what was reserved. Safe to call twice."""
        if self._is_closed:
            return
        self._is_closed, hold = True, self._hold
        if self._has_response:
            self.response.close()
        stream = self._stream
        if stream and stream.has_failed and not (stream.is_done or stream.output_tokens()):
            self.may_be_billed = False  # an error before any content, too late to be retried
        if not (self.may_be_billed and self._expected):
            self.give_back_reservation()
            return
        # Until the vendor says what it has billed, that may be all that was reserved.
        usage, cost = Usage(), hold.money.cost if hold and hold.money else 0
        try:
            self.charge = charge = self._charge(self._expected)
            usage = charge.usage
            cost = max(charge.cost or 0, min(cost, self._highest_cost(charge, cost)))
        finally:
            if hold:
                self._request.services.reserver.settle(hold, usage, cost)

    def _highest_cost(self, charge: Charge, reserved: int) -> int:
        """The most that the vendor may bill, where its usage does not say."""
        stream, reasons = self._stream, self.upstream.profile(self.model).reasons
        is_whole = stream.has_ended and not stream.has_failed if stream else self._is_counted
        if self._is_usage_final or self._is_output_known or (is_whole and not reasons):
            return 0
        if stream is None or stream.has_ended:
            return reserved
        # A vendor stops writing soon after its stream is closed.
        rest = self._estimate._replace(cap=MIN_LOWERED_CAP)
        if self.usage_report.reported:
            rest = rest._replace(input=0, spare_input=0)
        return (charge.cost or 0) + rest.cost()

    def _charge(self, expected: Expected) -> Charge:
        entry, upstream, stream = self._entry, self.upstream, self._stream
        self.usage_report = report = self._client_report()
        # A translation has no place for some of what the vendor bills.
        if self._has_response and (translator := self.response.translator):
            report = (
                translator.final_report()
                if isinstance(translator, EventStream)
                else translator.usage_report
            )
        self._is_usage_final = bool(report.reported) and not report.is_estimate
        reasons = upstream.profile(self.model).reasons

        def guess() -> Usage:
            count = stream.output_tokens if stream else self._count_output
            if count is None and self._has_response and self.response.is_stream:
                count = int  # the stream was cut before its first word
            cap, seen = self._lowered_cap or expected.cap, count and count()
            self._is_counted = seen is not None
            return estimate_usage(expected._replace(cap=cap), seen, may_reason=reasons)

        charge = price_call(upstream, self.model, report, entry.time, guess)
        charge.book_on(entry)
        if tools := self.usage_report.tools:
            entry.tools = tuple(filter(None, map(label, tools)))
        if self.usage_report.is_cut:
            entry.flags += ("cut_off",)
        if charge.usage.reasoning and not reasons:
            upstream.learn(self.model, reasons=True)
        return charge

    def _client_report(self) -> ReportedUsage:
        if self._tail is not None:
            return read_usage_tail(bytes(self._tail))
        return self._stream.final_report() if self._stream else self.usage_report
