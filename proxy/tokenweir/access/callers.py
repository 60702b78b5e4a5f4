"""Who is calling: which app, and with whose key."""

import hashlib
import ipaddress
import re
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from aiohttp import web
from multidict import CIMultiDict

from tokenweir.config.model import DEFAULT_APP, AppSettings, Config
from tokenweir.config.money import Budget
from tokenweir.http import headers
from tokenweir.http.errors import ApiError
from tokenweir_policies.engine.chain import Chain

HASHED = "sha256:"
SESSION_COOKIE = "tokenweir_admin"
_SESSION_COOKIE = re.compile(rf"\b{SESSION_COOKIE}=[^;]*;? *")
_SAFE_HEADERS = ("content-type", "accept", "user-agent", "traceparent")
# These separate one key's projects, which must not share stored text either.
_SCOPE_HEADERS = (*headers.CREDENTIALS, "openai-organization", "openai-project")


@dataclass(frozen=True, slots=True)
class App:
    name: str
    settings: AppSettings
    budgets: list[Budget]
    alert_tokens: int
    holdout_percent: float
    chain: Chain
    scenes: dict[str, Chain]

    @property
    def has_spend_limits(self) -> bool:
        return bool(self.budgets or self.settings.limits.tokens_per_minute)

    def chain_for(self, scene: str | None) -> Chain:
        return self.scenes.get(scene or "", self.chain)

    def check_model(self, model: str) -> None:
        allowed = self.settings.models
        if allowed is not None and not any(fnmatchcase(model, each) for each in allowed):
            message = f"The app `{self.name}` may use only these models: {', '.join(allowed)}."
            raise ApiError(403, "model_not_allowed", message, "model")

    def may_use(self, path: str) -> bool:
        return any(fnmatchcase(path, each.strip("/")) for each in self.settings.paths)


@dataclass(slots=True)
class Caller:
    app: App
    scope: bytes
    """A hash of the app and the credential."""
    headers: CIMultiDict[str]

    @property
    def has_spend_limits(self) -> bool:
        return self.app.has_spend_limits

    def for_another_vendor(self) -> "Caller":
        """Drops most headers, since any might hold a secret meant for the first vendor."""
        kept = {name: self.headers[name] for name in _SAFE_HEADERS if name in self.headers}
        return replace(self, headers=CIMultiDict(kept))


class Access:
    def __init__(self, config: Config) -> None:
        self.apps = {name: _build_app(config, name) for name in (DEFAULT_APP, *config.apps)}
        self._default = self.apps[config.default_app]
        self._by_key = {
            key_hash(key.get_secret_value()): self.apps[name]
            for name, app in config.apps.items()
            for key in app.keys
        }
        self._holds_vendor_key = any(upstream.api_key for upstream in config.upstreams.values())
        self._trusted = config.trusted_proxies

    def admit(self, request: web.BaseRequest, app_name: str | None) -> Caller:
        """`app_name` is the one in the request's path, if any."""
        app = self._default if app_name is None else self.apps.get(app_name)
        if app is None:
            raise ApiError(404, "app_not_found", f"There is no app named `{app_name}`.")
        given = [request.headers.get(name, "") for name in _SCOPE_HEADERS]
        owner = self._owner(given[: len(headers.CREDENTIALS)]) if self._by_key else None
        forwarded = headers.passed_on(request.headers)
        if "cookie" in forwarded:
            _drop_session_cookie(forwarded)
        if owner is not None:
            if app_name is not None and owner is not app:
                raise ApiError(403, "wrong_app", f"This key is not for the app `{app_name}`.")
            app = owner
            for name in _SCOPE_HEADERS:
                forwarded.popall(name, None)
        elif app.settings.keys or self._holds_vendor_key:
            raise ApiError(401, "invalid_api_key", "Send an app key of this proxy as the API key.")
        if (allowed := app.settings.addresses) is not None:
            client = self._client_address(request)
            if client is None or not any(client in network for network in allowed):
                message = f"The app `{app.name}` may not be used from this address."
                raise ApiError(403, "address_not_allowed", message)
        identity = "\n".join([app.name, request.query_string, *given])
        return Caller(app, sha256(identity), forwarded)

    def _client_address(
        self, request: web.BaseRequest
    ) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
        """The nearest hop that is not one of our own proxies. Earlier hops can be forged."""
        hops = ",".join([*request.headers.getall("x-forwarded-for", ()), request.remote or ""])
        for hop in reversed(hops.split(",")):
            try:
                address = ipaddress.ip_address(hop.strip())
            except ValueError:
                return None
            address = getattr(address, "ipv4_mapped", None) or address
            if not any(address in network for network in self._trusted):
                break
        return address

    def _owner(self, credentials: list[str]) -> App | None:
        for credential in filter(None, credentials):
            if app := self._by_key.get(sha256(without_bearer(credential)).hex()):
                return app
        return None


def key_hash(configured: str) -> str:
    if configured.startswith(HASHED):
        return configured.removeprefix(HASHED).lower()
    return sha256(configured).hex()


def without_bearer(credential: str) -> str:
    return credential[7:].strip() if credential[:7].lower() == "bearer " else credential


def _drop_session_cookie(forwarded: CIMultiDict[str]) -> None:
    """A browser that has signed in sends it to every path, and no vendor may see it."""
    for cookies in forwarded.popall("cookie"):
        if others := _SESSION_COOKIE.sub("", cookies):
            forwarded.add("Cookie", others)


def sha256(text: str) -> bytes:
    return hashlib.sha256(text.encode(errors="surrogateescape")).digest()


def _build_app(config: Config, name: str) -> App:
    settings = config.apps.get(name) or AppSettings()
    owners, own_share = (("app", name), ("team", settings.team)), settings.holdout_percent
    return App(
        name,
        settings,
        [budget for budget in config.budgets() if budget[:2] in owners],
        alert_tokens=config.alert_tokens_for(name),
        holdout_percent=config.holdout_percent if own_share is None else own_share,
        chain=config.chain_for(name),
        scenes={scene: config.chain_for(name, scene) for scene in settings.scenes},
    )
