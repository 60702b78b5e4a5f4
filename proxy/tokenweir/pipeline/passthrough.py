"""Relays the `/v1` paths that get no policies as they are, and charges those that cost money."""

import re
from contextlib import aclosing, closing, suppress
from typing import Any

from msgspec import Raw

from tokenweir.access.shared_keys import STATELESS
from tokenweir.apis.raw_json import JSON_ERRORS, read_field, split_body
from tokenweir.apis.registry import APIS, Api
from tokenweir.apis.requests import MAX_MODEL_CHARS, parse_any_number
from tokenweir.http.errors import ApiError
from tokenweir.limits.reservation import CostEstimate, check_size
from tokenweir.pipeline.attempt import Attempt
from tokenweir.pipeline.context import RequestContext
from tokenweir.upstreams.upstream import Upstream
from tokenweir_policies.core.costs import Usage
from tokenweir_policies.core.memo import offload, offload_scan
from tokenweir_policies.core.tokens import count_tokens

_FORM_MODEL = re.compile(
    rb'form-data; name="?model"?\r\n(?:[^\r\n]{1,200}\r\n){0,4}\r\n([ -~]+)\r\n'
)
_MODEL_PATH = re.compile(r"models/(.+)")
_FREE = re.compile(r"moderations|files|uploads.*|.*/(?:cancel|count_tokens|input_tokens)")
_BASE64 = re.compile(r"(?:data:[^,]{1,99},)?[A-Za-z0-9+/]{2000}")
_BYTES_PER_TOKEN = 4


async def pass_through(request: RequestContext) -> None:
    endpoint, method, fields = request.entry.endpoint, request.http.method, dict[str, Raw]()
    if request.http.headers.get("upgrade", "").lower() == "websocket":
        raise ApiError(400, "websocket_unsupported", "WebSockets are not relayed; use HTTP.")
    try:
        fields = (await offload_scan(len(request.body), lambda: split_body(request.body))).fields
    except ApiError as error:
        if error.status == 413:
            raise
    model = _model_of(request, fields)
    upstream = request.upstream_for(model, fields)
    is_billed = method == "POST" and not _FREE.fullmatch(endpoint)
    api = APIS.get(endpoint) if is_billed and not read_field(fields, "background", bool) else None

    def guess_usage(output: int) -> Usage:
        return Usage(len(request.body) // _BYTES_PER_TOKEN, output=output) if api else Usage()

    estimate = await _estimate(request, api, upstream, model, fields) if is_billed else None
    may_retry = method == "GET" or bool(STATELESS.fullmatch(endpoint))
    with closing(Attempt(request, upstream, model, guess_usage if is_billed else None)) as attempt:
        response = await attempt.send(
            request.body, estimate, may_retry=may_retry and "background" not in fields
        )
        await request.writer.open(response.status, response.headers)
        async with aclosing(attempt.read_raw(api and api.stream_reader())) as chunks:
            async for chunk in chunks:
                await request.writer.write(chunk)


async def _estimate(
    request: RequestContext, api: Api | None, upstream: Upstream, model: str, fields: dict[str, Raw]
) -> CostEstimate | None:
    """What to reserve, if the app has limits. Refuses an input that is too large."""
    app, estimate = request.caller.app, CostEstimate(None)
    if api and (app.has_spend_limits or app.settings.limits.max_input_tokens):
        tokens = await offload(len(request.body), lambda: _input_tokens(fields))
        check_size(app, tokens, app.settings.limits.max_input_tokens)
        cap = read_field(fields, "max_tokens", int) or read_field(fields, "max_output_tokens", int)
        copies = max(read_field(fields, name, int) or 1 for name in ("n", "best_of"))
        copies *= len(read_field(fields, "prompt", list[str]) or [""])
        estimate = CostEstimate(
            upstream.model_info(model, request.entry.time).if_known,
            tokens,
            cap and max(0, cap * copies) if api.has_output else 0,
            is_cheap=model == upstream.settings.cheap_model,
        )
    return estimate if app.has_spend_limits else None


def _input_tokens(fields: dict[str, Raw]) -> int:
    """An integer in a list is a token id, and counts as one token."""
    texts, numbers, waiting = [], 0, list[Any]()
    with suppress(*JSON_ERRORS):
        waiting += map(parse_any_number, fields.values())
    while waiting:
        if isinstance(value := waiting.pop(), dict):
            waiting += value.values()
        elif isinstance(value, list):
            numbers += sum(isinstance(item, int) for item in value)
            waiting += value
        elif isinstance(value, str) and not _BASE64.match(value):
            texts.append(value)
    return numbers + count_tokens(" ".join(texts))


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
