"""An admitted request, with everything that serving it needs."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from aiohttp import web
from msgspec import Raw

from tokenweir.access.callers import Caller
from tokenweir.access.keys import holds_a_key
from tokenweir.access.shared_keys import check_shared_use
from tokenweir.apis.raw_json import join_body, read_field, split_body
from tokenweir.http.errors import ApiError
from tokenweir.http.route import Route
from tokenweir.pipeline.response_writer import ClientWriter
from tokenweir.pipeline.services import Services
from tokenweir.telemetry.entry import Entry
from tokenweir.upstreams.upstream import Upstream, Upstreams
from tokenweir.util.labels import label


@dataclass(slots=True)
class RequestContext:
    http: web.BaseRequest
    route: Route
    body: bytes
    caller: Caller
    entry: Entry
    writer: ClientWriter
    upstreams: Upstreams
    services: Services
    max_body_bytes: int

    def drop_azure_style(self) -> None:
        """From here on the key is a bearer token, and the deployment is the model."""
        given, deployment = self.caller.headers, self.route.deployment
        if key := given.popall("api-key", None):
            given.setdefault("Authorization", f"Bearer {key[0]}")
        if not deployment:
            return
        with suppress(ApiError):  # an upload
            fields, has_stand_ins = split_body(self.body)
            if read_field(fields, "model", str) != deployment:
                self.body = join_body({**fields, "model": deployment}, has_stand_ins)

    def default_upstream(self) -> Upstream:
        """For a request that names no model. Anthropic's SDK sends a key meant for Anthropic."""
        if "anthropic-version" in self.http.headers:
            for upstream in self.upstreams.all:
                if upstream.vendor == "anthropic":
                    return upstream
        return self.upstreams.default

    def capture(self, answer: bytes) -> None:
        if self.caller.app.settings.capture:
            self.services.capture.add(self.entry, self.caller.scope, self.body, answer)

    def upstream_for(self, model: str, fields: Mapping[str, Raw]) -> Upstream:
        """Records what the request asks for, and refuses what its app may not use."""
        app, entry, method = self.caller.app, self.entry, self.http.method
        entry.model = label(model) or ""
        entry.end_user = entry.end_user or user_named_in(fields)
        if app.settings.models is not None:
            if model or (method == "POST" and not app.may_use(entry.endpoint)):
                app.check_model(model)
            for fallback in read_field(fields, "models", list[str]) or ():  # OpenRouter's
                app.check_model(fallback)
        upstream = self.upstreams.serving(model) if model else self.default_upstream()
        if upstream.settings.api_key:
            self.caller.check_may_reach(upstream.name, upstream.settings)
            check_shared_use(app, method, entry.endpoint, self.body, fields)
        return upstream


def user_named_in(fields: Mapping[str, Raw]) -> str | None:
    named = read_field(fields, "safety_identifier", str) or read_field(fields, "user", str)
    return user_label(named)


def user_label(name: str | None) -> str | None:
    """Some clients send their key as the user's name, and it must not reach the books."""
    name = (name or "").strip()
    return "(a key)" if holds_a_key(name) else label(name) or None
