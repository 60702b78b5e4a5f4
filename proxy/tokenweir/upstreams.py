"""The vendors: which one serves a model, what it charges, and how to call it."""

import functools
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import aiohttp
from multidict import CIMultiDict
from yarl import URL

from tokenweir.config.model import Config, PriceSettings, UpstreamSettings
from tokenweir.errors import ApiError
from tokenweir.prices import best_match, find_tariff
from tokenweir.vendors import MARKED_CACHE, Profile, profile_for
from tokenweir_policies.costs import TYPICAL_CHEAP_PRICE, TYPICAL_PRICE, Tariff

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
    def __init__(
        self, name: str, settings: UpstreamSettings, prices: Mapping[str, PriceSettings]
    ) -> None:
        self.name, self.settings, self._prices = name, settings, prices
        self._base = URL(settings.base_url)
        self.profile = functools.lru_cache(1024)(self._profile)
        self._tariff = functools.lru_cache(1024)(self._find_tariff)
        prefix = str(self._base).rstrip("/")
        self._url = functools.lru_cache(64)(lambda tail: URL(prefix + tail, encoded=True))

    def tariff(self, model: str, now: float, service_tier: str | None = None) -> Tariff:
        return self._tariff(model, now // _PRICE_PERIOD_SECONDS, service_tier)

    async def send(
        self,
        http: aiohttp.ClientSession,
        method: str,
        tail: str,
        headers: CIMultiDict[str],
        body: bytes | None,
    ) -> aiohttp.ClientResponse:
        """`tail` is the path after the base URL with its query, as the client encoded them."""
        url = self._url(tail)
        with self.failures():
            return await http.request(
                method, url, headers=headers, data=body, allow_redirects=False
            )

    @contextmanager
    def failures(self) -> Iterator[None]:
        """Turns network errors into refusals. Theirs would show clients the upstream's address."""
        try:
            yield
        except TimeoutError as error:
            message = f"The upstream `{self.name}` did not answer in time."
            raise ApiError(504, "upstream_timeout", message) from error
        except aiohttp.ClientError as error:
            message = f"The call to the upstream `{self.name}` failed ({type(error).__name__})."
            raise ApiError(502, "upstream_failed", message) from error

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
        return profile._replace(cache=profile.cache._replace(**overrides))

    def _find_tariff(self, model: str, period: float, service_tier: str | None) -> Tariff:
        cache, now = self.profile(model).cache, period * _PRICE_PERIOD_SECONDS
        found = find_tariff(self._prices, self.settings.base_url, model, cache, now, service_tier)
        typical = TYPICAL_CHEAP_PRICE if model == self.settings.cheap_model else TYPICAL_PRICE
        return found or Tariff(typical, cache, is_known=False)


class Upstreams:
    def __init__(self, config: Config) -> None:
        self.all = [Upstream(name, each, config.prices) for name, each in config.upstreams.items()]
        self._by_pattern = {name: each for each in self.all for name in each.settings.models}
        self.default = self._by_pattern.get("*", self.all[0])
        """Serves requests that name no model."""
        self.serving = functools.lru_cache(1024)(self._serving)

    def _serving(self, model: str) -> Upstream:
        if (pattern := best_match(model, self._by_pattern)) is None:
            message = f"No upstream serves the model `{model}`."
            raise ApiError(404, "model_not_found", message, "model")
        return self._by_pattern[pattern]
