"""The vendors: which one serves a model, what it charges, and how to call it."""

import dataclasses
import functools
import ssl
from typing import Any

import aiohttp
from multidict import CIMultiDict
from yarl import URL

from tokenweir.config.model import Config
from tokenweir.errors import ApiError
from tokenweir.outbound import proxy_for
from tokenweir.prices import best_match, find_tariff
from tokenweir.reply import NETWORK_ERRORS, Reply, network_failure
from tokenweir.vendors import MARKED_CACHE, Profile, profile_for
from tokenweir_policies.costs import TYPICAL_CHEAP_PRICE, TYPICAL_PRICE, Tariff
from tokenweir_policies.memo import Memo

# Some prices change with the time of day, always on a quarter of an hour.
_PRICE_PERIOD_SECONDS = 900


class Dealings:
    """What a reload must not forget about an upstream."""

    def __init__(self) -> None:
        self.calls = 0
        """In flight."""
        self.learned = Memo[str, dict[str, Any]](2**18, lambda model, _: 400 + len(model))

    def end_call(self) -> None:
        self.calls -= 1


class Upstream:
    def __init__(self, name: str, config: Config, dealings: Dealings | None = None) -> None:
        self.name, self._config = name, config
        self.settings = settings = config.upstreams[name]
        self._base = URL(settings.base_url)
        self.dealings = dealings or Dealings()
        self._learned, waits = self.dealings.learned, settings.timeouts
        self._options: dict[str, Any] = {
            "allow_redirects": False,
            "proxy": proxy_for(self._base),
            "timeout": aiohttp.ClientTimeout(
                waits.total_seconds, waits.connect_seconds, waits.first_byte_seconds
            ),
        }
        if settings.ca_file:
            self._options["ssl"] = ssl.create_default_context(cafile=settings.ca_file)
        self.profile = functools.lru_cache(1024)(self._profile)
        self._tariff = functools.lru_cache(1024)(self._find_tariff)
        prefix = str(self._base).rstrip("/")
        self._url = functools.lru_cache(64)(lambda tail: URL(prefix + tail, encoded=True))

    def tariff(self, model: str, now: float, service_tier: str | None = None) -> Tariff:
        return self._tariff(model, now // _PRICE_PERIOD_SECONDS, service_tier)

    def learn(self, model: str, **traits: Any) -> None:
        """Corrects a model's profile by what the vendor has just shown."""
        self._learned.put(model, (self._learned.get(model) or {}) | traits)
        self.profile.cache_clear()
        self._tariff.cache_clear()

    async def send(
        self,
        http: aiohttp.ClientSession,
        method: str,
        tail: str,
        headers: CIMultiDict[str],
        body: bytes | None,
    ) -> Reply:
        """`tail` is the path after the base URL with its query, as the client encoded them."""
        url, dealings = self._url(tail), self.dealings
        if key := self.settings.api_key:
            headers = CIMultiDict(headers, Authorization=f"Bearer {key.get_secret_value()}")
        dealings.calls += 1
        try:
            response = await http.request(method, url, headers=headers, data=body, **self._options)
        except BaseException as error:
            dealings.end_call()
            if isinstance(error, NETWORK_ERRORS):
                raise network_failure(self.name, error) from error
            raise
        return Reply(self.name, response, self.settings.timeouts.idle_seconds, dealings.end_call)

    def _profile(self, model: str) -> Profile:
        profile, settings = profile_for(self._base.host or "", model), self.settings
        given = {
            "mode": settings.prompt_cache,
            "min_tokens": settings.cache_min_tokens,
            "lifetime_seconds": settings.cache_lifetime_seconds,
        }
        if settings.prompt_cache == "markers" != profile.cache.mode:
            profile = profile._replace(cache=MARKED_CACHE)
        overrides: dict[str, Any] = {key: v for key, v in given.items() if v is not None}
        learned = self._learned.get(model) or {}
        return profile._replace(cache=profile.cache._replace(**overrides), **learned)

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
