"""Settings for prices, currency and budgets."""

from typing import Literal, NamedTuple

from pydantic import Field

from tokenweir.config.fields import Money
from tokenweir_policies.core.costs import NANOS_PER_USD, Price
from tokenweir_policies.core.settings import Settings

Period = Literal["daily", "monthly"]
PERIODS: tuple[Period, ...] = "daily", "monthly"
Owner = Literal["app", "team", "user"]


class Currency(Settings):
    code: str = Field(pattern="^[A-Z]{3}$")
    """Such as `CNY`."""
    per_usd: float = Field(gt=0, le=1e9)
    """Units of this currency per US dollar. Past days keep the rate that they had."""


USD = Currency(code="USD", per_usd=1)


class PriceSettings(Settings):
    input: Money
    """Per million input tokens."""
    output: Money
    """Per million output tokens."""
    cached_input: Money | None = None
    """Per million tokens read from the vendor's cache. Without it they are booked at the input
    price, while policies assume a typical discount."""
    cache_write: Money | None = None
    """The full price per million tokens written to the cache. By default, the input price times
    the premium that the bundled table lists for the model, if any."""
    currency: str = "USD"
    """`USD`, or the code of the top-level `currency`."""

    def price(self, currency: Currency) -> Price:
        given = Price.per_million(self.input, self.cached_input, self.cache_write, self.output)
        rate = 1 if self.currency == USD.code else currency.per_usd
        return Price(*(each / rate for each in given))


class BudgetSettings(Settings):
    daily_usd: Money | None = None
    """The spending limit for a day."""
    monthly_usd: Money | None = None
    """The spending limit for a calendar month."""
    daily: Money | None = None
    """As `daily_usd`, in the top-level `currency`."""
    monthly: Money | None = None
    """As `monthly_usd`, in the top-level `currency`."""
    when_spent: Literal["refuse", "cheap_model", "alert"] = "refuse"
    """`refuse` answers 402. So does `cheap_model` if the call cannot go to a cheap model."""
    allow_unpriced: bool = False
    """Lets through calls whose cost cannot be known, while the budget has room."""

    def nanos(self, period: Period, currency: Currency) -> int | None:
        local, usd = getattr(self, period), getattr(self, f"{period}_usd")
        given = [usd, None if local is None else local / currency.per_usd]
        return min(
            (round(each * NANOS_PER_USD) for each in given if each is not None), default=None
        )

    def of(self, owner: Owner, name: str, currency: Currency) -> list["Budget"]:
        return [
            Budget(owner, name, period, nanos, self)
            for period in PERIODS
            if (nanos := self.nanos(period, currency)) is not None
        ]


class Budget(NamedTuple):
    owner: Owner
    name: str
    period: Period
    nanos: int
    settings: BudgetSettings
    title: str = ""
    """Describes a person, whose `name` is only an id."""

    def __str__(self) -> str:
        return f"the {self.period} budget of " + (self.title or f"the {self.owner} `{self.name}`")
