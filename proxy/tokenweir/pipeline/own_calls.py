"""Makes the proxy's own model calls, on the upstream and credential of the request they serve."""

import asyncio
import dataclasses
from collections.abc import Mapping
from contextlib import closing, suppress

from msgspec import Raw

from tokenweir.apis.raw_json import encode
from tokenweir.apis.replies import UNREADABLE
from tokenweir.http.errors import ApiError
from tokenweir.limits.memory import SPARE_SHARE
from tokenweir.limits.reservation import CostEstimate
from tokenweir.pipeline.attempt import Attempt
from tokenweir.pipeline.billing import book_as_loss
from tokenweir.pipeline.context import RequestContext
from tokenweir.pipeline.estimates import Expected
from tokenweir.telemetry.entry import Entry
from tokenweir.upstreams.model_client import PriceOnlyClient
from tokenweir.upstreams.upstream import Upstream
from tokenweir_policies.core.costs import Usage
from tokenweir_policies.core.memo import offload
from tokenweir_policies.core.tokens import count_tokens

# A request's restrictions on where its text is sent and stored apply to its summary too.
_RESTRICTIONS = ("store", "provider", "inference_geo")
_PER_REQUEST_HEADERS = (
    "idempotency-key",
    "x-client-request-id",
    "x-request-id",
    "x-stainless-retry-count",
)
_COPIED_ENTRY_FIELDS = "request_id endpoint app team scene end_user session trace_id cohort".split()
_TIMEOUT_SECONDS = 240


class UpstreamModelClient(PriceOnlyClient):
    makes_calls = True

    def __init__(
        self, request: RequestContext, upstream: Upstream, model: str, fields: Mapping[str, Raw]
    ) -> None:
        super().__init__(upstream, model, request.entry.time)
        self._request, self._fields = request, fields

    async def ask(self, policy: str, instructions: str, text: str, max_tokens: int) -> str | None:
        if not self._has_spare_room():
            self._request.services.metrics.event("background", "shed")
            return None
        request, upstream, model = (
            own_request(self._request, policy, self.model),
            self.upstream,
            self.model,
        )
        dialect, estimate = request.services.dialects[request.entry.endpoint], None
        question = dialect.requests.question(
            instructions, text, max_tokens, upstream.profile(model)
        )
        body = {"model": model, **question}
        body |= {n: self._fields[n] for n in _RESTRICTIONS if n in self._fields and n not in body}
        if request.caller.has_spend_limits:
            tokens = await offload(len(text), lambda: count_tokens(instructions + text))
            estimate = CostEstimate(self.model_info.if_known, tokens, max_tokens)
        expected = Expected(lambda: Usage(count_tokens(instructions + text)), max_tokens)
        answer = await make_own_call(request, upstream, encode(body), estimate, expected)
        entry = request.entry
        self.spent += self.model_info.bill(entry.usage) if entry.cost is None else entry.cost
        with suppress(*UNREADABLE):
            if answer and (choice := dialect.replies.choices(answer)[0]).end == "finished":
                return choice.text
        return None

    def _has_spare_room(self) -> bool:
        services, limit = self._request.services, self.upstream.settings.max_concurrent
        is_busy = limit is not None and len(self.upstream.state.calls) >= SPARE_SHARE * limit
        return not is_busy and services.in_flight.has_spare_room(services.config)


def own_request(served: RequestContext, policy: str, model: str) -> RequestContext:
    """A request of the proxy's own, on behalf of the one that it has served."""
    headers = served.caller.headers.copy()
    for name in _PER_REQUEST_HEADERS:
        headers.popall(name, None)
    headers["Content-Type"] = headers["Accept"] = "application/json"
    copied = {name: getattr(served.entry, name) for name in _COPIED_ENTRY_FIELDS}
    entry = Entry(time=served.services.clock(), kind=policy, model=model, **copied)
    caller = dataclasses.replace(served.caller, headers=headers)
    return dataclasses.replace(served, caller=caller, entry=entry)


async def make_own_call(
    request: RequestContext,
    upstream: Upstream,
    body: bytes,
    estimate: CostEstimate | None,
    expected: Expected,
) -> bytes | None:
    """Books the call against its policy. Returns the reply, or None if there was no answer."""
    entry = request.entry
    count_output = request.services.dialects[entry.endpoint].replies.count_output
    try:
        with closing(Attempt(request, upstream, entry.model, expected)) as attempt:
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                response = await attempt.send(body, estimate, may_retry=False)
                if response.status != 200:
                    await attempt.read_error()
                    return None
                answer = await attempt.read_whole(count_output)
        return answer if entry.outcome == "ok" else None
    except (ApiError, TimeoutError) as error:
        entry.outcome = error.code if isinstance(error, ApiError) else "upstream_timeout"
        return None
    finally:
        book_as_loss(entry, entry.kind)
        request.services.recorder.book(entry)
