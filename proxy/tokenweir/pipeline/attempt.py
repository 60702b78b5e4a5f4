"""One call to a vendor: reserve, send, read the usage, decide the outcome, charge.

Every call that can cost money goes through an `Attempt`: calls with policies, relayed calls and
the proxy's own. Callers say what to send, and what to assume if the vendor reports no usage.
"""

from collections.abc import AsyncGenerator, Callable

from tokenweir.apis.events import EventStream
from tokenweir.apis.usage import ReportedUsage, read_usage_report, read_usage_tail
from tokenweir.http import headers
from tokenweir.http.errors import ApiError
from tokenweir.limits.memory import overloaded
from tokenweir.limits.reservation import CostEstimate, Hold
from tokenweir.pipeline import retries
from tokenweir.pipeline.context import RequestContext
from tokenweir.upstreams.charges import price_call
from tokenweir.upstreams.kinds.openai import UpstreamRequest
from tokenweir.upstreams.response import VENDOR_FAULTS, UpstreamResponse, broke_off
from tokenweir.upstreams.upstream import Upstream
from tokenweir.util.labels import label
from tokenweir_policies.core.costs import Usage

# Vendors put `usage` after embedding vectors, which can run to hundreds of megabytes.
_TAIL_BYTES = 2**20

GuessUsage = Callable[[int], Usage]
"""Takes the output tokens counted. Returns no input where the cost cannot be known."""


class Attempt:
    """Call `send`, then one of the `read_` methods, and always `close`."""

    response: UpstreamResponse

    def __init__(
        self, request: RequestContext, upstream: Upstream, model: str, guess: GuessUsage | None
    ) -> None:
        """`guess` is None for a call that vendors do not charge for."""
        self._request, self._entry, self.upstream = request, request.entry, upstream
        self.model, self._guess = model, guess
        self.may_be_billed = False
        """The vendor has the request and has not refused it."""
        self.has_stream_ended = False
        self.usage_report = ReportedUsage()
        self._count_output: Callable[[], int] = int
        self._stream: EventStream | None = None
        self._tail: bytearray | None = None
        self._hold: Hold | None = None
        self._has_response = self._is_closed = False

    async def send(
        self, body: bytes, estimate: CostEstimate | None, *, may_retry: bool
    ) -> UpstreamResponse:
        """Reserves `estimate` first, if given, and retries a fault that may pass."""
        request = self._request
        if estimate:
            self._hold = await request.services.reserver.reserve(
                request.caller.app, estimate, self._entry.time
            )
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
                self.may_be_billed &= error.status == 504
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

    async def _send_once(self, outgoing: UpstreamRequest) -> UpstreamResponse:
        request, entry, upstream = self._request, self._entry, self.upstream
        breakers, name = request.services.breakers, upstream.name
        entry.upstream = name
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
        self._count_output = lambda: count_output(answer)
        return answer

    async def read_events(
        self, stream: EventStream, kept: bytearray | None = None
    ) -> AsyncGenerator[bytes]:
        """Whole events as they arrive, also added to `kept`. A broken stream ends in an error."""
        response, max_bytes, self._stream = self.response, self._request.max_body_bytes, stream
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
        while chunk := await response.read():
            if self._tail is not None:
                self._tail += chunk
                del self._tail[:-_TAIL_BYTES]
            elif stream and stream.pending_bytes < max_bytes:
                stream.feed(chunk)
            yield chunk

    def close(self) -> None:
        """Charges the request's entry, and gives back what was reserved. Safe to call twice."""
        if self._is_closed:
            return
        self._is_closed, entry = True, self._entry
        if self._has_response:
            self.response.close()
        usage, cost = Usage(), None
        try:
            if self.may_be_billed and self._guess:
                self._charge(self._guess)
                usage, cost = entry.usage, entry.cost
        finally:
            if self._hold:
                self._request.services.reserver.settle(self._hold, usage, cost or 0)

    def _charge(self, guess: GuessUsage) -> None:
        entry, upstream = self._entry, self.upstream
        report = self.usage_report = self._final_report()
        # Without usage, an event is taken for a token, which is how most vendors stream.
        charge = price_call(
            upstream,
            self.model,
            report,
            entry.time,
            lambda: guess(self._stream.events if self._stream else self._count_output()),
        )
        charge.book_on(entry)
        if report.tools:
            entry.tools = tuple(filter(None, map(label, report.tools)))
        if report.is_cut:
            entry.flags += ("cut_off",)
        if charge.usage.reasoning and not upstream.profile(self.model).reasons:
            upstream.learn(self.model, reasons=True)

    def _final_report(self) -> ReportedUsage:
        if self._tail is not None:
            return read_usage_tail(bytes(self._tail))
        if self._stream is None:
            return self.usage_report
        report, translator = self._stream.usage_report, self.response.translator
        if not report.reported and isinstance(translator, EventStream):
            return translator.usage_report
        return report
