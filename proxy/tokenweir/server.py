"""The HTTP surface. Every API request passes through `Proxy.handle`, and is booked there."""

import asyncio
import logging
import re
import time
from collections.abc import AsyncIterator, Callable
from urllib.parse import unquote

from aiohttp import web
from aiohttp.http import HttpProcessingError

from tokenweir import headers
from tokenweir.access import Access
from tokenweir.accounting import Entry, Sink, new_request_id
from tokenweir.admin import Admin
from tokenweir.call import Call
from tokenweir.config.model import Config
from tokenweir.errors import ApiError, bad_request
from tokenweir.exchange import complete
from tokenweir.labels import label
from tokenweir.outlet import ClientOutlet
from tokenweir.relay import relay
from tokenweir.services import Services
from tokenweir.upstreams import Upstreams
from tokenweir_policies.tokens import encoding

log = logging.getLogger(__name__)

_API_PATH = re.compile(r"(?:/apps/([^/?]+))?/v1(/[^?]*)(?:\?.*)?")
_TRACE = re.compile(r"[0-9a-f]{2}-([0-9a-f]{32})-")
_CLIENT_LEFT = 499


class Proxy:
    services: Services

    def __init__(self, config: Config, *, listens_on_loopback: bool) -> None:
        self.access, self.upstreams = Access(config), Upstreams(config)
        self.max_body_bytes = round(config.max_body_mb * 2**20)
        self._listens_on_loopback = listens_on_loopback

    async def handle(self, request: web.Request) -> web.StreamResponse:
        now = self.services.clock()
        entry = Entry(time=now, request_id=new_request_id(now))
        outlet = ClientOutlet(request, entry)
        try:
            await self._serve(request, entry, outlet)
        except (asyncio.CancelledError, ConnectionError):
            entry.status, entry.outcome = entry.status or _CLIENT_LEFT, "client_left"
            raise asyncio.CancelledError from None
        except Exception as error:
            _report(error, entry, outlet)
        finally:
            self.services.accountant.book(entry)
        return outlet.response

    async def _serve(self, request: web.Request, entry: Entry, outlet: ClientOutlet) -> None:
        if (path := _API_PATH.fullmatch(request.raw_path)) is None:
            message = "There is nothing here. The base URL ends in /v1 or /apps/NAME/v1."
            raise ApiError(404, "not_found", message)
        segments = [part for part in re.split(r"[/\\]", unquote(path[2])) if part]
        if ".." in segments or "." in segments:
            raise bad_request("The path must not contain `.` or `..` segments.")
        entry.endpoint = label("/".join(segments)) or ""
        caller = self.access.admit(request, path[1] and unquote(path[1]))
        entry.app, entry.team = caller.app.name, caller.app.team
        entry.scene = label(headers.text_of(request.headers.get(headers.SCENE)))
        entry.session = label(headers.text_of(request.headers.get(headers.SESSION)))
        if trace := _TRACE.match(request.headers.get("traceparent", "")):
            entry.trace_id = trace[1]
        tail, body = request.raw_path[path.start(2) :], await self._read_body(request)
        shared = self.upstreams, self.services, self.max_body_bytes
        call = Call(request, tail, body, caller, entry, outlet, *shared)
        api = self.services.apis.get(entry.endpoint) if request.method == "POST" else None
        try:
            await (complete(call, api) if api else relay(call))
        finally:
            if entry.usage.input + entry.usage.output > caller.app.alert_tokens:
                entry.flags += ("oversized",)

    async def _read_body(self, request: web.Request) -> bytes:
        try:
            if (request.content_length or 0) <= self.max_body_bytes:
                return await request.read()
        except web.HTTPRequestEntityTooLarge:
            pass
        except (web.RequestPayloadError, HttpProcessingError):
            raise bad_request("The body does not match its Content-Encoding or length.") from None
        limit = self.max_body_bytes / 2**20
        raise ApiError(413, "request_too_large", f"The request is larger than {limit:g} MB.")

    async def health(self, request: web.Request) -> web.Response:
        return web.json_response({"status": "ok"})

    def admit_admin(self, request: web.Request) -> None:
        self.access.admit_admin(request, self._listens_on_loopback)


PROXY = web.AppKey("proxy", Proxy)


def create_app(
    config: Config,
    *,
    listens_on_loopback: bool = True,
    sinks: tuple[Sink, ...] = (),
    clock: Callable[[], float] = time.time,
    notice: str | None = None,
) -> web.Application:
    """`sinks` receive every booked entry, beside our own. The dashboard shows `notice`."""
    encoding()  # loads now, and not during the first request
    proxy = Proxy(config, listens_on_loopback=listens_on_loopback)

    async def run_services(app: web.Application) -> AsyncIterator[None]:
        proxy.services = Services(config, sinks, clock)
        yield
        await proxy.services.close()

    app = web.Application(client_max_size=proxy.max_body_bytes + 1)
    app[PROXY] = proxy
    app.cleanup_ctx.append(run_services)
    app.router.add_get("/healthz", proxy.health)
    app.add_routes(Admin(proxy, notice).routes())
    app.router.add_post("/v1/chat/completions", proxy.handle)  # found without a pattern match
    app.router.add_route("*", r"/{path:[\s\S]*}", proxy.handle)
    return app


def _report(error: Exception, entry: Entry, outlet: ClientOutlet) -> None:
    if not isinstance(error, ApiError):
        log.error("request %s failed", entry.request_id, exc_info=error)
        error = ApiError(500, "internal_error", "The proxy failed; see its log.")
    entry.outcome = error.code
    if outlet.is_open:
        outlet.break_off()
    else:
        entry.status = error.status
        outlet.send(error.status, error.headers.copy(), error.body())
