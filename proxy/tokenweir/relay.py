"""Relays the `/v1` paths that get no policies as they are, and meters those that report usage."""

import asyncio
import re
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any

from msgspec import Raw

from tokenweir.call import Call
from tokenweir.dialects.chat.streams import ChatStream
from tokenweir.dialects.metering import Metering, read_metering
from tokenweir.dialects.replies import EventStream
from tokenweir.dialects.requests import MAX_MODEL_CHARS, parse_any_number
from tokenweir.dialects.responses.streams import ResponsesStream
from tokenweir.dialects.wire import JSON_ERRORS, read_field, split_body
from tokenweir.errors import ApiError
from tokenweir.limits.allowance import Demand, check_size
from tokenweir.reply import Reply
from tokenweir.settlement import charge
from tokenweir.shared_keys import STATELESS
from tokenweir.transports.anthropic.metering import MessagesStream
from tokenweir.upstreams import Upstream
from tokenweir_policies.costs import Usage
from tokenweir_policies.memo import compute, skim
from tokenweir_policies.tokens import count_tokens

_FORM_MODEL = re.compile(
    rb'form-data; name="?model"?\r\n(?:[^\r\n]{1,200}\r\n){0,4}\r\n([ -~]+)\r\n'
)
_MODEL_PATH = re.compile(r"models/(.+)")
_FREE = re.compile(r"moderations|files|uploads.*|.*/(?:cancel|count_tokens|input_tokens)")
_BASE64 = re.compile(r"(?:data:[^,]{1,99},)?[A-Za-z0-9+/]{2000}")
_WRITE_NOTHING = ("embeddings", "rerank")
_BYTES_PER_TOKEN = 4
# Vendors put `usage` after the vectors, which can run to hundreds of megabytes.
_LAST_USAGE = re.compile(rb'"usage"\s*:\s*\{(?:[^{}]|\{[^{}]*\})*\}')
_KEPT_BYTES = 2**20


_METERED: dict[str, Callable[[], EventStream]] = {
    **dict.fromkeys(("completions", *_WRITE_NOTHING), lambda: ChatStream(hide_usage=False)),
    **dict.fromkeys(("responses", "responses/compact"), ResponsesStream),
    "messages": MessagesStream,
}


async def relay(call: Call) -> None:
    entry, request, fields = call.entry, call.request, dict[str, Raw]()
    if request.headers.get("upgrade", "").lower() == "websocket":
        raise ApiError(400, "websocket_unsupported", "WebSockets are not relayed; use HTTP.")
    try:
        fields = (await skim(len(call.body), lambda: split_body(call.body))).fields
    except ApiError as error:
        if error.status == 413:
            raise
    model = _model_of(call, fields)
    upstream = call.upstream_for(model, fields)
    is_billed = request.method == "POST" and not _FREE.fullmatch(entry.endpoint)
    is_metered = (
        is_billed and entry.endpoint in _METERED and not read_field(fields, "background", bool)
    )
    if is_billed:
        await _admit(call, upstream, model if is_metered else None, fields)
    may_retry = request.method == "GET" or bool(STATELESS.fullmatch(entry.endpoint))
    try:
        reply = await call.send(
            upstream, model, call.body, may_retry=may_retry and "background" not in fields
        )
    except (asyncio.CancelledError, ApiError) as error:
        if is_billed and call.was_given_up(error):
            charge(
                entry, upstream, model, Metering(), lambda: _guess(call) if is_metered else Usage()
            )
        raise
    with closing(reply):
        if reply.status >= 400:
            entry.outcome = "upstream_error"
        elif is_metered:
            await _pass_metered(call, upstream, model, reply)
            return
        elif is_billed:
            entry.cost = entry.baseline = None
        await call.outlet.open(reply.status, reply.headers)
        while chunk := await reply.read():
            await call.outlet.write(chunk)


async def _admit(call: Call, upstream: Upstream, model: str | None, fields: dict[str, Raw]) -> None:
    app, demand = call.caller.app, Demand(None)
    if model is not None and (call.allowance or app.settings.limits.max_input_tokens):
        tokens = await compute(len(call.body), lambda: _input_tokens(fields))
        check_size(app, tokens, app.settings.limits.max_input_tokens)
        cap = read_field(fields, "max_tokens", int) or read_field(fields, "max_output_tokens", int)
        copies = max(read_field(fields, name, int) or 1 for name in ("n", "best_of"))
        copies *= len(read_field(fields, "prompt", list[str]) or [""])
        output = 0 if call.entry.endpoint in _WRITE_NOTHING else cap and max(0, cap * copies)
        demand = Demand(upstream.tariff(model, call.entry.time).if_known, tokens, output)
    if call.allowance:
        await call.allowance.take(
            demand, is_cheap=model is not None and model == upstream.settings.cheap_model
        )


async def _pass_metered(call: Call, upstream: Upstream, model: str, reply: Reply) -> None:
    stream, kept = _METERED[call.entry.endpoint](), bytearray()
    try:
        await call.outlet.open(reply.status, reply.headers)
        while chunk := await reply.read():
            if not reply.is_stream:
                kept += chunk
                del kept[:-_KEPT_BYTES]
            elif stream.pending_bytes < call.max_body_bytes:
                stream.feed(chunk)
            await call.outlet.write(chunk)
    finally:
        metering = stream.metering if reply.is_stream else read_metering(bytes(kept))
        if not metering.reported and (found := _LAST_USAGE.findall(kept)):
            metering = read_metering(b"{%b}" % found[-1])
        charge(call.entry, upstream, model, metering, lambda: _guess(call, stream.events))


def _guess(call: Call, output: int = 0) -> Usage:
    return Usage(len(call.body) // _BYTES_PER_TOKEN, output=output)


def _input_tokens(fields: dict[str, Raw]) -> int:
    """A number in a list is a token already."""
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


def _model_of(call: Call, fields: dict[str, Raw]) -> str:
    if named := _MODEL_PATH.fullmatch(call.entry.endpoint):
        return named[1]
    model = (read_field(fields, "model", str) or "")[:MAX_MODEL_CHARS]
    if call.request.content_type == "multipart/form-data" and (
        field := _FORM_MODEL.search(call.body)
    ):
        model = field[1].decode()[:MAX_MODEL_CHARS]
    if call.route.deployment and model:
        call.caller.app.check_model(model)  # any vendor but Azure goes by this one
    return call.route.deployment or model
