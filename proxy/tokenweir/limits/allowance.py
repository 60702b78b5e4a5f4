"""What one call holds of its app's budgets and tokens a minute."""

from typing import NamedTuple

from tokenweir.access import App
from tokenweir.accounting import Entry
from tokenweir.errors import ApiError
from tokenweir.ledger.days import day_of
from tokenweir.limits import rates
from tokenweir.limits.budgets import Reservation
from tokenweir.services import Services
from tokenweir_policies.contract import Count
from tokenweir_policies.costs import Tariff

UNCAPPED_OUTPUT_TOKENS = 1000
# The vendor's tokenizer may count more than ours, and adds its own framing.
_COUNTING_MARGIN, _FRAMING_TOKENS = 1.3, 20


class Demand(NamedTuple):
    tariff: Tariff | None
    """None where the cost cannot be known."""
    input: int = 0
    max_output: int | None = 0

    def cost(self, uncapped_output: int) -> int:
        if self.tariff is None:
            return 0
        tokens = self.input * _COUNTING_MARGIN + _FRAMING_TOKENS
        price = self.tariff.price_at(tokens)
        output = uncapped_output if self.max_output is None else self.max_output
        # No model writes more, and a counter must stay a 64-bit number.
        return round(
            tokens * max(price.input, price.cache_write) + min(output, 2**27) * price.output
        )


class Allowance:
    def __init__(self, app: App, entry: Entry, services: Services) -> None:
        self._app, self._entry, self._services = app, entry, services
        self._money: Reservation | None = None
        self._tokens: Count | None = None

    async def take(self, demand: Demand, *, is_cheap: bool = False) -> None:
        """In place of whatever it held. `is_cheap` passes budgets that ask for a cheap model."""
        app, now, services = self._app, self._entry.time, self._services
        self.settle()
        if limit := app.settings.limits.tokens_per_minute:
            check_size(app, demand.input, limit)
            self._tokens = await rates.take(
                services.store, app.name, "tokens", demand.input, limit, services.clock()
            )
        budgets = []
        for budget in app.budgets:
            rules = budget.settings
            if is_cheap and rules.when_spent == "cheap_model":
                budget = budget._replace(settings=rules.model_copy(update={"when_spent": "alert"}))
            elif demand.tariff is None and rules.when_spent != "alert" and not rules.allow_unpriced:
                message = (
                    f"The cost of this call cannot be known, so it cannot count against {budget}. "
                    "An operator can add the model to `prices`, or set `allow_unpriced`."
                )
                raise ApiError(402, "unpriced_call", message)
            budgets.append(budget)
        if budgets:
            costs = demand.cost(0), demand.cost(UNCAPPED_OUTPUT_TOKENS)
            today = day_of(now, services.config.timezone)
            self._money = await services.budgets.reserve(budgets, *costs, now, today)

    def settle(self, entry: Entry | None = None) -> None:
        entry, money, tokens = entry or self._entry, self._money, self._tokens
        self._money = self._tokens = None
        if money:
            self._services.budgets.settle(money, entry.cost or 0)
        if tokens:
            services = self._services
            output = rates.counted(self._app.name, "tokens", entry.usage.output, services.clock())
            services.store.add([tokens._replace(amount=entry.usage.input - tokens.amount), output])


def allowance_for(app: App, entry: Entry, services: Services) -> Allowance | None:
    is_limited = app.budgets or app.settings.limits.tokens_per_minute
    return Allowance(app, entry, services) if is_limited else None


def check_size(app: App, tokens: int, limit: int | None) -> None:
    if limit and tokens > limit:
        message = f"The input is about {tokens:,} tokens; the app `{app.name}` may send {limit:,}."
        raise ApiError(413, "input_too_large", message)
