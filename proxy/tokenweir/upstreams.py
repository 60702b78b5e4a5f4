"""The vendors: which one serves a model, what it charges, and how to call it."""

import asyncio
import dataclasses
import functools
import ssl
from typing import Any

import aiohttp
from yarl import URL

from tokenweir.config.model import Config
from tokenweir.dialects.metering import usage_paths
from tokenweir.errors import ApiError
from tokenweir.in_flight import InFlight
from tokenweir.outbound import proxy_for
from tokenweir.prices import best_match, find_tariff
from tokenweir.reply import NETWORK_ERRORS, Reply, network_failure
from tokenweir.transports.anthropic.transport import AnthropicTransport
from tokenweir.transports.azure import AzureTransport
from tokenweir.transports.openai import OpenAiTransport, Outgoing
from tokenweir.vendors import Profile, profile_for, vendor_at
from tokenweir_policies.costs import TYPICAL_CHEAP_PRICE, TYPICAL_PRICE, Tariff
from tokenweir_policies.memo import Memo

# Some prices change with the time of day, always on a quarter of an hour.
_PRICE_PERIOD_SECONDS = 900
_TRANSPORTS = {"anthropic": AnthropicTransport, "azure": AzureTransport}


class Dealings:
    """What a reload must not forget about an upstream."""

    def __init__(self) -> None:
        self.calls = InFlight()
        self.learned = Memo[str, dict[str, Any]](2**18, lambda model, _: 400 + len(model))


class Upstream:
    def __init__(self, name: str, config: Config, dealings: Dealings | None = None) -> None:
        self.name, self._config = name, config
        self.settings = settings = config.upstreams[name]
        base = URL(settings.base_url)
        self.vendor = settings.vendor or (
            settings.kind if settings.kind in _TRANSPORTS else vendor_at(base)
        )
        self.transport = _TRANSPORTS.get(settings.kind or self.vendor, OpenAiTransport)(settings)
        self.usage_paths = usage_paths(settings.usage_fields)
        self.dealings = dealings or Dealings()
        self._learned = self.dealings.learned
        self._options: dict[str, Any] = {
            "allow_redirects": False,
            "proxy": proxy_for(base),
            "timeout": aiohttp.ClientTimeout(connect=settings.timeouts.connect_seconds),
        }
        if settings.ca_file:
            self._options["ssl"] = ssl.create_default_context(cafile=settings.ca_file)
        self.profile = functools.lru_cache(1024)(self._profile)
        self._tariff = functools.lru_cache(1024)(self._find_tariff)
        prefix = str(URL(self.transport.base_url)).rstrip("/")
        self._url = functools.lru_cache(64)(lambda tail: URL(prefix + tail, encoded=True))

    @property
    def named_models(self) -> list[str]:
        named = self.settings.cheap_model, *self.settings.models
        return [model for model in named if model and not set(model) & set("*?[")]

    def tariff(self, model: str, now: float, service_tier: str | None = None) -> Tariff:
        return self._tariff(model, now // _PRICE_PERIOD_SECONDS, service_tier)

    def learn(self, model: str, **traits: Any) -> None:
        """Corrects a model's profile by what the vendor has just shown."""
        self._learned.put(model, (self._learned.get(model) or {}) | traits)
        self.profile.cache_clear()
        self._tariff.cache_clear()

    async def send(self, http: aiohttp.ClientSession, method: str, outgoing: Outgoing) -> Reply:
        (tail, headers, body, translator), alarm = outgoing, asyncio.Timeout(None)
        url = self._url(tail)
        watch = self.dealings.calls.begin(self.settings.timeouts, lambda: alarm.reschedule(0))
        try:
            async with alarm:
                response = await http.request(
                    method, url, headers=headers, data=body or None, **self._options
                )
        except BaseException as error:
            watch.end()
            if isinstance(error, NETWORK_ERRORS):
                raise network_failure(self.name, error) from error
            raise
        reply = Reply(self.name, response, watch)
        if translator:
            reply.translator = translator(reply.status, reply.is_stream)
        return reply

    def _profile(self, model: str) -> Profile:
        given = self.settings.model_dump(include=set(Profile._fields), exclude_none=True)
        if self.vendor == "anthropic" and self.settings.kind == "openai":
            given.setdefault("prompt_cache", "none")  # its OpenAI-style endpoint does not cache
        return profile_for(self.vendor, model, given | (self._learned.get(model) or {}))

    def _find_tariff(self, model: str, period: float, service_tier: str | None) -> Tariff:
        profile = self.profile(model)
        cache, now = profile.cache, period * _PRICE_PERIOD_SECONDS
        found = find_tariff(self._config, self.settings.base_url, model, cache, now, service_tier)
        typical = TYPICAL_CHEAP_PRICE if model == self.settings.cheap_model else TYPICAL_PRICE
        tariff = found or Tariff(typical, cache, is_known=False)
        return dataclasses.replace(
            tariff, reasons=profile.reasons, takes_effort=profile.takes_effort
        )


class Upstreams:
    def __init__(self, config: Config, before: "Upstreams | None" = None) -> None:
        known = {(e.name, e.settings.base_url): e.dealings for e in (before.all if before else ())}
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
