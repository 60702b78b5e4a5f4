"""Makes the proxy's own model calls, on the upstream and credential of the request they serve."""

import asyncio
import dataclasses
import time
from collections.abc import Mapping

from msgspec import Raw

from tokenweir.accounting import Entry
from tokenweir.call import Call
from tokenweir.dialects.chat_replies import read_finished_text, read_metering
from tokenweir.dialects.wire import encode
from tokenweir.errors import ApiError
from tokenweir.upstreams import Upstream
from tokenweir_policies.costs import Tariff, Usage
from tokenweir_policies.tokens import count_tokens

# What a request says about where its text may go and stay holds for that text's summary too.
_RESTRICTIONS = ("store", "provider", "inference_geo")
_OF_ONE_REQUEST = (
    "idempotency-key",
    "x-client-request-id",
    "x-request-id",
    "x-stainless-retry-count",
)
_TIMEOUT_SECONDS = 240


class UpstreamHelper:
    def __init__(
        self, call: Call, upstream: Upstream, model: str, fields: Mapping[str, Raw]
    ) -> None:
        self._call, self._upstream, self._fields = call, upstream, fields
        self._model = upstream.settings.cheap_model or model

    @property
    def tariff(self) -> Tariff:
        return self._upstream.tariff(self._model, time.time())

    async def ask(self, policy: str, instructions: str, text: str, max_tokens: int) -> str | None:
        call, upstream = self._own_call(policy), self._upstream
        body = {
            "model": self._model,
            "messages": [
                {"role": "system", "content": instructions},
                {"role": "user", "content": text},
            ],
            upstream.profile(self._model).cap_field: max_tokens,
            **{name: self._fields[name] for name in _RESTRICTIONS if name in self._fields},
        }
        entry, answer = call.entry, b""
        try:
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                answer = await call.read_whole(upstream, await call.send(upstream, encode(body)))
            if entry.status != 200:
                entry.outcome = "upstream_error"
                return None
            return read_finished_text(answer)
        except (ApiError, TimeoutError) as error:
            entry.outcome = error.code if isinstance(error, ApiError) else "upstream_timeout"
            return None
        finally:
            if entry.status == 200:
                self._settle(entry, answer, instructions + text)
            call.services.accountant.book(entry)

    def _own_call(self, policy: str) -> Call:
        call = self._call
        headers = call.caller.headers.copy()
        for name in _OF_ONE_REQUEST:
            headers.popall(name, None)
        headers["Content-Type"] = headers["Accept"] = "application/json"
        served = call.entry
        entry = Entry(
            request_id=served.request_id,
            kind=policy,
            endpoint=served.endpoint,
            app=served.app,
            team=served.team,
            scene=served.scene,
            session=served.session,
            model=self._model,
        )
        caller = dataclasses.replace(call.caller, headers=headers)
        return dataclasses.replace(call, caller=caller, entry=entry)

    def _settle(self, entry: Entry, answer: bytes, asked: str) -> None:
        """Going direct would not have made this call, so all of it counts against the saving."""
        metering = read_metering(answer)
        entry.is_estimated = metering is None
        entry.usage = (
            metering.usage
            if metering
            else Usage(count_tokens(asked), output=count_tokens(read_finished_text(answer) or ""))
        )
        tariff = self._upstream.tariff(self._model, entry.time, metering and metering.service_tier)
        if tariff.is_known:
            entry.cost = tariff.bill(entry.usage)
            entry.saved = {entry.kind: -entry.cost}
        else:
            entry.cost = None
