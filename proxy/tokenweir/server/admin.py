"""The pages for operators and finance: `/metrics`, `/dashboard` and `/api`."""

import asyncio
from collections.abc import Awaitable, Callable
from importlib.resources import files
from typing import TYPE_CHECKING, Any, TypeVar

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST

from tokenweir.access.admin_token import AdminToken
from tokenweir.http.errors import ApiError, bad_request
from tokenweir.ledger import LedgerError
from tokenweir.ledger.days import day_of
from tokenweir.pipeline.services import Services
from tokenweir.pipeline.stopped_bets import stopped_bets
from tokenweir.reports.selection import Selection, SelectionError, read_date, read_groups, select
from tokenweir.server.sign_in import ask_for_token, sign_in
from tokenweir.util.json_output import dump_json
from tokenweir.util.threads import in_own_thread

if TYPE_CHECKING:
    from tokenweir.reports.overview_queries import OverviewQueries

T = TypeVar("T")
Page = Callable[[web.Request], Awaitable[web.Response]]

_ASSET_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}
_LEDGER_PARTS = ("ledger", "ledger file", "disk", "spool", "spool writes", "set-aside batches")
"""While one of these is failing, the ledger may lack calls that have been made."""
_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_READERS_AT_ONCE = 4
_MAX_FORM_BYTES = 32 * 1024


class Admin:
    def __init__(
        self,
        services: Callable[[], Services],
        token: Callable[[], AdminToken],
        notice: str | None,
        *,
        is_open: bool,
    ) -> None:
        self._services, self._token, self._notice, self._is_open = services, token, notice, is_open
        self._readers = asyncio.Semaphore(_READERS_AT_ONCE)

    def routes(self) -> list[web.RouteDef]:
        pages = {
            "/metrics": self._metrics,
            "/dashboard": self._asset,
            "/dashboard/{name:[^/]*}": self._asset,
            "/api/overview": self._overview,
            "/api/report": self._report,
            "/api/requests/{id}": self._request,
        }
        return [
            *(web.get(path, self._served(self._guarded(page))) for path, page in pages.items()),
            web.post("/dashboard", self._served(self._sign_in)),
        ]

    def _guarded(self, page: Page) -> Page:
        async def serve(request: web.Request) -> web.Response:
            if self._is_open or await self._token().admits(request):
                return await page(request)
            return ask_for_token(request)

        return serve

    def _served(self, page: Page) -> Page:
        async def serve(request: web.Request) -> web.Response:
            try:
                response = await page(request)
            except (ApiError, SelectionError, LedgerError) as error:
                refusal = _as_api_error(error)
                response = web.Response(
                    status=refusal.status, headers=refusal.headers, body=refusal.body()
                )
            for name, value in _SECURITY_HEADERS.items():
                response.headers.setdefault(name, value)
            self._services().client_timers.begin(request)
            return response

        return serve

    async def _sign_in(self, request: web.Request) -> web.Response:
        if (request.content_length or 0) > _MAX_FORM_BYTES:
            raise ApiError(413, "request_too_large", "This is too large for the sign-in form.")
        form = await self._services().client_timers.begin(request).upload(request, request.read())
        return await sign_in(request, form, self._token())

    async def _metrics(self, request: web.Request) -> web.Response:
        (metrics := self._services().metrics).flush()
        metrics.tasks.set(len(asyncio.all_tasks()))
        page = await asyncio.to_thread(metrics.page)
        return web.Response(body=page, headers={"Content-Type": CONTENT_TYPE_LATEST})

    async def _asset(self, request: web.Request) -> web.Response:
        name = request.match_info.get("name", "index.html")
        if not name:
            query = request.rel_url.raw_query_string
            location = f"../dashboard?{query}" if query else "../dashboard"
            return web.Response(status=302, headers={"Location": location})
        assets = {each.name: each for each in files(__package__).joinpath("dashboard").iterdir()}
        kind = _ASSET_TYPES.get(name.rpartition(".")[2])
        if name not in assets or kind is None:
            raise ApiError(404, "not_found", "The dashboard has no such file.")
        return web.Response(body=assets[name].read_bytes(), content_type=kind, charset="utf-8")

    async def _overview(self, request: web.Request) -> web.Response:
        selection, day = self._selection(request), request.query.get("day")
        compared, now = read_date(day, "day") if day else None, self._services().clock()
        by = request.query.get("by", "").replace(",", " ").split()

        def read(queries: "OverviewQueries") -> dict[str, Any]:
            from tokenweir.reports.overview import overview

            return overview(queries, selection, now, compared, by)

        services, shown = self._services(), await self._read(read)
        if (apps := shown["apps_in_view"]) is None:
            apps = sorted({*services.config.apps, services.config.default_app})
        stopped = await stopped_bets(services.store, apps)
        problems = services.health.problems.copy()
        behind = [problems[part] for part in _LEDGER_PARTS if part in problems]
        return _json(shown | {"notice": self._notice, "stopped_bets": stopped, "behind": behind})

    async def _report(self, request: web.Request) -> web.Response:
        selection, by = self._selection(request), read_groups(request.query.get("by", "app"))
        if (kind := request.query.get("format", "json")) not in ("json", "csv"):
            raise bad_request("`format` is json or csv.")

        def read(queries: "OverviewQueries") -> bytes:
            from tokenweir.reports import formats, report

            write = formats.as_csv if kind == "csv" else formats.as_json
            return write(report.build_report(queries, selection, by))

        body = await self._read(read)
        if kind == "json":
            return web.Response(body=body, content_type="application/json")
        saved_as = f'attachment; filename="spend-{selection.first}-to-{selection.last}.csv"'
        headers = {"Content-Disposition": saved_as}
        return web.Response(body=body, content_type="text/csv", charset="utf-8", headers=headers)

    async def _request(self, request: web.Request) -> web.Response:
        def read(queries: "OverviewQueries") -> list[dict[str, Any]]:
            from tokenweir.reports.calls import shown_call

            rows = queries.request(request.match_info["id"])
            return [shown_call(row, queries.config.currency) for row in rows]

        if not (calls := await self._read(read)):
            message = "The ledger has no request with this id. Rows last `ledger_detail_days`."
            raise ApiError(404, "request_not_found", message)
        return _json({"calls": calls})

    def _selection(self, request: web.Request) -> Selection:
        services = self._services()
        return select(request.query, day_of(services.clock(), services.config.timezone))

    async def _read(self, read: Callable[["OverviewQueries"], T]) -> T:
        """The reports' modules load in this thread, on first use, and never delay a request."""
        services = self._services()

        def run() -> T:
            from tokenweir.reports.overview_queries import OverviewQueries

            with services.ledger.sync().connect() as connection:
                return read(OverviewQueries(connection, services.config))

        async with self._readers:
            return await in_own_thread(run)


def _json(value: object) -> web.Response:
    return web.Response(body=dump_json(value), content_type="application/json")


def _as_api_error(error: Exception) -> ApiError:
    if isinstance(error, ApiError):
        return error
    message = f"{str(error)[0].upper()}{str(error)[1:]}."
    is_outage = isinstance(error, LedgerError)
    return ApiError(503, "ledger_unavailable", message) if is_outage else bad_request(message)
