"""Every setting in config.yaml. The descriptions here become docs/settings.md."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, SecretStr, create_model, model_validator

from tokenweir.config.presets import PRESETS
from tokenweir_policies.chain import ORDER, Chain
from tokenweir_policies.contract import Mode, PolicySettings, Settings, UserSpan
from tokenweir_policies.costs import CacheMode

DEFAULT_APP = "default"

Location = tuple[str | int, ...]


class SettingError(ValueError):
    """A mistake that involves several settings, and the one to point at."""

    def __init__(self, location: Location, message: str) -> None:
        super().__init__(message)
        self.location = location


def _check_base_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("write a full URL, such as https://api.openai.com/v1")
    if parts.username or parts.query or parts.fragment or " " in url:
        raise ValueError("write only the scheme, host and path; a key belongs in api_key")
    if parts.path.rstrip("/").endswith("/chat/completions"):
        raise ValueError("leave /chat/completions off the end")
    return url.rstrip("/")


def _check_name(name: str) -> str:
    if not 0 < len(name) <= 64 or not all(char.isalnum() or char in "_-." for char in name):
        raise ValueError("use up to 64 letters, digits, dots, hyphens and underscores in a name")
    return name


def _check_secret(secret: SecretStr) -> SecretStr:
    value = secret.get_secret_value().strip()
    if not value or not value.isascii() or not value.isprintable():
        raise ValueError("a key must be one line of ASCII text, and not empty")
    if value.startswith("sha256:") and not re.fullmatch(r"sha256:[0-9a-fA-F]{64}", value):
        raise ValueError("write all 64 hexadecimal digits after sha256:")
    return SecretStr(value)


Name = Annotated[str, AfterValidator(_check_name)]
Secret = Annotated[SecretStr, AfterValidator(_check_secret)]
Money = Annotated[float, Field(ge=0, le=1e9)]

if TYPE_CHECKING:
    Policies = Settings
else:
    Policies = create_model(
        "Policies",
        __base__=Settings,
        **{policy.name: (policy.settings_type, policy.settings_type()) for policy in ORDER},
    )


class UpstreamSettings(Settings):
    base_url: Annotated[str, AfterValidator(_check_base_url)]
    """The vendor's base URL, as its own SDK would take it."""
    api_key: Secret | None = None
    """The vendor's key. Without one, each caller's own key is forwarded."""
    models: list[str] = Field(default=["*"], min_length=1)
    """Requested models that go here. An exact name wins, then the longest pattern."""
    cheap_model: str | None = None
    """Takes chit-chat and writes summaries. Without one, the request's own model does both."""
    prompt_cache: CacheMode | None = None
    """How the vendor caches prompts. By default, what is known of the vendor and model."""
    cache_min_tokens: int | None = Field(default=None, ge=0)
    """The shortest prefix that the vendor caches, if not the known one."""
    cache_lifetime_seconds: float | None = Field(default=None, gt=0)
    """How long the vendor keeps an unused prefix, if not the known time."""


class PriceSettings(Settings):
    input: Money
    """Per million tokens."""
    output: Money
    """Per million tokens."""
    cached_input: Money | None = None
    """Per million tokens read from the vendor's cache. Without it they are booked at the input
    price, while policies assume a typical discount."""
    cache_write: Money | None = None
    """Per million tokens written to it, in all. By default, the input price."""


class AppSettings(Settings):
    team: str | None = None
    """Who pays."""
    keys: list[Secret] = Field(default_factory=list)
    """Keys that this app calls with, as they are or as `sha256:HEX`. They are never forwarded."""
    preset: Literal["support"] | None = None
    """A bundle of policy settings, laid over the top-level ones."""
    user_span: UserSpan | None = None
    """Where the user's words lie in a message. Intents, routing and tidying then use only those."""
    policies: Policies = Policies()
    """Laid over the top-level policies and the preset."""
    scenes: dict[Name, Policies] = Field(default_factory=dict)
    """Laid over the app's policies, for requests with that `x-tokenweir-scene` header."""


class Config(Settings):
    upstreams: dict[Name, UpstreamSettings] = Field(min_length=1)
    """The vendors, by a name of your choice."""
    mode: Mode = "enforce"
    """`shadow` changes no prompt and reports what would be saved. `off` only relays and counts.
    Both still ask for a stream's usage."""
    data_dir: Path = Path(".tokenweir")
    """Where state is kept. A relative path starts at the config file's folder."""
    admin_token: Secret | None = None
    """Bearer token for `/metrics`. Off loopback, that page is closed without one."""
    max_body_mb: float = Field(default=64, gt=0)
    """The largest request, after decompression."""
    state_mb: float = Field(default=128, ge=1)
    """Room for conversation records and summaries. Past it, the longest unused go."""
    state_idle_hours: float = Field(default=24, gt=0)
    """How long an unused record or summary is kept."""
    log_requests: bool = True
    """Writes one JSON line per request to standard output."""
    prices: dict[str, PriceSettings] = Field(default_factory=dict)
    """Prices in USD by model name or pattern, over the bundled table."""
    policies: Policies = Policies()
    """For every app."""
    apps: dict[Name, AppSettings] = Field(default_factory=dict)
    """Apps, each reached at `/apps/NAME/v1` or by its key."""
    default_app: str = DEFAULT_APP
    """The app that plain `/v1` calls belong to."""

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
        servers: dict[str, str] = {}
        for name, upstream in self.upstreams.items():
            for pattern in upstream.models:
                if (first := servers.setdefault(pattern, name)) != name:
                    raise SettingError(
                        ("upstreams", name, "models"),
                        f"`{pattern}` already goes to {first}; list the models that go here",
                    )
            if upstream.api_key and not owners:
                raise SettingError(
                    ("upstreams", name, "api_key"),
                    "anyone who reaches the proxy could spend this key; add an app with `keys`, "
                    "or remove api_key to forward each caller's own",
                )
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

    def chain_for(self, app: str, scene: str | None = None) -> Chain:
        settings = self.apps.get(app)
        return Chain(
            self.policies_for(app, scene), self.mode, settings.user_span if settings else None
        )

    def policies_for(self, app: str, scene: str | None = None) -> dict[str, PolicySettings]:
        return {
            policy.name: _overlay(
                [getattr(layer, policy.name) for layer in self._layers(app, scene)]
            )
            for policy in ORDER
        }

    def _layers(self, app: str, scene: str | None) -> Iterator[Policies]:
        yield self.policies
        if settings := self.apps.get(app):
            if settings.preset:
                yield Policies.model_validate(PRESETS[settings.preset])
            yield settings.policies
            if scene:
                yield settings.scenes[scene]


def _overlay(layers: list[PolicySettings]) -> PolicySettings:
    merged: dict[str, Any] = {}
    for layer in layers:
        given = layer.model_dump(exclude_unset=True)
        # Giving settings switches a policy on, but never ends a trial in shadow.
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
