"""Every setting in config.yaml. The descriptions here become docs/settings.md."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field, SecretStr, create_model, model_validator

from tokenweir.config.alerts import AlertSettings
from tokenweir.config.fields import (
    Location,
    Name,
    Secret,
    SettingError,
    Timezone,
    url_with,
)
from tokenweir.config.limits import Deadline, LimitSettings, Network
from tokenweir.config.money import USD, Budget, BudgetSettings, Currency, Owner, PriceSettings
from tokenweir.config.people import PerUserSettings
from tokenweir.config.presets import PRESETS
from tokenweir.config.upstream import Seconds, UpstreamSettings
from tokenweir_policies.core.settings import Mode, PolicySettings, Settings, UserSpan
from tokenweir_policies.engine.chain import Chain
from tokenweir_policies.engine.registry import ORDER

DEFAULT_APP = "default"
_REDIS_SCHEMES = "redis rediss valkey valkeys redis+cluster rediss+cluster unix".split()

if TYPE_CHECKING:
    Policies = Settings
else:
    Policies = create_model(
        "Policies",
        __base__=Settings,
        **{policy.name: (policy.settings_type, policy.settings_type()) for policy in ORDER},
    )


class ClientTimeouts(Settings):
    upload_idle_seconds: Seconds = 20
    """The timeout between two pieces of a request's body."""
    upload_seconds: Seconds = 300
    """The timeout for a request's whole body."""
    read_idle_seconds: Seconds = 300
    """How long a client may leave a waiting reply unread."""


class TeamSettings(Settings):
    budget: BudgetSettings | None = None
    """The budget that the team's apps share."""


class AppSettings(Settings):
    team: str | None = None
    """The team that pays for this app."""
    keys: list[Secret] = Field(default_factory=list)
    """Keys that this app calls with, in plain text or as `sha256:HEX`. They are never forwarded."""
    issued_keys: bool = False
    """Accepts the keys that `tokenweir keys new` issues to people. The app then needs a key."""
    models: list[str] | None = None
    """Names or patterns of the only models that the app may ask for."""
    addresses: list[Network] | None = None
    """The only client addresses or ranges that the app may call from."""
    paths: list[str] = Field(default_factory=list)
    """With a shared vendor key, the paths to stored data that the app may use, such as `files*`."""
    budget: BudgetSettings | None = None
    """What this app may spend."""
    limits: LimitSettings = LimitSettings()
    """The app's rate and size limits."""
    per_user: PerUserSettings | None = None
    """A budget and limits for each person, beside the app's own."""
    deadline: Deadline | None = None
    """How long the app's users wait for a model's reply."""
    holdout_percent: float | None = Field(default=None, ge=0, le=100)
    """Overrides the top-level `holdout_percent`."""
    capture: bool = False
    """Writes the full text of requests and replies to `data_dir/capture.jsonl`, for `replay`."""
    alert_request_tokens: int | None = Field(default=None, ge=1)
    """Overrides `alerts.request_tokens`."""
    preset: Literal["support", "coding"] | None = None
    """A bundle of policy settings, which override the top-level ones."""
    user_span: UserSpan | None = None
    """Locates the user's words in a message. `intents`, `routing` and `clean` use only those."""
    policies: Policies = Policies()
    """Overrides the top-level policies and the preset."""
    scenes: dict[Name, Policies] = Field(default_factory=dict)
    """Overrides the app's policies, for requests with that `x-tokenweir-scene` header."""


class Config(Settings):
    upstreams: dict[Name, UpstreamSettings] = Field(min_length=1)
    """The vendors, by a name of your choice."""
    mode: Mode = "enforce"
    """`shadow` changes no prompt and reports what would be saved. `off` only relays and counts.
    Both still ask for a stream's usage."""
    holdout_percent: float = Field(default=0, ge=0, le=100)
    """The share of conversations that get no savings, so that the savings can be measured."""
    capture_mb: float = Field(default=1024, gt=0)
    """The size at which `capture.jsonl` stops growing."""
    data_dir: Path = Path(".tokenweir")
    """Where state is kept. A relative path starts at the config file's folder."""
    timezone: Timezone = "UTC"
    """Where a day starts, for budgets, reports and alerts."""
    redis_url: Annotated[SecretStr, url_with(*_REDIS_SCHEMES)] | None = None
    """Redis or Valkey, for several workers or replicas. `rediss://` is TLS, and
    `redis+cluster://` a cluster."""
    ledger_url: (
        Annotated[SecretStr, url_with("postgresql", "postgres", "postgresql+psycopg")] | None
    ) = None
    """PostgreSQL for the ledger. Without it, the ledger is a SQLite file in `data_dir`."""
    ledger_detail_days: float = Field(default=62, gt=0)
    """How long the row of each request is kept. Daily totals are kept forever."""
    currency: Currency = USD
    """The currency of reports and the dashboard, beside dollars."""
    admin_token: Secret | None = None
    """Guards `/dashboard`, `/api` and `/metrics`. Without it, a token is made and kept in
    `data_dir/admin_token`."""
    max_body_mb: float = Field(default=64, gt=0)
    """The largest request, after decompression."""
    max_in_flight_mb: float = Field(default=512, gt=0)
    """The limit on request bodies that one worker holds at once. Over it, requests get a 503."""
    client_timeouts: ClientTimeouts = ClientTimeouts()
    """When to give up on a client that stops sending or reading."""
    trusted_proxies: list[Network] = Field(default_factory=list)
    """Load balancers whose `X-Forwarded-For` names the client."""
    drain_notice_seconds: float | None = Field(default=None, ge=0)
    """How long after SIGTERM new requests are still taken, while `/readyz` fails. By default 5,
    or 0 on loopback."""
    drain_seconds: float = Field(default=600, ge=0)
    """How long requests in flight may then take."""
    state_mb: float = Field(default=128, ge=1)
    """Memory for conversation records and summaries. The least recently used are evicted."""
    state_idle_hours: float = Field(default=24, gt=0)
    """How long an unused record or summary is kept."""
    log_requests: bool = True
    """Writes one JSON line per request to standard output."""
    prices: dict[str, PriceSettings] = Field(default_factory=dict)
    """Prices by model name or pattern. They override the bundled table."""
    fallback_price: PriceSettings | None = None
    """The price of any model that has no other. Its calls are marked as estimated."""
    policies: Policies = Policies()
    """Policy settings for every app."""
    apps: dict[Name, AppSettings] = Field(default_factory=dict)
    """Apps, each reached at `/apps/NAME/v1` or by its key."""
    default_app: str = DEFAULT_APP
    """The app that plain `/v1` calls belong to."""
    teams: dict[str, TeamSettings] = Field(default_factory=dict)
    """Teams, by the name that apps give as their `team`."""
    alerts: AlertSettings = AlertSettings()
    """When to raise alerts, and where to send them beside the log."""

    @model_validator(mode="after")
    def _check_together(self) -> "Config":
        if self.default_app not in (DEFAULT_APP, *self.apps):
            names = ", ".join(self.apps) or "none is defined"
            raise SettingError(("default_app",), f"name one of the apps ({names})")
        owners: dict[str, str] = {}
        for name, app in self.apps.items():
            for key in app.keys:
                if owners.setdefault(key.get_secret_value(), name) != name:
                    raise SettingError(("apps", name, "keys"), "give each app keys of its own")
            if app.per_user and app.per_user.overrides and not app.issued_keys:
                raise SettingError(
                    ("apps", name, "per_user", "overrides"),
                    "these apply only to issued keys, since a caller can give any name; "
                    "set `issued_keys: true`",
                )
        servers: dict[str, str] = {}
        for name, upstream in self.upstreams.items():
            for pattern in upstream.models:
                if (first := servers.setdefault(pattern, name)) != name:
                    raise SettingError(
                        ("upstreams", name, "models"),
                        f"`{pattern}` already goes to {first}; list the models that go here",
                    )
            if upstream.api_key and not (owners or self.issues_keys):
                raise SettingError(
                    ("upstreams", name, "api_key"),
                    "anyone who reaches the proxy could spend this key; add an app with `keys` "
                    "or `issued_keys`, or remove api_key to forward each caller's own",
                )
            if (failover := upstream.failover) and failover.upstream not in (None, *self.upstreams):
                location = "upstreams", name, "failover", "upstream"
                raise SettingError(location, f"name one of: {', '.join(self.upstreams)}")
            if failover and failover.upstream in (None, name) and not failover.model:
                raise SettingError(
                    ("upstreams", name, "failover"), "name another upstream or a model"
                )
        for name in self.teams.keys() - {app.team for app in self.apps.values()}:
            raise SettingError(
                ("teams", name), "no app names this team; give one `team:` this name"
            )
        prices: dict[Location, PriceSettings | None] = {("fallback_price",): self.fallback_price}
        prices |= {("prices", name): price for name, price in self.prices.items()}
        for where, price in prices.items():
            if price and price.currency not in (USD.code, self.currency.code):
                remedy = f"add a top-level `currency: {{code: {price.currency}, per_usd: …}}`"
                raise SettingError((*where, "currency"), remedy)
        self._check_policies(("policies",), "", None)
        for name, app in self.apps.items():
            self._check_policies(("apps", name, "policies"), name, None)
            for scene in app.scenes:
                self._check_policies(("apps", name, "scenes", scene), name, scene)
        return self

    def _check_policies(self, location: Location, app: str, scene: str | None) -> None:
        for name, settings in self.policies_for(app, scene).items():
            try:
                settings.check()
            except ValueError as error:
                raise SettingError((*location, name), str(error)) from None

    def budgets(self) -> list[Budget]:
        owners: list[tuple[Owner, str, BudgetSettings | None]] = [
            *(("app", name, app.budget) for name, app in self.apps.items()),
            *(("team", name, team.budget) for name, team in self.teams.items()),
        ]
        return [
            budget
            for owner, name, settings in owners
            if settings
            for budget in settings.of(owner, name, self.currency)
        ]

    @property
    def issues_keys(self) -> bool:
        return any(app.issued_keys for app in self.apps.values())

    def alert_tokens_for(self, app: str) -> int:
        settings = self.apps.get(app) or AppSettings()
        preset = PRESETS[settings.preset].alert_request_tokens if settings.preset else None
        return settings.alert_request_tokens or preset or self.alerts.request_tokens

    def chain_for(self, app: str, scene: str | None = None) -> Chain:
        settings = self.apps.get(app)
        return Chain(
            self.policies_for(app, scene), self.mode, settings.user_span if settings else None
        )

    def policies_for(self, app: str, scene: str | None = None) -> dict[str, PolicySettings]:
        return {
            policy.name: _merge_layers(
                [getattr(layer, policy.name) for layer in self._layers(app, scene)]
            )
            for policy in ORDER
        }

    def _layers(self, app: str, scene: str | None) -> Iterator[Policies]:
        yield self.policies
        if settings := self.apps.get(app):
            if settings.preset:
                yield Policies.model_validate(PRESETS[settings.preset].policies)
            yield settings.policies
            if scene:
                yield settings.scenes[scene]


def _merge_layers(layers: list[PolicySettings]) -> PolicySettings:
    merged: dict[str, Any] = {}
    for layer in layers:
        given = layer.model_dump(exclude_unset=True)
        # Giving settings switches a policy on, unless an earlier layer put it in shadow.
        if given and merged.get("mode") != "shadow":
            given.setdefault("mode", "enforce")
        merged = _merge(merged, given)
    return type(layers[0]).model_validate(merged)


def _merge(lower: dict[str, Any], upper: dict[str, Any]) -> dict[str, Any]:
    return lower | {
        key: _merge(lower[key], value)
        if isinstance(value, dict) and isinstance(lower.get(key), dict)
        else value
        for key, value in upper.items()
    }
