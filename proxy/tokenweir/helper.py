"""Makes the proxy's own model calls, on the upstream and credential of the request they serve."""

import asyncio
import dataclasses
import functools
from collections.abc import Mapping

from msgspec import Raw

from tokenweir.accounting import Entry
from tokenweir.call import Call
from tokenweir.dialects.metering import read_metering
from tokenweir.dialects.replies import UNREADABLE
from tokenweir.dialects.wire import encode
from tokenweir.errors import ApiError
from tokenweir.limits.allowance import Demand, allowance_for
from tokenweir.limits.load import SPARE_SHARE
from tokenweir.settlement import charge
from tokenweir.upstreams import Upstream
from tokenweir_policies.costs import Tariff, Usage
from tokenweir_policies.memo import compute
from tokenweir_policies.tokens import count_tokens

# What a request says about where its text may go and stay holds for that text's summary too.
_RESTRICTIONS = ("store", "provider", "inference_geo")
_OF_ONE_REQUEST = (
    "idempotency-key",
    "x-client-request-id",
    "x-request-id",
    "x-stainless-retry-count",
)
_OF_THE_SERVED_REQUEST = (
    "request_id endpoint app team scene end_user session trace_id cohort".split()
)
_TIMEOUT_SECONDS = 240


class Models:
    """An upstream's models and prices, and the one that works for the proxy. It makes no call."""

    calls = False

    def __init__(self, upstream: Upstream, model: str, now: float) -> None:
        self.upstream, self._now = upstream, now
        self.cheap_model = upstream.settings.cheap_model
        self.model = self.cheap_model or model

    @property
    def tariff(self) -> Tariff:
        return self.tariff_of(self.model)

    def tariff_of(self, model: str) -> Tariff:
        return self.upstream.tariff(model, self._now)

    async def ask(self, policy: str, instructions: str, text: str, max_tokens: int) -> str | None:
        return None


class UpstreamHelper(Models):
    calls = True

    def __init__(
        self, call: Call, upstream: Upstream, model: str, fields: Mapping[str, Raw]
    ) -> None:
        super().__init__(upstream, model, call.entry.time)
        self._call, self._fields = call, fields

    async def ask(self, policy: str, instructions: str, text: str, max_tokens: int) -> str | None:
        if not self._has_spare_room():
            self._call.services.metrics.event("background", "shed")
            return None
        call, upstream = self._own_call(policy), self.upstream
        entry, api = call.entry, call.services.apis[call.entry.endpoint]
        body = {
            "model": self.model,
            **api.requests.question(instructions, text, max_tokens, upstream.profile(self.model)),
        }
        body |= {n: self._fields[n] for n in _RESTRICTIONS if n in self._fields and n not in body}
        answer, written = b"", ""
        try:
            if call.allowance:
                tokens = await compute(len(text), lambda: count_tokens(instructions + text))
                await call.allowance.take(Demand(self.tariff.if_known, tokens, max_tokens))
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                reply = await call.send(upstream, self.model, encode(body), may_retry=False)
                answer = await reply.whole(call.max_body_bytes)
            if reply.status != 200:
                entry.outcome = "upstream_error"
                return None
            written, _, end = api.replies.choices(answer)[0]
            return written if end == "finished" else None
        except (ApiError, TimeoutError) as error:
            entry.outcome = error.code if isinstance(error, ApiError) else "upstream_timeout"
            return None
        except UNREADABLE:
            return None
        finally:
            if entry.status == 200:
                guess = functools.partial(_counted, instructions + text, written)
                charge(entry, upstream, self.model, read_metering(answer), guess)
                # Going direct would not have made this call, so it all counts against the saving.
                entry.baseline, entry.saved = 0, {policy: -entry.cost} if entry.cost else {}
            if call.allowance:
                call.allowance.settle()
            call.services.accountant.book(entry)

    def _has_spare_room(self) -> bool:
        services, most = self._call.services, self.upstream.settings.max_concurrent
        is_busy = most is not None and len(self.upstream.dealings.calls) >= SPARE_SHARE * most
        return not is_busy and services.load.has_spare_room(services.config)

    def _own_call(self, policy: str) -> Call:
        call = self._call
        headers = call.caller.headers.copy()
        for name in _OF_ONE_REQUEST:
            headers.popall(name, None)
        headers["Content-Type"] = headers["Accept"] = "application/json"
        served = {name: getattr(call.entry, name) for name in _OF_THE_SERVED_REQUEST}
        entry = Entry(time=call.services.clock(), kind=policy, model=self.model, **served)
        caller = dataclasses.replace(call.caller, headers=headers)
        allowance = allowance_for(caller.app, entry, call.services)
        return dataclasses.replace(call, caller=caller, entry=entry, allowance=allowance)


def _counted(asked: str, written: str) -> Usage:
    return Usage(count_tokens(asked), output=count_tokens(written))
