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
_COPIED_ENTRY_FIELDS = (
    "request_id endpoint app team scene end_user session tags trace_id cohort".split()
)
_TIMEOUT_SECONDS = 240


class UpstreamModelClient(PriceOnlyClient):
    makes_calls = True

    def __init__(
        self, request: RequestContext, upstream: Upstream, model: str, fields: Mapping[str, Raw]
    ) -> None:
        super().__init__(upstream, model, request.entry.time)
        self._request, self._fields = request, fields

    async def ask(self, policy: str, instructions: str, text: str, max_tokens: int) -> str | None:
        if not has_spare_room(self._request, self.upstream):
            return None
        request = own_request(self._request, policy, self.model)
        answer = await ask_model(
            request, self.upstream, self._fields, instructions, text, max_tokens
        )
        dialect = request.services.dialects[request.entry.endpoint]
        entry = request.entry
        self.spent += self.model_info.bill(entry.usage) if entry.cost is None else entry.cost
        with suppress(*UNREADABLE):
            if answer and (choice := dialect.replies.choices(answer)[0]).end == "finished":
                return choice.text
        return None


def has_spare_room(request: RequestContext, upstream: Upstream) -> bool:
    services, limit = request.services, upstream.settings.max_concurrent
    is_busy = limit is not None and len(upstream.state.calls) >= SPARE_SHARE * limit
    if is_busy or not services.in_flight.has_spare_room(services.config):
        services.metrics.event("background", "shed")
        return False
    return True


async def ask_model(
    request: RequestContext,
    upstream: Upstream,
    served_fields: Mapping[str, Raw],
    instructions: str,
    text: str,
    cap: int,
) -> bytes | None:
    """Puts a question of the proxy's own to the model that `request` names."""
    model, estimate = request.entry.model, None
    dialect = request.services.dialects[request.entry.endpoint]
    body = {
        "model": model,
        **dialect.requests.question(instructions, text, cap, upstream.profile(model)),
    }
    body |= {n: served_fields[n] for n in _RESTRICTIONS if n in served_fields and n not in body}
    if request.caller.has_spend_limits:
        tokens = await offload(len(text), lambda: count_tokens(instructions + text))
        estimate = CostEstimate(
            upstream.model_info(model, request.entry.time).if_known, tokens, cap
        )
    expected = Expected(lambda: Usage(count_tokens(instructions + text)), cap)
    return await make_own_call(request, upstream, encode(body), estimate, expected)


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
