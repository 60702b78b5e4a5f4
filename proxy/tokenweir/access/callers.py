"""Who is calling: which app, and with whose key."""

import ipaddress
import re
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from aiohttp import web
from multidict import CIMultiDict

from tokenweir.access.keys import KeyRing, invalid_key, sha256
from tokenweir.access.people import People, Person
from tokenweir.config.model import DEFAULT_APP, AppSettings, Config
from tokenweir.config.money import Budget
from tokenweir.config.upstream import UpstreamSettings
from tokenweir.http import headers
from tokenweir.http.errors import ApiError
from tokenweir.telemetry.entry import Entry
from tokenweir_policies.engine.chain import Chain

SESSION_COOKIE = "tokenweir_admin"
_SESSION_COOKIE = re.compile(rf"\b{SESSION_COOKIE}=[^;]*;? *")
_SEND_A_KEY = "Send an app key of this proxy as the API key."
_SAFE_HEADERS = (
    "content-type accept user-agent traceparent anthropic-version anthropic-beta".split()
)
# These separate one key's projects, which must not share stored text either.
_SCOPE_HEADERS = (*headers.CREDENTIALS, "openai-organization", "openai-project")


@dataclass(frozen=True, slots=True)
class App:
    name: str
    settings: AppSettings
    budgets: list[Budget]
    people: People
    alert_tokens: int
    holdout_percent: float
    chain: Chain
    scenes: dict[str, Chain]

    @property
    def title(self) -> str:
        return f"the app `{self.name}`"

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
    keys: KeyRing
    key_hash: str | None = None
    """Of the app key or issued key that admitted the caller."""
    person: Person | None = None
    """Set for the holder of an issued key, and for everyone in an app with `per_user`."""

    @property
    def budgets(self) -> list[Budget]:
        return self.person.budgets + self.app.budgets if self.person else self.app.budgets

    @property
    def has_spend_limits(self) -> bool:
        """Whether a call must come with an estimate."""
        if self.app.has_spend_limits:
            return True
        if (person := self.person) is None:
            return False
        limits = person.limits
        return bool(person.budgets or limits.tokens_per_minute or limits.max_input_tokens)

    def is_still_admitted(self) -> bool:
        """False once the key is revoked or expired, or a reload has removed it or its app."""
        return self.keys.admits(self.app.name, self.key_hash)

    def may_reach(self, upstream: UpstreamSettings) -> bool:
        return self.key_hash is not None or upstream.api_key is None

    def check_may_reach(self, name: str, upstream: UpstreamSettings) -> None:
        if not self.may_reach(upstream):
            raise invalid_key(f"The proxy holds the key of the upstream `{name}`. {_SEND_A_KEY}")

    def book_person_on(self, entry: Entry) -> None:
        if person := self.person:
            entry.named_by, entry.allowance = person.named_by, person.name
            if person.named_by == "key":
                entry.end_user = person.name

    def for_another_vendor(self) -> "Caller":
        """Drops most headers, since any might hold a secret meant for the first vendor."""
        kept = {name: self.headers[name] for name in _SAFE_HEADERS if name in self.headers}
        return replace(self, headers=CIMultiDict(kept))


class Access:
    def __init__(self, config: Config, keys: KeyRing | None = None) -> None:
        budgets = config.budgets()
        self.apps = {n: _build_app(config, n, budgets) for n in (DEFAULT_APP, *config.apps)}
        self._default, self._keys = self.apps[config.default_app], keys or KeyRing(config)
        upstreams = config.upstreams.values()
        self._holds_vendor_key = any(each.api_key for each in upstreams)
        self._forwards_keys = any(each.models and not each.api_key for each in upstreams)
        self._trusted = config.trusted_proxies
        chains = (c for app in self.apps.values() for c in (app.chain, *app.scenes.values()))
        self.has_trials = any(chain.makes_trials for chain in chains)

    def admit(self, request: web.BaseRequest, app_name: str | None) -> Caller:
        """`app_name` is the one in the request's path, if any."""
        app = self._default if app_name is None else self.apps.get(app_name)
        if app is None:
            raise ApiError(404, "app_not_found", f"There is no app named `{app_name}`.")
        given = [request.headers.get(name, "") for name in _SCOPE_HEADERS]
        credentials = [
            each
            for name in headers.CREDENTIALS
            for each in request.headers.getall(name, ())
            if each
        ]
        forwarded, digest, person = headers.passed_on(request.headers), None, None
        if "cookie" in forwarded:
            _drop_session_cookie(forwarded)
        if found := self._keys.find(credentials, request.query_string):
            digest, grant = found
            if app_name not in (None, grant.app):
                raise ApiError(403, "wrong_app", f"This key is not for the app `{app_name}`.")
            app = self.apps[grant.app]
            person = None if grant.user is None else app.people.person("key", grant.user)
            for name in _SCOPE_HEADERS:
                forwarded.popall(name, None)
        elif not self._keys.admits(app.name, None) or (
            self._holds_vendor_key and not (credentials and self._forwards_keys)
        ):
            raise invalid_key(_SEND_A_KEY)
        if (allowed := app.settings.addresses) is not None:
            client = self._client_address(request)
            if client is None or not any(client in network for network in allowed):
                message = f"The app `{app.name}` may not be used from this address."
                raise ApiError(403, "address_not_allowed", message)
        identity = "\n".join([app.name, request.query_string, *given])
        return Caller(app, sha256(identity), forwarded, self._keys, digest, person)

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


def _drop_session_cookie(forwarded: CIMultiDict[str]) -> None:
    """A browser that has signed in sends it to every path, and no vendor may see it."""
    for cookies in forwarded.popall("cookie"):
        if others := _SESSION_COOKIE.sub("", cookies):
            forwarded.add("Cookie", others)


def _build_app(config: Config, name: str, budgets: list[Budget]) -> App:
    settings = config.apps.get(name) or AppSettings()
    owners, own_share = (("app", name), ("team", settings.team)), settings.holdout_percent
    return App(
        name,
        settings,
        [budget for budget in budgets if budget[:2] in owners],
        People(config, name),
        alert_tokens=config.alert_tokens_for(name),
        holdout_percent=config.holdout_percent if own_share is None else own_share,
        chain=config.chain_for(name),
        scenes={scene: config.chain_for(name, scene) for scene in settings.scenes},
    )
