"""Finds a model's price: in the config, else in the table that genai-prices bundles."""

import contextlib
import dataclasses
import json
from collections.abc import Iterable
from datetime import UTC, datetime
from decimal import Decimal
from fnmatch import fnmatchcase

from genai_prices.data_snapshot import get_snapshot
from genai_prices.types import ModelInfo as ListedModel
from genai_prices.types import ModelPrice, TieredPrices

from tokenweir.config.model import Config
from tokenweir_policies.core.costs import CacheRules, ModelInfo, Price

_PRICE_KEYS = ("input_mtok", "cache_read_mtok", "cache_write_mtok", "output_mtok")
# Multipliers of the standard price, for a service tier that has no listed price.
_TIER_MULTIPLIERS: dict[str | None, float] = {"batch": 0.5, "flex": 0.5, "priority": 2, "fast": 2}
_PROVIDERS_WITH_TIERS = ("openai", "azure", None)


def best_match(model: str, patterns: Iterable[str]) -> str | None:
    """An exact name wins, then the longest pattern."""
    matches = [pattern for pattern in patterns if pattern == model or fnmatchcase(model, pattern)]
    return max(matches, key=lambda pattern: (pattern == model, len(pattern)), default=None)


def find_model_info(
    config: Config,
    base_url: str,
    vendor: str,
    model: str,
    cache: CacheRules,
    now: float,
    service_tier: str | None,
) -> ModelInfo | None:
    provider, listed = _listed_model(base_url, model)
    moment = datetime.fromtimestamp(now, UTC)
    window = listed.context_window if listed else None
    multiplier = _TIER_MULTIPLIERS.get(service_tier) if provider in _PROVIDERS_WITH_TIERS else None
    if (name := best_match(model, config.prices)) is not None:
        given = config.prices[name]
        own = given.price(config.currency)
        return _multiplied(
            ModelInfo(own, cache, True, (), window, given.cached_input is None), multiplier
        )
    if listed is None:
        return None
    prices = listed.get_prices(moment, {"service_tier": service_tier} if service_tier else None)
    if getattr(prices, "input_mtok", None) is None:
        return None
    if prices != listed.get_prices(moment):
        multiplier = None
    thresholds = {
        tier.start
        for key in _PRICE_KEYS
        if isinstance(price := getattr(prices, key, None), TieredPrices)
        for tier in price.tiers
    }
    long_prompts = tuple((start, _price_above(prices, start)) for start in sorted(thresholds))
    return _multiplied(
        ModelInfo(_price_above(prices, 0), cache, True, long_prompts, window), multiplier
    )


def lines_to_paste(models: Iterable[str]) -> str:
    blank = "{input: PRICE, cached_input: PRICE, output: PRICE}"
    lines = [f"  {json.dumps(model, ensure_ascii=False)}: {blank}" for model in models]
    return "\n".join(["prices: # USD per million tokens", *lines])


def _multiplied(model_info: ModelInfo, factor: float | None) -> ModelInfo:
    if factor is None:
        return model_info
    prices = ((0, model_info.price), *model_info.long_prompt_prices)
    (_, price), *longer = [(start, Price(*(factor * p for p in each))) for start, each in prices]
    return dataclasses.replace(
        model_info, price=price, long_prompt_prices=tuple(longer), is_estimate=True
    )


def _listed_model(base_url: str, model: str) -> tuple[str | None, ListedModel | None]:
    """Looks the model up at the URL's vendor, or at the model's maker if the URL is unknown."""
    table = get_snapshot()
    url: str | None = base_url
    try:
        table.find_provider(None, None, url)
    except LookupError:
        url = None
    with contextlib.suppress(LookupError):
        provider, listed = table.find_provider_model(model, None, None, url)
        return provider.id, listed
    return None, None


def _price_above(prices: ModelPrice, tokens: int) -> Price:
    input, cached, written, output = (
        _at(getattr(prices, key, None), tokens) for key in _PRICE_KEYS
    )
    return Price.per_million(input or 0, cached, written, output or 0)


def _at(price: Decimal | TieredPrices | None, tokens: int) -> float | None:
    if isinstance(price, TieredPrices):
        price = [price.base, *(tier.price for tier in price.tiers if tier.start <= tokens)][-1]
    return None if price is None else float(price)
