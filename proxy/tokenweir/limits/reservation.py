"""Reserves a call's share of its app's budgets and token rate limit, and settles it afterwards."""

from collections.abc import Callable
from typing import NamedTuple

from tokenweir.access.callers import App
from tokenweir.config.money import Budget
from tokenweir.http.errors import ApiError
from tokenweir.ledger.days import day_of
from tokenweir.limits import rates
from tokenweir.limits.budgets import Budgets, Reservation
from tokenweir_policies.core.costs import ModelInfo, Usage
from tokenweir_policies.core.policy import Count, Store

UNCAPPED_OUTPUT_TOKENS = 1000
# The vendor's tokenizer may count more than ours, and adds its own framing.
_COUNTING_MARGIN, _FRAMING_TOKENS = 1.3, 20


class CostEstimate(NamedTuple):
    model_info: ModelInfo | None
    """None where the cost cannot be known."""
    input: int = 0
    max_output: int | None = 0
    is_cheap: bool = False
    """The call is to the cheap model, so it passes a budget with `when_spent: cheap_model`."""

    def cost(self, uncapped_output: int) -> int:
        if self.model_info is None:
            return 0
        tokens = self.input * _COUNTING_MARGIN + _FRAMING_TOKENS
        price = self.model_info.price_at(tokens)
        output = uncapped_output if self.max_output is None else self.max_output
        # No model writes more, and a counter must stay a 64-bit number.
        return round(
            tokens * max(price.input, price.cache_write) + min(output, 2**27) * price.output
        )


class Hold(NamedTuple):
    """What one call has reserved."""

    app: str
    money: Reservation | None
    tokens: Count | None


class Reserver:
    def __init__(
        self, store: Store, budgets: Budgets, clock: Callable[[], float], timezone: str
    ) -> None:
        self._store, self._budgets, self._clock, self.timezone = store, budgets, clock, timezone

    async def reserve(self, app: App, estimate: CostEstimate, started: float) -> Hold:
        """Raises if a limit has no room. `started` decides which day's budget pays."""
        hold = Hold(app.name, None, None)
        if limit := app.settings.limits.tokens_per_minute:
            check_size(app, estimate.input, limit)
            now = self._clock()
            taken = await rates.take(self._store, app.name, "tokens", estimate.input, limit, now)
            hold = hold._replace(tokens=taken)
        if not app.budgets:
            return hold
        try:
            budgets = [_as_it_applies(budget, estimate) for budget in app.budgets]
            costs = estimate.cost(0), estimate.cost(UNCAPPED_OUTPUT_TOKENS)
            today = day_of(started, self.timezone)
            return hold._replace(money=await self._budgets.reserve(budgets, *costs, started, today))
        except BaseException:
            self.settle(hold, Usage(), 0)
            raise

    def settle(self, hold: Hold, usage: Usage, cost: int) -> None:
        """Replaces what was reserved by what was used."""
        if hold.money:
            self._budgets.settle(hold.money, cost)
        if tokens := hold.tokens:
            output = rates.counted(hold.app, "tokens", usage.output, self._clock())
            self._store.add([tokens._replace(amount=usage.input - tokens.amount), output])


def _as_it_applies(budget: Budget, estimate: CostEstimate) -> Budget:
    rules = budget.settings
    if estimate.is_cheap and rules.when_spent == "cheap_model":
        return budget._replace(settings=rules.model_copy(update={"when_spent": "alert"}))
    if estimate.model_info is None and rules.when_spent != "alert" and not rules.allow_unpriced:
        message = (
            f"The cost of this call cannot be known, so it cannot count against {budget}. "
            "An operator can add the model to `prices`, or set `allow_unpriced`."
        )
        raise ApiError(402, "unpriced_call", message)
    return budget


def check_size(app: App, tokens: int, limit: int | None) -> None:
    if limit and tokens > limit:
        message = f"The input is about {tokens:,} tokens; the app `{app.name}` may send {limit:,}."
        raise ApiError(413, "input_too_large", message)
