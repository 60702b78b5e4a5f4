"""Relays the `/v1` paths that get no policies, as they are."""

import re
from contextlib import closing, suppress

from tokenweir.call import Call
from tokenweir.dialects.wire import read_field, split_body
from tokenweir.errors import ApiError
from tokenweir.limits.allowance import Demand
from tokenweir.shared_keys import STATELESS

_FORM_MODEL = re.compile(
    rb'form-data; name="?model"?\r\n(?:[^\r\n]{1,200}\r\n){0,4}\r\n([ -~]+)\r\n'
)
_MODEL_PATH = re.compile(r"models/(.+)")
_FREE = re.compile(r"moderations|files|uploads.*|.*/(?:cancel|count_tokens|input_tokens)")


async def relay(call: Call) -> None:
    entry, request = call.entry, call.request
    model = _model_of(call)
    upstream = call.upstream_for(model, {})
    is_billed = request.method == "POST" and not _FREE.fullmatch(entry.endpoint)
    if request.headers.get("upgrade", "").lower() == "websocket":
        raise ApiError(400, "websocket_unsupported", "WebSockets are not relayed; use HTTP.")

    if is_billed and call.allowance:
        await call.allowance.take(Demand(None))
    may_retry = request.method == "GET" or bool(STATELESS.fullmatch(entry.endpoint))
    with closing(await call.send(upstream, model, call.body, may_retry=may_retry)) as reply:
        if reply.status >= 400:
            entry.outcome = "upstream_error"
        elif is_billed:
            entry.cost = entry.baseline = None
        await call.outlet.open(reply.status, reply.headers)
        while chunk := await reply.read():
            await call.outlet.write(chunk)


def _model_of(call: Call) -> str:
    if named := _MODEL_PATH.fullmatch(call.entry.endpoint):
        return named[1]
    if call.request.content_type == "multipart/form-data":
        field = _FORM_MODEL.search(call.body)
        return field[1].decode() if field else ""
    with suppress(ApiError):
        return read_field(split_body(call.body).fields, "model", str) or ""
    return ""
