"""An admitted request, and what both kinds of handler do with one."""

from collections.abc import Mapping
from dataclasses import dataclass

from aiohttp import web
from msgspec import Raw

from tokenweir.access import Caller
from tokenweir.accounting import Entry
from tokenweir.dialects.wire import read_field
from tokenweir.labels import label
from tokenweir.outlet import ClientOutlet
from tokenweir.reply import Reply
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
    outlet: ClientOutlet
    upstreams: Upstreams
    services: Services
    max_body_bytes: int

    def describe(self, model: str, fields: Mapping[str, Raw]) -> None:
        self.entry.model = label(model) or ""
        named = read_field(fields, "safety_identifier", str) or read_field(fields, "user", str)
        self.entry.end_user = label(named)

    async def send(self, upstream: Upstream, body: bytes) -> Reply:
        self.entry.upstream = upstream.name
        self.entry.attempts += 1
        forwarded = self.caller.headers_for(upstream)
        method = self.request.method
        reply = await upstream.send(self.services.http, method, self.tail, forwarded, body or None)
        self.entry.status = reply.status
        return reply
