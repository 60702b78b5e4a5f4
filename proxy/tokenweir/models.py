"""`GET /v1/models`, over all upstreams."""

import asyncio
from contextlib import suppress
from typing import Any

from multidict import CIMultiDict

from tokenweir.call import Call
from tokenweir.dialects.replies import UNREADABLE
from tokenweir.dialects.requests import parse
from tokenweir.dialects.wire import encode
from tokenweir.errors import ApiError
from tokenweir.relay import relay
from tokenweir.upstreams import Upstream

_PATIENCE_SECONDS = 10


async def list_models(call: Call) -> None:
    upstreams, app = call.upstreams, call.caller.app
    is_plain = upstreams.default.vendor != "anthropic" and upstreams.default.settings.models == [
        "*"
    ]
    if len(upstreams.all) == 1 and app.settings.models is None and is_plain:
        await relay(call)
        return
    listed = {}
    lists = await asyncio.gather(*(_models_of(call, upstream) for upstream in upstreams.all))
    for upstream, models in zip(upstreams.all, lists, strict=True):
        for name, model in models.items():
            with suppress(ApiError):
                app.check_model(name)
                if upstreams.serving(name) is upstream:
                    usual = {"id": name, "object": "model", "created": 0, "owned_by": upstream.name}
                    listed[name] = usual | model
    call.entry.status = 200
    body = encode({"object": "list", "data": list(listed.values())})
    call.outlet.send(200, CIMultiDict({"Content-Type": "application/json"}), body)


async def _models_of(call: Call, upstream: Upstream) -> dict[str, dict[str, Any]]:
    """Those that the config names, and those that the vendor lists if it will."""
    models: dict[str, dict[str, Any]] = {name: {} for name in upstream.named_models}
    caller, route = call.caller, call.route
    if not (has_key := upstream is call.default_upstream()):
        caller, route = caller.for_another_vendor(), route._replace(query="")
    if upstream.vendor == "anthropic":
        route = route._replace(query="limit=1000")
    status = 0
    with suppress(ApiError, TimeoutError, *UNREADABLE):
        async with asyncio.timeout(_PATIENCE_SECONDS):
            outgoing = await upstream.transport.prepare(route, "", caller.headers, b"")
            reply = await upstream.send(call.services.http, "GET", outgoing)
            status = reply.status
            listed = parse(await reply.whole(call.max_body_bytes))["data"]
        models |= {str(model["id"]): model for model in listed}
    if has_key and status == 401 and len(call.upstreams.all) == 1:
        raise ApiError(401, "invalid_api_key", f"The upstream `{upstream.name}` refused the key.")
    return models
