"""The vendors: which one serves a model, what it charges, and how to call it."""

import asyncio
import dataclasses
import functools
import ssl
import time
from typing import Any

import aiohttp
from multidict import CIMultiDict
from yarl import URL

from tokenweir.apis.registry import MESSAGES, TRANSLATIONS
from tokenweir.apis.translate.translator import Target
from tokenweir.apis.usage import usage_paths
from tokenweir.config.model import Config
from tokenweir.http.client import proxy_for
from tokenweir.http.errors import ApiError
from tokenweir.http.route import Route, read_route
from tokenweir.upstreams.kinds.anthropic import AnthropicAdapter
from tokenweir.upstreams.kinds.azure import AzureAdapter
from tokenweir.upstreams.kinds.openai import OpenAiAdapter, UpstreamRequest
from tokenweir.upstreams.prices import best_match, discounted, find_model_info
from tokenweir.upstreams.response import NETWORK_ERRORS, UpstreamResponse, network_failure
from tokenweir.upstreams.timeouts import TimeoutSweeper
from tokenweir.vendors.profiles import TRAIT_NAMES, Profile, kind_at, profile_for, vendor_at
from tokenweir_policies.core.costs import TYPICAL_CHEAP_PRICE, TYPICAL_PRICE, ModelInfo
from tokenweir_policies.core.memo import Memo
from tokenweir_policies.core.store import Store

# Some prices change with the time of day, always on a quarter of an hour.
_PRICE_PERIOD_SECONDS = 900
_CONNECT_ERRORS = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError)
_ACCEPTED_SECONDS = 1
_ADAPTERS = {"anthropic": AnthropicAdapter, "azure": AzureAdapter}


class UpstreamState:
    """The state of an upstream that survives a config reload."""

    def __init__(self) -> None:
        self.calls = TimeoutSweeper()
        self.learned = Memo[str, dict[str, Any]](2**18, lambda model, _: 400 + len(model))


class Upstream:
    def __init__(self, name: str, config: Config, state: UpstreamState | None = None) -> None:
        self.name, self.config = name, config
        self.settings = settings = config.upstreams[name]
        base = URL(settings.base_url)
        self.vendor = settings.vendor or (
            settings.kind if settings.kind in _ADAPTERS else vendor_at(base)
        )
        self._kind = settings.kind or kind_at(self.vendor, base)
        self._adapter = _ADAPTERS.get(self._kind, OpenAiAdapter)(settings)
        self.usage_paths = usage_paths(settings.usage_fields)
        self.state = state or UpstreamState()
        self._learned = self.state.learned
        self._options: dict[str, Any] = {
            "allow_redirects": False,
            "proxy": proxy_for(base),
            "timeout": aiohttp.ClientTimeout(connect=settings.timeouts.connect_seconds),
        }
        if settings.ca_file:
            self._options["ssl"] = ssl.create_default_context(cafile=settings.ca_file)
        self.profile = functools.lru_cache(1024)(self._profile)
        self._model_info = functools.lru_cache(1024)(self._find_model_info)
        prefix = str(URL(self._adapter.base_url)).rstrip("/")
        self._url = functools.lru_cache(64)(lambda path: URL(prefix + path, encoded=True))

    @property
    def named_models(self) -> list[str]:
        named = self.settings.cheap_model, *self.settings.models
        return [model for model in named if model and not set(model) & set("*?[")]

    def speaks(self, endpoint: str) -> bool:
        """False where it is not known to take Messages, which nothing translates from."""
        return endpoint != MESSAGES or self._adapter.api == MESSAGES

    def model_info(self, model: str, now: float, service_tier: str | None = None) -> ModelInfo:
        return self._model_info(model, now // _PRICE_PERIOD_SECONDS, service_tier)

    def learn(self, model: str, **traits: Any) -> None:
        """Corrects a model's profile by what the vendor has just shown."""
        self._learned.put(model, (self._learned.get(model) or {}) | traits)
        self.profile.cache_clear()
        self._model_info.cache_clear()

    async def prepare(
        self,
        route: Route,
        model: str,
        headers: CIMultiDict[str],
        body: bytes,
        store: Store | None = None,
        scope: bytes = b"",
    ) -> UpstreamRequest:
        """Translates the call if this upstream has another API, then adds the URL and key.

        A translation keeps in `store`, under the caller's `scope`, what the client may not return.
        """
        adapter, open_translator = self._adapter, None
        if body and (translate := TRANSLATIONS.get((route.endpoint, adapter.api))):
            scope += self.name.encode()
            target = Target(self.profile(model), self.settings.drop_params, store, scope)
            body, open_translator = await translate(body, target)
            route, headers = read_route(f"/v1/{adapter.api}"), headers.copy()
            headers["Content-Type"] = "application/json"
        path = adapter.path(route, model)
        return UpstreamRequest(path, adapter.authenticate(headers), body, open_translator)

    async def send(
        self, http: aiohttp.ClientSession, method: str, outgoing: UpstreamRequest
    ) -> UpstreamResponse:
        (path, headers, body, open_translator), alarm = outgoing, asyncio.Timeout(None)
        url = self._url(path)
        started = time.monotonic()
        timer = self.state.calls.begin(self.settings.timeouts, lambda: alarm.reschedule(0))
        try:
            async with alarm:
                response = await http.request(
                    method, url, headers=headers, data=body or None, **self._options
                )
        except BaseException as error:
            timer.end()
            if isinstance(error, NETWORK_ERRORS):
                # An idle connection that the vendor has closed fails at once, with nothing read.
                is_connected = not isinstance(error, _CONNECT_ERRORS)
                has_begun = is_connected and time.monotonic() - started > _ACCEPTED_SECONDS
                raise network_failure(self.name, error, has_begun=has_begun) from error
            raise
        reply = UpstreamResponse(self.name, response, timer)
        reply.open_translator = open_translator
        return reply

    def _profile(self, model: str) -> Profile:
        given = self.settings.model_dump(include=set(TRAIT_NAMES), exclude_none=True)
        if self.vendor == "anthropic" and self.settings.kind == "openai":
            given.setdefault("prompt_cache", "none")  # its OpenAI-style endpoint does not cache
        # On any cloud, Claude follows Anthropic's rules when it is called by Anthropic's API.
        vendor = "anthropic" if self._kind == "anthropic" else self.vendor
        return profile_for(vendor, model, given | (self._learned.get(model) or {}))

    def _find_model_info(self, model: str, period: float, service_tier: str | None) -> ModelInfo:
        profile = self.profile(model)
        cache, now = profile.cache, period * _PRICE_PERIOD_SECONDS
        found = find_model_info(
            self.config, self.settings.base_url, self.vendor, model, cache, now, service_tier
        )
        typical = TYPICAL_CHEAP_PRICE if model == self.settings.cheap_model else TYPICAL_PRICE
        model_info = found or ModelInfo(typical, cache, is_known=False)
        model_info = discounted(model_info, self.settings.discount)
        return dataclasses.replace(model_info, traits=profile.traits)


class Upstreams:
    def __init__(self, config: Config, before: "Upstreams | None" = None) -> None:
        known = {(e.name, e.settings.base_url): e.state for e in (before.all if before else ())}
        self.named = {
            name: Upstream(name, config, known.get((name, settings.base_url)))
            for name, settings in config.upstreams.items()
        }
        self.all: list[Upstream] = list(self.named.values())
        self._by_pattern = {name: each for each in self.all for name in each.settings.models}
        self.default = self._by_pattern.get("*", self.all[0])
        """Serves requests that name no model."""
        self.serving = functools.lru_cache(1024)(self._serving)

    def _serving(self, model: str) -> Upstream:
        if (pattern := best_match(model, self._by_pattern)) is None:
            message = f"No upstream serves the model `{model}`."
            raise ApiError(404, "model_not_found", message, "model")
        return self._by_pattern[pattern]
