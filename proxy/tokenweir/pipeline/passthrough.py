"""Relays the `/v1` paths that get no policies as they are, and charges those that cost money."""

import functools
import re
from contextlib import aclosing, closing

from msgspec import Raw

from tokenweir.access.shared_keys import STATELESS
from tokenweir.apis import sizing
from tokenweir.apis.raw_json import Body, join_body, read_field, split_body
from tokenweir.apis.registry import APIS
from tokenweir.apis.requests import MAX_MODEL_CHARS
from tokenweir.http.errors import ApiError
from tokenweir.limits.reservation import BudgetSpent, CostEstimate, check_size
from tokenweir.pipeline.attempt import Attempt
from tokenweir.pipeline.batches import batch_step
from tokenweir.pipeline.context import RequestContext
from tokenweir.pipeline.estimates import Expected, estimate_cost
from tokenweir.upstreams.upstream import Upstream
from tokenweir_policies.core.costs import Usage
from tokenweir_policies.core.memo import offload, offload_scan

_FORM_MODEL = re.compile(
    rb'form-data; name="?model"?\r\n(?:[^\r\n]{1,200}\r\n){0,4}\r\n([ -~]+)\r\n'
)
_MODEL_PATH = re.compile(r"models/(.+)")
_FREE = re.compile(
    r"moderations|files|uploads(?:/[\w-]+/\w+)?|messages/count_tokens|responses/input_tokens"
    r"|(?!chat/|completions|embeddings)(?:[a-z_]+/){1,3}[\w.:-]+/(?:runs/[\w-]+/)?cancel"
)


async def pass_through(request: RequestContext) -> None:
    if request.http.headers.get("upgrade", "").lower() == "websocket":
        # Clients fall back to HTTP on this status, and on no other.
        raise ApiError(426, "websocket_unsupported", "WebSockets are not relayed; use HTTP.")
    body = Body({}, has_stand_ins=False)
    try:
        body = await offload_scan(len(request.body), lambda: split_body(request.body))
    except ApiError as error:
        if error.status == 413:
            raise
    model = _model_of(request, body.fields)
    relay = Relay(request, request.upstream_for(model, body.fields), body.fields)
    try:
        await relay.send(model, request.body)
    except BudgetSpent as refusal:
        cheap = relay.upstream.settings.cheap_model
        # Another model's vectors would not be comparable, so only a call that writes can move.
        can_move = cheap and relay.api and relay.api.has_output
        if not (cheap and can_move) or refusal.budget.settings.when_spent != "cheap_model":
            raise
        request.entry.policies = {"budget": f"{refusal.budget} is spent; sent to {cheap}"}
        await relay.send(cheap, join_body({**body.fields, "model": cheap}, body.has_stand_ins))


class Relay:
    def __init__(self, request: RequestContext, upstream: Upstream, fields: dict[str, Raw]) -> None:
        self._request, self.upstream, self._fields = request, upstream, fields
        endpoint = request.entry.endpoint
        self._is_billed = request.http.method == "POST" and not _FREE.fullmatch(endpoint)
        is_metered = self._is_billed and not read_field(fields, "background", bool)
        self.api = APIS.get(endpoint) if is_metered else None
        self._cap = sizing.output_cap(fields) if self.api and self.api.has_output else 0
        self._input_tokens = functools.cache(lambda: sizing.input_tokens(fields))
        self._batch = batch_step(request, upstream, fields)

    async def send(self, model: str, body: bytes) -> None:
        request, api, batch = self._request, self.api, self._batch
        expected = Expected(Usage, reports_usage=False) if self._is_billed else None
        if api:
            expected = Expected(lambda: Usage(self._input_tokens()[0]), self._cap)
        is_stateless = request.http.method == "GET" or STATELESS.fullmatch(request.entry.endpoint)
        may_retry = bool(is_stateless) and not read_field(self._fields, "background", bool)
        estimate = await self._estimate(model) if self._is_billed else None
        with closing(Attempt(request, self.upstream, model, expected)) as attempt:
            response = await attempt.send(body, estimate, may_retry=may_retry)
            await request.writer.open(response.status, response.headers)
            chunks = attempt.read_raw(api and api.stream_reader())
            if batch and response.status == 200:
                chunks = batch.watch(chunks, attempt)
            async with aclosing(chunks):
                async for chunk in chunks:
                    await request.writer.write(chunk)

    async def _estimate(self, model: str) -> CostEstimate | None:
        """What to reserve, if the caller has limits. Refuses an input that is too large."""
        request, app, estimate = self._request, self._request.caller.app, CostEstimate(None)
        caller = request.caller
        if self._batch and caller.budgets:
            estimate = CostEstimate(None, fixed=await self._batch.estimate())
        elif self.api and (caller.has_spend_limits or app.settings.limits.max_input_tokens):
            tokens, attached = await offload(len(request.body), self._input_tokens)
            check_size(app, tokens, app.settings.limits.max_input_tokens)
            estimate = estimate_cost(
                self.upstream,
                model,
                self._fields,
                request.entry.time,
                tokens=tokens,
                attached_tokens=attached,
                cap=self._cap,
            )
        return estimate if caller.has_spend_limits else None


def _model_of(request: RequestContext, fields: dict[str, Raw]) -> str:
    if named := _MODEL_PATH.fullmatch(request.entry.endpoint):
        return named[1]
    model = (read_field(fields, "model", str) or "")[:MAX_MODEL_CHARS]
    if request.http.content_type == "multipart/form-data" and (
        field := _FORM_MODEL.search(request.body)
    ):
        model = field[1].decode()[:MAX_MODEL_CHARS]
    if request.route.deployment and model:
        request.caller.app.check_model(model)  # every vendor except Azure uses the body's model
    return request.route.deployment or model
