"""Relays the `/v1` paths that get no policies, as they are."""

import re
from contextlib import closing, suppress

from tokenweir.call import Call
from tokenweir.dialects.wire import read_field, split_body
from tokenweir.errors import ApiError

_FORM_MODEL = re.compile(
    rb'form-data; name="?model"?\r\n(?:[^\r\n]{1,200}\r\n){0,4}\r\n([ -~]+)\r\n'
)
_MODEL_PATH = re.compile(r"models/(.+)")
# With the proxy's own vendor key, anything stored at the vendor would be open to every app.
_STATELESS = re.compile(
    r"models|completions|embeddings|moderations|rerank|audio/(?:speech|transcriptions|translations)"
    r"|images/(?:generations|edits|variations)"
)


async def relay(call: Call) -> None:
    entry, request = call.entry, call.request
    call.describe(_model_of(call), {})
    upstream = call.upstreams.serving(entry.model) if entry.model else call.upstreams.default
    is_lookup = request.method == "GET" and _MODEL_PATH.fullmatch(entry.endpoint)
    if upstream.settings.api_key and not (is_lookup or _STATELESS.fullmatch(entry.endpoint)):
        message = "This path reaches what is stored at the vendor, and is closed to a shared key."
        raise ApiError(403, "path_not_allowed", message)
    if request.headers.get("upgrade", "").lower() == "websocket":
        raise ApiError(400, "websocket_unsupported", "WebSockets are not relayed; use HTTP.")

    with closing(await call.send(upstream, call.body)) as reply:
        if reply.status >= 400:
            entry.outcome = "upstream_error"
        elif request.method == "POST":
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
