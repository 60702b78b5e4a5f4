"""The vendors: which one serves a model, what it charges, and how to call it."""

import dataclasses
import functools
from typing import Any

import aiohttp
from multidict import CIMultiDict
from yarl import URL

from tokenweir.config.model import Config
from tokenweir.errors import ApiError
from tokenweir.prices import best_match, find_tariff
from tokenweir.reply import NETWORK_ERRORS, Reply, network_failure
from tokenweir.vendors import MARKED_CACHE, Profile, profile_for
from tokenweir_policies.costs import TYPICAL_CHEAP_PRICE, TYPICAL_PRICE, Tariff
from tokenweir_policies.memo import Memo

# Some prices change with the time of day, always on a quarter of an hour.
_PRICE_PERIOD_SECONDS = 900


def open_session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        # No limit on connections: calls take minutes, and must not queue behind each other.
        connector=aiohttp.TCPConnector(limit=0),
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(total=None, sock_connect=10, sock_read=1800),
        skip_auto_headers=("Content-Type",),
        max_line_size=65_536,
        max_field_size=65_536,
    )


class Upstream:
    def __init__(self, name: str, config: Config) -> None:
        self.name, self._config = name, config
        self.settings = settings = config.upstreams[name]
        self._base = URL(settings.base_url)
        self._learned = Memo[str, dict[str, Any]](2**18, lambda model, _: 400 + len(model))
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
        url = self._url(tail)
        try:
            response = await http.request(
                method, url, headers=headers, data=body, allow_redirects=False
            )
        except NETWORK_ERRORS as error:
            raise network_failure(self.name, error) from error
        return Reply(self.name, response)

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
    def __init__(self, config: Config) -> None:
        self.all = [Upstream(name, config) for name in config.upstreams]
        self._by_pattern = {name: each for each in self.all for name in each.settings.models}
        self.default = self._by_pattern.get("*", self.all[0])
        """Serves requests that name no model."""
        self.serving = functools.lru_cache(1024)(self._serving)

    def _serving(self, model: str) -> Upstream:
        if (pattern := best_match(model, self._by_pattern)) is None:
            message = f"No upstream serves the model `{model}`."
            raise ApiError(404, "model_not_found", message, "model")
        return self._by_pattern[pattern]
