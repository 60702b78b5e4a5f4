"""The HTTP surface. Every API request passes through `Proxy.handle`, and is booked there."""

import asyncio
import logging
import re
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from aiohttp import web

from tokenweir.access.admin_token import AdminToken
from tokenweir.access.callers import Access
from tokenweir.access.keys import KeyRing
from tokenweir.alerts.monitor import AlertMonitor
from tokenweir.config.model import Config
from tokenweir.http import headers
from tokenweir.http.errors import ApiError
from tokenweir.http.route import read_route
from tokenweir.http.tags import read_tags
from tokenweir.ledger import EncodingError, LedgerError
from tokenweir.limits import rates
from tokenweir.limits.client_timeouts import ClientTimer
from tokenweir.limits.memory import MB
from tokenweir.pipeline.context import RequestContext, user_label
from tokenweir.pipeline.model_list import list_models
from tokenweir.pipeline.passthrough import pass_through
from tokenweir.pipeline.people import admit_person
from tokenweir.pipeline.response_writer import ClientWriter
from tokenweir.pipeline.services import Services
from tokenweir.pipeline.with_policies import serve_with_policies
from tokenweir.server.admin import Admin
from tokenweir.server.budget_sync import BudgetSync
from tokenweir.server.errors import StartError
from tokenweir.server.key_sync import KeySync
from tokenweir.server.own_spend import SPEND_PATH, own_spend
from tokenweir.server.trial_sync import TrialSync
from tokenweir.telemetry.entry import Entry, EntrySink, new_request_id
from tokenweir.telemetry.supervision import supervised_task
from tokenweir.upstreams.upstream import Upstreams
from tokenweir.util.json_output import dump_json
from tokenweir.util.labels import label
from tokenweir.util.threads import in_own_thread
from tokenweir_policies.core.tokens import encoding

log = logging.getLogger(__name__)

_TRACE = re.compile(r"[0-9a-f]{2}-([0-9a-f]{32})-")
_CLIENT_LEFT = 499
_LEDGER_CHECK_SECONDS = 10


class Proxy:
    services: Services
    monitor: AlertMonitor
    admin_token: AdminToken
    _budget_sync: BudgetSync
    _key_sync: KeySync
    trial_sync: TrialSync

    def __init__(self, config: Config, clock: Callable[[], float]) -> None:
        self.keys = KeyRing(config, clock)
        self.access, self.upstreams = Access(config, self.keys), Upstreams(config)
        self.is_draining = False

    @asynccontextmanager
    async def running(self, services: Services) -> AsyncIterator[None]:
        """Runs the background tasks, and closes the services at the end."""

        def config() -> Config:
            return services.config

        self.services = services
        ledger, store, clock = services.ledger, services.store, services.clock
        self.monitor = AlertMonitor(
            config,
            ledger,
            store,
            services.health,
            services.metrics,
            services.http,
            clock,
            services.trials,
        )
        self._budget_sync = BudgetSync(ledger, services.budgets, services.caller_names, clock)
        self._key_sync = KeySync(ledger, self.keys, services.health)
        self.trial_sync = TrialSync(ledger, services.trials, lambda: self.access.has_trials)
        tasks = []
        try:
            self.admin_token = AdminToken(config(), store, clock)
            await self._check_ledger()
            await asyncio.gather(self._catch_up(config()), self.trial_sync.catch_up())
            tasks = [
                supervised_task("alerts", self.monitor.run, services.health),
                supervised_task("budgets", lambda: self._budget_sync.run(config), services.health),
                supervised_task("trials", self.trial_sync.run, services.health),
                supervised_task("keys", lambda: self._key_sync.run(config), services.health),
            ]
            yield
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            await services.finish_work()
            await self.trial_sync.catch_up()
            await services.close()

    async def _catch_up(self, config: Config) -> None:
        await asyncio.gather(self._budget_sync.catch_up(config), self._key_sync.catch_up(config))

    async def _check_ledger(self) -> None:
        """A database that is down does not stop the start, and is checked when it is back."""
        if self.services.config.ledger_url is None:
            return
        try:
            async with asyncio.timeout(_LEDGER_CHECK_SECONDS):
                await in_own_thread(lambda: self.services.ledger.database().check_encoding())
        except EncodingError as error:
            raise StartError(str(error)) from None
        except (LedgerError, TimeoutError):
            return

    async def use(self, config: Config) -> None:
        """Builds, then swaps. A request in flight finishes on its original config."""
        store, clock = self.services.store, self.services.clock

        def build() -> tuple[Access, Upstreams, AdminToken]:
            # The token's file is read at the start, and an unrelated edit must not read it again.
            is_same = config.admin_token == self.services.config.admin_token
            token = self.admin_token if is_same else AdminToken(config, store, clock)
            return Access(config, self.keys), Upstreams(config, self.upstreams), token

        built = await in_own_thread(build)
        if _kept_in_ledger(config) != _kept_in_ledger(self.services.config):
            await self._catch_up(config)
        self.keys.use(config)
        self.access, self.upstreams, self.admin_token = built
        self.services.use(config)

    async def handle(self, request: web.Request) -> web.StreamResponse:
        now = self.services.clock()
        entry = Entry(time=now, request_id=new_request_id(now))
        writer = ClientWriter(request, entry, is_last=self.is_draining)
        timer = self.services.client_timers.begin(request, entry)
        self.services.in_flight.requests += 1
        try:
            await self._serve(request, entry, writer, timer)
        except (asyncio.CancelledError, ConnectionError):
            entry.status, entry.outcome = entry.status or _CLIENT_LEFT, "client_left"
            raise asyncio.CancelledError from None
        except Exception as error:
            _report(error, entry, writer)
        finally:
            timer.entry = None
            self.services.in_flight.requests -= 1
            self.services.recorder.book(entry)
        return writer.response

    async def _serve(
        self, http: web.Request, entry: Entry, writer: ClientWriter, timer: ClientTimer
    ) -> None:
        route = read_route(http.raw_path)
        entry.endpoint = route.endpoint
        caller = self.access.admit(http, route.app)
        app, services, upstreams = caller.app, self.services, self.upstreams
        entry.app, entry.team = app.name, app.settings.team
        entry.scene = label(headers.text_of(http.headers.get(headers.SCENE)))
        entry.session = label(headers.session_of(http.headers))
        entry.end_user = user_label(headers.text_of(http.headers.get(headers.USER)))
        caller.book_person_on(entry)
        if trace := _TRACE.match(http.headers.get("traceparent", "")):
            entry.trace_id = trace[1]
        entry.tags = read_tags(http.headers)
        taken = None
        if limit := app.settings.limits.requests_per_minute:
            taken = await rates.take(
                services.store, app.name, app.title, "requests", 1, limit, entry.time
            )
        max_body_bytes = round(services.config.max_body_mb * MB)
        reading = services.in_flight.read(http, services.config)
        body = await (reading if http.content.is_eof() else timer.upload(http, reading))
        request = RequestContext(
            http, route, body, caller, entry, writer, upstreams, services, max_body_bytes
        )
        dialect = services.dialects.get(entry.endpoint) if http.method == "POST" else None
        try:
            if app.people.settings:
                await admit_person(request, taken)
            if route.is_azure:
                request.drop_azure_style()
            if dialect:
                await serve_with_policies(request, dialect)
            elif route.endpoint == "models" and http.method == "GET":
                await list_models(request)
            else:
                await pass_through(request)
        finally:
            services.in_flight.bytes -= len(body)
            if entry.usage.input + entry.usage.output > app.alert_tokens:
                entry.flags += ("oversized",)

    async def spend(self, request: web.Request) -> web.Response:
        self.services.client_timers.begin(request)
        try:
            caller = self.access.admit(request, request.match_info.get("app"))
            body = dump_json(await own_spend(caller, self.services))
        except ApiError as error:
            return web.Response(status=error.status, headers=error.headers, body=error.body())
        return web.json_response(body=body, headers={"Cache-Control": "no-store"})

    async def health(self, request: web.Request) -> web.Response:
        return web.json_response({"status": "ok"})

    async def readiness(self, request: web.Request) -> web.Response:
        """An outage of Redis or the ledger is no reason to take every replica out of service."""
        if self.is_draining:
            return web.json_response({"status": "draining"}, status=503)
        return web.json_response({"status": "ready"})


PROXY = web.AppKey("proxy", Proxy)


def create_app(
    config: Config,
    *,
    sinks: tuple[EntrySink, ...] = (),
    clock: Callable[[], float] = time.time,
    notice: str | None = None,
    is_admin_open: bool = False,
) -> web.Application:
    """`sinks` receive every booked entry, beside our own. The dashboard shows `notice`.

    `is_admin_open` is for the demo, whose figures are made up.
    """
    encoding()  # loads now, and not during the first request
    proxy = Proxy(config, clock)

    async def run_services(app: web.Application) -> AsyncIterator[None]:
        async with proxy.running(Services(config, sinks, clock)):
            yield

    app = web.Application()
    app[PROXY] = proxy
    app.cleanup_ctx.append(run_services)
    app.router.add_get("/healthz", proxy.health)
    app.router.add_get("/readyz", proxy.readiness)
    admin = Admin(lambda: proxy.services, lambda: proxy.admin_token, notice, is_open=is_admin_open)
    app.add_routes(admin.routes())
    for path in (SPEND_PATH, "/apps/{app}" + SPEND_PATH):
        app.router.add_get(path, proxy.spend)
    app.router.add_post("/v1/chat/completions", proxy.handle)  # found without a pattern match
    app.router.add_route("*", r"/{path:[\s\S]*}", proxy.handle)
    return app


def _kept_in_ledger(config: Config) -> object:
    """The settings that need something from the ledger before they take effect."""
    people = {n: (app.issued_keys, app.per_user) for n, app in config.apps.items()}
    return config.budgets(), {name: each for name, each in people.items() if any(each)}


def _report(error: Exception, entry: Entry, writer: ClientWriter) -> None:
    if not isinstance(error, ApiError):
        log.error("request %s failed", entry.request_id, exc_info=error)
        error = ApiError(500, "internal_error", "The proxy failed; see its log.")
    entry.outcome = error.code
    if writer.is_open:
        writer.break_off()
    else:
        entry.status = error.status
        writer.send(error.status, error.headers.copy(), error.body(entry.endpoint))
