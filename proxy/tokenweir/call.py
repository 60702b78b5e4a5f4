"""An admitted request, and what both kinds of handler do with one."""

from contextlib import closing
from dataclasses import dataclass

import aiohttp
from aiohttp import web

from tokenweir import headers
from tokenweir.access import Caller
from tokenweir.accounting import Entry
from tokenweir.errors import ApiError
from tokenweir.services import Services
from tokenweir.upstreams import Upstream, Upstreams


@dataclass(slots=True)
class Call:
    request: web.BaseRequest
    tail: str
    """The path after `/v1`, with its query."""
    body: bytes
    caller: Caller
    entry: Entry
    upstreams: Upstreams
    services: Services
    max_body_bytes: int

    async def send(self, upstream: Upstream, body: bytes) -> aiohttp.ClientResponse:
        self.entry.upstream = upstream.name
        self.entry.attempts += 1
        forwarded = self.caller.headers_for(upstream)
        method = self.request.method
        reply = await upstream.send(self.services.http, method, self.tail, forwarded, body or None)
        self.entry.status = reply.status
        return reply

    async def read_whole(self, upstream: Upstream, reply: aiohttp.ClientResponse) -> bytes:
        chunks, size = [], 0
        with upstream.failures(), closing(reply):
            while chunk := await reply.content.readany():
                chunks.append(chunk)
                if (size := size + len(chunk)) > self.max_body_bytes:
                    raise too_large_reply(upstream)
        return b"".join(chunks)

    async def start_stream(self, reply: aiohttp.ClientResponse) -> web.StreamResponse:
        response = web.StreamResponse(status=reply.status, headers=headers.passed_on(reply.headers))
        response.headers[headers.REQUEST_ID] = self.entry.request_id
        response.headers[headers.POLICIES] = ",".join(self.entry.policies)
        # Tells an nginx in front of us not to hold events back.
        response.headers.setdefault("X-Accel-Buffering", "no")
        await response.prepare(self.request)
        return response


def too_large_reply(upstream: Upstream) -> ApiError:
    message = f"The reply from the upstream `{upstream.name}` is larger than `max_body_mb`."
    return ApiError(502, "upstream_reply_too_large", message)
