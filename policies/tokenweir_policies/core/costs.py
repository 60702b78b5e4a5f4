"""The cost model that every policy and the accounts share. Money is in billionths of a dollar."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from tokenweir_policies.core.traits import DEFAULT_TRAITS, ModelTraits

NANOS_PER_USD = 10**9
FLEX_PRICE_SHARE = 0.5

CacheMode = Literal["none", "automatic", "markers"]
PriceSource = Literal["config", "table", "fallback"]


class Usage(NamedTuple):
    """Tokens of one call. `cached` and `written` are parts of `input`; `reasoning` of `output`."""

    input: int = 0
    cached: int = 0
    written: int = 0
    output: int = 0
    reasoning: int = 0


class Price(NamedTuple):
    """Billionths of a dollar per token."""

    input: float
    cached_input: float
    cache_write: float
    output: float

    @classmethod
    def per_million(
        cls, input: float, cached_input: float | None, cache_write: float | None, output: float
    ) -> "Price":
        """From dollars per million tokens. A cache price that is not given is the input price."""
        usd = (input, cached_input, cache_write, output)
        return cls(*(1000 * (input if value is None else value) for value in usd))


# Defaults for a model with no known price. Policies use them, but the ledger never does.
_TYPICAL_DISCOUNT = 0.1
TYPICAL_PRICE = Price.per_million(2, 0.2, 2.5, 10)
TYPICAL_CHEAP_PRICE = Price.per_million(0.2, 0.02, 0.25, 1)
_COUNTING_MARGIN = 0.75


class CacheRules(NamedTuple):
    mode: CacheMode = "automatic"
    min_tokens: int = 1024
    lifetime_seconds: float = 1800
    can_be_skipped: bool = False
    """A request can tell the vendor not to write it to the cache."""
    takes_breakpoints: bool = False
    """The vendor caches by itself, and also wherever a request puts a breakpoint."""

    longer_lifetime: str = ""
    """What a marker can ask for at a higher price, such as `1h`."""
    min_output_tokens: int = 16
    """The lowest output cap that the vendor takes. At 0, a call only reads and renews the cache."""

    @property
    def min_counted_tokens(self) -> float:
        """The minimum by our count. The vendor's tokenizer may count more."""
        return self.min_tokens * _COUNTING_MARGIN


@dataclass(frozen=True, slots=True)
class ModelInfo:
    """What one model costs at one upstream, and the traits that affect its cost."""

    price: Price
    cache: CacheRules
    is_known: bool = True
    long_prompt_prices: tuple[tuple[int, Price], ...] = ()
    """Prices for the whole call above each prompt length in tokens, in ascending order."""
    context_tokens: int | None = None
    has_unknown_discount: bool = False
    """No cached price was given. Decisions then assume a typical one, which is the safer guess."""
    is_estimate: bool = False
    """The price is the fallback price, or that of a service tier which has none listed."""
    traits: ModelTraits = DEFAULT_TRAITS
    source: PriceSource | None = None
    listed_as: str | None = None
    """The model's name in the price table, which its aliases share."""
    unit_prices: Mapping[str, float] = field(default_factory=dict, hash=False)
    """For units that have a price of their own, such as audio tokens and web searches."""
    long_write_multipliers: Mapping[str, float] = field(default_factory=dict, hash=False)
    """Of the input price, for each unit that is a cache write with a longer lifetime."""

    @property
    def if_known(self) -> "ModelInfo | None":
        return self if self.is_known else None

    def price_at(self, prompt_tokens: float) -> Price:
        price = self.price
        for threshold, higher in self.long_prompt_prices:
            if prompt_tokens > threshold:
                price = higher
        return price

    def repriced(self, change: Callable[[Price], Price]) -> "ModelInfo":
        """With `change` made to the price at every prompt length."""
        longer = tuple((start, change(price)) for start, price in self.long_prompt_prices)
        return replace(self, price=change(self.price), long_prompt_prices=longer)

    def times(self, factor: float) -> "ModelInfo":
        """With every token's price multiplied. Fees per call stay as they are."""
        if factor == 1:
            return self
        units = {
            unit: price * factor if unit.endswith("_tokens") else price
            for unit, price in self.unit_prices.items()
        }
        scaled = self.repriced(lambda price: Price(*(factor * each for each in price)))
        return replace(scaled, unit_prices=units)

    def with_lifetime(self, lifetime: str) -> "ModelInfo":
        """At the write price of a cache lifetime that a request can ask for."""
        if not (factor := self.long_write_multipliers.get(f"cache_write_{lifetime}_tokens")):
            return self
        return self.repriced(lambda p: p._replace(cache_write=max(p.cache_write, factor * p.input)))

    def bill(self, usage: Usage) -> int:
        price = self.price_at(usage.input)
        return round(
            (usage.input - usage.cached - usage.written) * price.input
            + usage.cached * price.cached_input
            + usage.written * price.cache_write
            + usage.output * price.output
        )

    @property
    def rewards_reuse(self) -> bool:
        is_cheaper = self.has_unknown_discount or self.price.cached_input < self.price.input
        return self.cache.mode != "none" and is_cheaper

    @property
    def read_price(self) -> float:
        price = self.price
        return price.input * _TYPICAL_DISCOUNT if self.has_unknown_discount else price.cached_input

    @property
    def charges_for_writes(self) -> bool:
        return self.price.cache_write > self.price.input

    def prompt_cost(self, tokens: float, reused: float, *, cached: bool) -> float:
        """The price of a prompt whose first `reused` tokens the vendor saw a moment ago.

        `cached` says whether the vendor's cache applies to this request at all.
        """
        price = self.price_at(tokens)
        if not cached or tokens < self.cache.min_tokens:
            return tokens * price.input
        read = min(reused, tokens) if reused >= self.cache.min_tokens else 0
        read_price = (
            price.input * _TYPICAL_DISCOUNT if self.has_unknown_discount else price.cached_input
        )
        return read * read_price + (tokens - read) * price.cache_write


def seconds_of(lifetime: str) -> int:
    """Of a cache lifetime such as `5m` or `1h`. 0 for none."""
    return int(lifetime[:-1]) * (3600 if lifetime.endswith("h") else 60) if lifetime else 0
