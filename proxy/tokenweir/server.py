"""The HTTP surface. Every API request passes through `Proxy.handle`, and is booked there."""

import asyncio
import logging
import re
import time
from collections.abc import AsyncIterator, Callable

from aiohttp import web

from tokenweir import headers
from tokenweir.access import Access
from tokenweir.accounting import Entry, Sink, new_request_id
from tokenweir.admin import Admin
from tokenweir.call import Call
from tokenweir.config.model import Config
from tokenweir.errors import ApiError
from tokenweir.exchange import complete
from tokenweir.labels import label
from tokenweir.limits import rates
from tokenweir.limits.allowance import allowance_for
from tokenweir.limits.load import MB
from tokenweir.models import list_models
from tokenweir.outlet import ClientOutlet
from tokenweir.relay import relay
from tokenweir.route import read_route
from tokenweir.services import Services
from tokenweir.threads import in_own_thread
from tokenweir.upstreams import Upstreams
from tokenweir_policies.tokens import encoding

log = logging.getLogger(__name__)

_TRACE = re.compile(r"[0-9a-f]{2}-([0-9a-f]{32})-")
_CLIENT_LEFT = 499


class Proxy:
    services: Services

    def __init__(self, config: Config, *, listens_on_loopback: bool) -> None:
        self.access, self.upstreams = Access(config), Upstreams(config)
        self.is_draining = False
        self._listens_on_loopback = listens_on_loopback

    async def use(self, config: Config) -> None:
        """Builds, then swaps. A request in flight finishes with what it began with."""
        built = await in_own_thread(lambda: (Access(config), Upstreams(config, self.upstreams)))
        if config.budgets() != self.services.config.budgets():
            await self.services.watchman.recall_spending(config)
        self.access, self.upstreams = built
        self.services.use(config)

    async def handle(self, request: web.Request) -> web.StreamResponse:
        now = self.services.clock()
        entry = Entry(time=now, request_id=new_request_id(now))
        outlet = ClientOutlet(request, entry, is_last=self.is_draining)
        self.services.load.requests += 1
        try:
            await self._serve(request, entry, outlet)
        except (asyncio.CancelledError, ConnectionError):
            entry.status, entry.outcome = entry.status or _CLIENT_LEFT, "client_left"
            raise asyncio.CancelledError from None
        except Exception as error:
            _report(error, entry, outlet)
        finally:
            self.services.load.requests -= 1
            self.services.accountant.book(entry)
        return outlet.response

    async def _serve(self, request: web.Request, entry: Entry, outlet: ClientOutlet) -> None:
        route = read_route(request.raw_path)
        entry.endpoint = route.endpoint
        caller = self.access.admit(request, route.app)
        app, services, upstreams = caller.app, self.services, self.upstreams
        entry.app, entry.team = app.name, app.settings.team
        entry.scene = label(headers.text_of(request.headers.get(headers.SCENE)))
        entry.session = label(headers.text_of(request.headers.get(headers.SESSION)))
        if trace := _TRACE.match(request.headers.get("traceparent", "")):
            entry.trace_id = trace[1]
        if limit := app.settings.limits.requests_per_minute:
            await rates.take(services.store, app.name, "requests", 1, limit, entry.time)
        allowance = allowance_for(app, entry, services)
        shared = upstreams, services, round(services.config.max_body_mb * MB)
        body = await services.load.read(request, services.config)
        call = Call(request, route, body, caller, entry, outlet, allowance, *shared)
        api = services.apis.get(entry.endpoint) if request.method == "POST" else None
        try:
            if route.is_azure:
                call.drop_azure_style()
            if api:
                await complete(call, api)
            elif route.endpoint == "models" and request.method == "GET":
                await list_models(call)
            else:
                await relay(call)
        finally:
            services.load.bytes -= len(body)
            if allowance:
                allowance.settle()
            if entry.usage.input + entry.usage.output > app.alert_tokens:
                entry.flags += ("oversized",)

    async def health(self, request: web.Request) -> web.Response:
        return web.json_response({"status": "ok"})

    async def readiness(self, request: web.Request) -> web.Response:
        """An outage of Redis or the ledger is no reason to take every replica out of service."""
        if self.is_draining:
            return web.json_response({"status": "draining"}, status=503)
        return web.json_response({"status": "ready"})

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
        await proxy.services.watchman.recall_spending(config)
        yield
        await proxy.services.close()

    app = web.Application()
    app[PROXY] = proxy
    app.cleanup_ctx.append(run_services)
    app.router.add_get("/healthz", proxy.health)
    app.router.add_get("/readyz", proxy.readiness)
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
