"""Finds a model's price: in `prices`, else in the bundled table, else in `fallback_price`."""

import json
import re
from collections.abc import Iterable
from dataclasses import replace
from fnmatch import fnmatchcase

from tokenweir.config.model import Config
from tokenweir.upstreams.price_table import Listing, Rates, find_listing
from tokenweir_policies.core.costs import CacheRules, ModelInfo

# Multipliers of the standard price, for a service tier that has no listed price.
_TIER_MULTIPLIERS = {"batch": 0.5, "flex": 0.5, "priority": 2, "fast": 2, "ultrafast": 3}
# Other providers' `flex` and `priority` are not known to change the price.
_PROVIDERS_WITH_TIERS = ("openai", "azure", "anthropic", "google")
# Multipliers of the input price. The table has no 12-hour rate; its notes give these.
_ONE_HOUR_WRITE, _TWELVE_HOUR_WRITE, _EARLY_TWELVE_HOUR_WRITE = 2, 2, 2.5
_BEFORE_GPT_6_2 = re.compile(r"gpt-(?:5|6-|6\.1\b)")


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
    listing = find_listing(base_url, vendor, model)
    standard = listing.rates(now) if listing else None
    in_tier = listing.rates(now, service_tier) if listing and service_tier else standard
    name = best_match(model, config.prices)
    if name is None and in_tier:
        info = ModelInfo(
            in_tier.price,
            cache,
            long_prompt_prices=in_tier.long_prompt_prices,
            source="table",
            unit_prices=in_tier.unit_prices,
        )
    elif given := config.fallback_price if name is None else config.prices[name]:
        price = given.price(config.currency)
        if given.cache_write is None and standard and standard.price.input:
            premium = standard.price.cache_write / standard.price.input
            price = price._replace(cache_write=price.input * premium)
        info = ModelInfo(
            price,
            cache,
            has_unknown_discount=given.cached_input is None,
            is_estimate=name is None,
            source="fallback" if name is None else "config",
            unit_prices=standard.unit_prices if standard else {},
        )
    else:
        return None
    info = replace(
        info,
        context_tokens=listing.model.context_window if listing else None,
        listed_as=listing.model.id if listing else None,
        long_write_multipliers=_long_write_multipliers(model, standard),
    )
    if service_tier is None or (info.source == "table" and in_tier != standard):
        return info
    if standard and in_tier and in_tier != standard and standard.price.input:
        factor = in_tier.price.input / standard.price.input
    else:
        factor = _usual_multiplier(listing, service_tier)
    # Half price for batches is a rule that vendors publish for all their models.
    is_guess = factor != 1 and service_tier != "batch"
    return replace(info.times(factor), is_estimate=info.is_estimate or is_guess)


def discounted(info: ModelInfo, discount: float) -> ModelInfo:
    """Unlike a service tier, a negotiated discount covers fees per call too."""
    if not discount:
        return info
    units = {unit: price * (1 - discount) for unit, price in info.unit_prices.items()}
    return replace(info.times(1 - discount), unit_prices=units)


def lines_to_paste(models: Iterable[str]) -> str:
    blank = "{input: PRICE, cached_input: PRICE, cache_write: PRICE, output: PRICE}"
    lines = [f"  {json.dumps(model, ensure_ascii=False)}: {blank}" for model in models]
    return "\n".join(["prices: # USD per million tokens", *lines])


def _usual_multiplier(listing: Listing | None, tier: str) -> float:
    has_tiers = listing is None or listing.provider in _PROVIDERS_WITH_TIERS
    return _TIER_MULTIPLIERS.get(tier, 1) if has_tiers or tier == "batch" else 1


def _long_write_multipliers(model: str, listed: Rates | None) -> dict[str, float]:
    one_hour: float = _ONE_HOUR_WRITE
    if listed and listed.one_hour_write and listed.price.input:
        one_hour = listed.one_hour_write / listed.price.input
    twelve_hours = _EARLY_TWELVE_HOUR_WRITE if _BEFORE_GPT_6_2.search(model) else _TWELVE_HOUR_WRITE
    return {"cache_write_1h_tokens": one_hour, "cache_write_12h_tokens": twelve_hours}
