"""`GET /v1/models`, over all upstreams."""

import asyncio
from contextlib import suppress
from typing import Any

from multidict import CIMultiDict

from tokenweir.apis.raw_json import encode
from tokenweir.apis.replies import UNREADABLE
from tokenweir.apis.values import parse
from tokenweir.http.errors import ApiError
from tokenweir.pipeline.context import RequestContext
from tokenweir.pipeline.passthrough import pass_through
from tokenweir.upstreams.upstream import Upstream

_TIMEOUT_SECONDS = 10


async def list_models(request: RequestContext) -> None:
    upstreams, app = request.upstreams, request.caller.app
    is_plain = upstreams.default.vendor != "anthropic" and upstreams.default.settings.models == [
        "*"
    ]
    if len(upstreams.all) == 1 and app.settings.models is None and is_plain:
        await pass_through(request)
        return
    listed = {}
    reachable = [each for each in upstreams.all if request.caller.may_reach(each.settings)]
    lists = await asyncio.gather(*(_models_of(request, upstream) for upstream in reachable))
    for upstream, models in zip(reachable, lists, strict=True):
        for name, model in models.items():
            with suppress(ApiError):
                app.check_model(name)
                if upstreams.serving(name) is upstream:
                    defaults = {
                        "id": name,
                        "object": "model",
                        "created": 0,
                        "owned_by": upstream.name,
                    }
                    listed[name] = defaults | model
    request.entry.status = 200
    body = encode({"object": "list", "data": list(listed.values())})
    request.writer.send(200, CIMultiDict({"Content-Type": "application/json"}), body)


async def _models_of(request: RequestContext, upstream: Upstream) -> dict[str, dict[str, Any]]:
    """The models that the config names, and those that the vendor lists if it answers."""
    models: dict[str, dict[str, Any]] = {name: {} for name in upstream.named_models}
    caller, route = request.caller, request.route
    if not (has_key := upstream is request.default_upstream()):
        caller, route = caller.for_another_vendor(), route._replace(query="")
    if upstream.vendor == "anthropic":
        route = route._replace(query="limit=1000")
    status = 0
    with suppress(ApiError, TimeoutError, *UNREADABLE):
        async with asyncio.timeout(_TIMEOUT_SECONDS):
            outgoing = await upstream.prepare(route, "", caller.headers, b"")
            reply = await upstream.send(request.services.http, "GET", outgoing)
            status = reply.status
            listed = parse(await reply.whole(request.max_body_bytes))["data"]
        models |= {str(model["id"]): model for model in listed}
    if has_key and status == 401 and len(request.upstreams.all) == 1:
        raise ApiError(401, "invalid_api_key", f"The upstream `{upstream.name}` refused the key.")
    return models
