"""Reads the price table that genai-prices bundles."""

import functools
import re
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import NamedTuple

from genai_prices.data_snapshot import find_provider_by_id, get_snapshot
from genai_prices.types import ModelInfo as ListedModel
from genai_prices.types import ModelPrice, TieredPrices

from tokenweir_policies.core.costs import NANOS_PER_USD, Price

_TOKEN_KEYS = ("input_mtok", "cache_read_mtok", "cache_write_mtok", "output_mtok")
# Each unit's key in the table, and how many units that price buys.
_UNIT_KEYS = {
    "input_audio_tokens": ("input_audio_mtok", 10**6),
    "input_image_tokens": ("input_image_mtok", 10**6),
    "input_video_tokens": ("input_video_mtok", 10**6),
    "cache_image_read_tokens": ("cache_image_read_mtok", 10**6),
    "output_audio_tokens": ("output_audio_mtok", 10**6),
    "output_image_tokens": ("output_image_mtok", 10**6),
    "web_searches": ("web_searches_kcount", 1000),
    "storage_searches": ("storage_searches_kcount", 1000),
    "code_executions": ("code_executions_kcount", 1000),
    "requests": ("requests_kcount", 1000),
}
# The table files these tiers under other names too.
_TIER_CONTEXTS = {"batch": {"processing": "batch"}, "fast": {"speed": "fast"}}
# The table cannot express days of the week. These providers are off-peak all weekend from a date.
_OFF_PEAK_WEEKENDS = {"deepseek": date(2026, 8, 23)}
_OFF_PEAK_HOUR, _SATURDAY = 20, 5


class Rates(NamedTuple):
    price: Price
    long_prompt_prices: tuple[tuple[int, Price], ...]
    unit_prices: dict[str, float]
    one_hour_write: float | None


class Listing(NamedTuple):
    provider: str
    model: ListedModel

    def rates(self, now: float, tier: str | None = None) -> Rates | None:
        """None if the model is not priced by the token."""
        moment = datetime.fromtimestamp(now, UTC)
        since = _OFF_PEAK_WEEKENDS.get(self.provider)
        if since and moment.date() >= since and moment.weekday() >= _SATURDAY:
            moment = moment.replace(hour=_OFF_PEAK_HOUR)
        context = {"service_tier": tier, **_TIER_CONTEXTS.get(tier, {})} if tier else None
        prices = self.model.get_prices(moment, context)
        if prices.input_mtok is None:
            return None
        thresholds = {
            step.start
            for key in _TOKEN_KEYS
            if isinstance(price := getattr(prices, key), TieredPrices)
            for step in price.tiers
        }
        units = {
            unit: usd * NANOS_PER_USD / per
            for unit, (key, per) in _UNIT_KEYS.items()
            if (usd := _at(getattr(prices, key, None), 0)) is not None
        }
        one_hour = _at(prices.cache_write_1h_mtok, 0)
        return Rates(
            _price_above(prices, 0),
            tuple((start, _price_above(prices, start)) for start in sorted(thresholds)),
            units,
            one_hour and 1000 * one_hour,
        )


@functools.lru_cache(1024)
def find_listing(base_url: str, vendor: str, model: str) -> Listing | None:
    """Looks at the URL's provider. At an unknown URL: at the vendor, then at the model's maker.

    The library's own look-up remembers every name that it misses, and callers choose the names.
    """
    providers, name = get_snapshot().providers, model.lower()
    at_url = next((each for each in providers if re.match(each.api_pattern, base_url)), None)
    likely = [
        find_provider_by_id(providers, vendor),
        next((p for p in providers if p.model_match and p.model_match.is_match(name)), None),
        # Not all of OpenAI's names say whose they are, as with `text-embedding-3-small`.
        find_provider_by_id(providers, "openai"),
    ]
    for provider in filter(None, [at_url] if at_url else likely):
        if listed := provider.find_model(name, all_providers=providers):
            return Listing(provider.id, listed)
    return None


def _price_above(prices: ModelPrice, tokens: int) -> Price:
    input, cached, written, output = (_at(getattr(prices, key), tokens) for key in _TOKEN_KEYS)
    return Price.per_million(input or 0, cached, written, output or 0)


def _at(price: Decimal | TieredPrices | None, tokens: int) -> float | None:
    if isinstance(price, TieredPrices):
        price = [price.base, *(tier.price for tier in price.tiers if tier.start <= tokens)][-1]
    return None if price is None else float(price)
