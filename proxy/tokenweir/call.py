"""An admitted request, and how it reaches a vendor."""

import asyncio
import random
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from aiohttp import web
from msgspec import Raw

from tokenweir import headers
from tokenweir.access import Caller
from tokenweir.accounting import Entry
from tokenweir.dialects.wire import join_body, read_field, split_body
from tokenweir.errors import ApiError
from tokenweir.labels import label
from tokenweir.limits.allowance import Allowance
from tokenweir.limits.load import overloaded
from tokenweir.outlet import ClientOutlet
from tokenweir.reply import Reply
from tokenweir.route import Route
from tokenweir.services import Services
from tokenweir.shared_keys import check_shared_use
from tokenweir.transports.openai import Outgoing
from tokenweir.upstreams import Upstream, Upstreams
from tokenweir_policies.records import store_key

VENDOR_FAULTS = frozenset((408, 500, 502, 503, 504, 529))
BACKOFF_SECONDS = 0.25
_RETRIED_SECONDS = 60


@dataclass(slots=True)
class Call:
    request: web.BaseRequest
    route: Route
    body: bytes
    caller: Caller
    entry: Entry
    outlet: ClientOutlet
    allowance: Allowance | None
    upstreams: Upstreams
    services: Services
    max_body_bytes: int

    def drop_azure_style(self) -> None:
        """From here on the key is a bearer token, and the deployment is the model."""
        given, deployment = self.caller.headers, self.route.deployment
        if key := given.popall("api-key", None):
            given.setdefault("Authorization", f"Bearer {key[0]}")
        if not deployment:
            return
        with suppress(ApiError):  # an upload
            fields, has_stand_ins = split_body(self.body)
            if read_field(fields, "model", str) != deployment:
                self.body = join_body({**fields, "model": deployment}, has_stand_ins)

    def default_upstream(self) -> Upstream:
        """For a request that names no model. One from Anthropic's SDK holds Anthropic's key."""
        if "anthropic-version" in self.request.headers:
            for upstream in self.upstreams.all:
                if upstream.vendor == "anthropic":
                    return upstream
        return self.upstreams.default

    def capture(self, answer: bytes) -> None:
        if self.caller.app.settings.capture:
            self.services.capture.add(self.entry, self.caller.scope, self.body, answer)

    def was_given_up(self, error: BaseException) -> bool:
        """The vendor has read the request, and will bill for that."""
        return bool(self.entry.attempts) and (
            not isinstance(error, ApiError) or error.status == 504
        )

    def upstream_for(self, model: str, fields: Mapping[str, Raw]) -> Upstream:
        """Notes what the request asks for, and refuses what its app may not."""
        app, entry, method = self.caller.app, self.entry, self.request.method
        entry.model = label(model) or ""
        named = read_field(fields, "safety_identifier", str) or read_field(fields, "user", str)
        entry.end_user = label(named)
        if app.settings.models is not None:
            if model or (method == "POST" and not app.may_use(entry.endpoint)):
                app.check_model(model)
            for fallback in read_field(fields, "models", list[str]) or ():  # OpenRouter's
                app.check_model(fallback)
        upstream = self.upstreams.serving(model) if model else self.default_upstream()
        if upstream.settings.api_key:
            check_shared_use(app, method, entry.endpoint, self.body, fields)
        return upstream

    async def send(self, upstream: Upstream, model: str, body: bytes, *, may_retry: bool) -> Reply:
        """Tries again after a fault that may pass, unless the client would do so as well."""
        retries, tried = upstream.settings.retries if may_retry else 0, 0
        outgoing = await upstream.transport.prepare(self.route, model, self.caller.headers, body)
        while True:
            outcome: Reply | ApiError
            try:
                outcome = await self._attempt(upstream, model, outgoing)
                if outcome.status not in VENDOR_FAULTS:
                    return outcome
                await outcome.whole(self.max_body_bytes)
            except ApiError as error:
                outcome = error
            is_ours = tried < retries and _may_pass(outcome) and (tried or await self._is_first())
            if not is_ours:
                if tried:
                    outcome.headers[headers.SHOULD_RETRY] = "false"
                if isinstance(outcome, ApiError):
                    raise outcome
                return outcome
            await asyncio.sleep(BACKOFF_SECONDS * 3**tried * random.uniform(0.5, 1))
            tried += 1

    async def _attempt(self, upstream: Upstream, model: str, outgoing: Outgoing) -> Reply:
        entry, breakers, name = self.entry, self.services.breakers, upstream.name
        entry.upstream = name
        if (most := upstream.settings.max_concurrent) and len(upstream.dealings.calls) >= most:
            raise overloaded(f"The upstream `{name}` has as many calls as it may.")
        breakers.admit(name, model)
        entry.attempts += 1
        try:
            reply = await upstream.send(self.services.http, self.request.method, outgoing)
        except ApiError:
            breakers.failed(name, model)
            raise
        (breakers.failed if reply.status in VENDOR_FAULTS else breakers.succeeded)(name, model)
        entry.status = reply.status
        return reply

    async def _is_first(self) -> bool:
        """Any other client that retries gets our retries only on its first try."""
        given = self.request.headers
        if headers.RETRY_COUNT in given or "ai-sdk/" in given.get("user-agent", ""):
            return False
        key = store_key(self.caller.scope, b"retried", self.entry.upstream.encode(), self.body)
        return await self.services.store.claim(key, _RETRIED_SECONDS)


def _may_pass(outcome: Reply | ApiError) -> bool:
    """A call that timed out may have been billed, and is not made again."""
    if isinstance(outcome, ApiError):
        return outcome.code == "upstream_failed"
    given = outcome.headers
    return given.get(headers.SHOULD_RETRY) != "false" and given.get("retry-after", "0") == "0"
