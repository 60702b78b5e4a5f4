"""Relays the `/v1` paths that get no policies as they are, and meters those that report usage."""

import re
from collections.abc import Callable
from contextlib import closing, suppress

from msgspec import Raw

from tokenweir.call import Call
from tokenweir.dialects.chat.streams import ChatStream
from tokenweir.dialects.metering import Metering, read_metering
from tokenweir.dialects.replies import UNREADABLE, EventStream, parsed_events, split_events
from tokenweir.dialects.requests import MAX_MODEL_CHARS
from tokenweir.dialects.responses.streams import ResponsesStream
from tokenweir.dialects.wire import read_field, split_body
from tokenweir.errors import ApiError
from tokenweir.limits.allowance import Demand, check_size
from tokenweir.reply import Reply
from tokenweir.settlement import charge
from tokenweir.shared_keys import STATELESS
from tokenweir.upstreams import Upstream
from tokenweir_policies.costs import Usage
from tokenweir_policies.memo import compute, skim
from tokenweir_policies.tokens import count_tokens

_FORM_MODEL = re.compile(
    rb'form-data; name="?model"?\r\n(?:[^\r\n]{1,200}\r\n){0,4}\r\n([ -~]+)\r\n'
)
_MODEL_PATH = re.compile(r"models/(.+)")
_FREE = re.compile(r"moderations|files|uploads.*|.*/(?:cancel|count_tokens|input_tokens)")
_BASE64 = re.compile(rb"[A-Za-z0-9+/]{2000,}")
_WRITE_NOTHING = ("embeddings", "rerank")
_BYTES_PER_TOKEN = 4
# Vendors put `usage` after the vectors, which can run to hundreds of megabytes.
_LAST_USAGE = re.compile(rb'"usage"\s*:\s*\{(?:[^{}]|\{[^{}]*\})*\}')
_KEPT_BYTES = 2**20


class MessagesStream(EventStream):
    """Anthropic's. Each count that it reports is the total so far."""

    def _read(self, events: bytes) -> bytes:
        self.events += events.count(b"data:")
        for event in split_events(events) if b'"usage"' in events else ():
            with suppress(*UNREADABLE):
                for data in parsed_events(event):
                    counts = data.get("message", data)["usage"]
                    known = {name: count for name, count in counts.items() if count is not None}
                    self.metering = Metering((self.metering.reported or {}) | known)
        return events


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
    is_metered = is_billed and entry.endpoint in _METERED and "background" not in fields
    if is_billed:
        await _admit(call, upstream, model if is_metered else None, fields)
    may_retry = request.method == "GET" or bool(STATELESS.fullmatch(entry.endpoint))
    with closing(await call.send(upstream, model, call.body, may_retry=may_retry)) as reply:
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
        text = call.body
        tokens = await compute(
            len(text), lambda: count_tokens(_BASE64.sub(b"", text).decode(errors="replace"))
        )
        check_size(app, tokens, app.settings.limits.max_input_tokens)
        cap = read_field(fields, "max_tokens", int) or read_field(fields, "max_output_tokens", int)
        copies = max(read_field(fields, name, int) or 1 for name in ("n", "best_of"))
        copies *= len(read_field(fields, "prompt", list[str]) or [""])
        output = 0 if call.entry.endpoint in _WRITE_NOTHING else cap and max(0, cap * copies)
        demand = Demand(upstream.tariff(model, call.entry.time).if_known, tokens, output)
    if call.allowance:
        await call.allowance.take(demand)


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
        guess = Usage(len(call.body) // _BYTES_PER_TOKEN, output=stream.events)
        charge(call.entry, upstream, model, metering, lambda: guess)


def _model_of(call: Call, fields: dict[str, Raw]) -> str:
    if call.route.deployment:
        return call.route.deployment
    if named := _MODEL_PATH.fullmatch(call.entry.endpoint):
        return named[1]
    if call.request.content_type == "multipart/form-data":
        field = _FORM_MODEL.search(call.body)
        return field[1].decode() if field else ""
    return (read_field(fields, "model", str) or "")[:MAX_MODEL_CHARS]
