"""Reserves a call's share of its caller's budgets and token rates, and settles it afterwards."""

from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

from tokenweir.access.callers import App, Caller
from tokenweir.access.people import Person
from tokenweir.config.money import Budget, Period
from tokenweir.http.errors import ApiError
from tokenweir.ledger.days import day_of
from tokenweir.limits import rates
from tokenweir.limits.budgets import Budgets, NoRoom, Reservation
from tokenweir.telemetry.entry import usd
from tokenweir_policies.core.costs import ModelInfo, Usage
from tokenweir_policies.core.store import Count, Store

UNCAPPED_OUTPUT_TOKENS = 1000
# The vendor's tokenizer may count more than ours, and adds its own framing.
_COUNTING_MARGIN, _FRAMING_TOKENS = 1.3, 20


class CostEstimate(NamedTuple):
    model_info: ModelInfo | None
    """None where the cost cannot be known."""
    input: int = 0
    cap: int | None = 0
    """On the output of each of `copies` replies."""
    copies: int = 1
    is_cheap: bool = False
    """The call is to the cheap model, so it passes a budget with `when_spent: cheap_model`."""
    spare_input: int = 0
    """Tokens that only a budget holds, beside `input`, where the count is a guess."""
    fixed: int | None = None
    """The cost of a batch, which has no one model."""

    @property
    def is_known(self) -> bool:
        return self.model_info is not None or self.fixed is not None

    def cost(self, uncapped_output: int = UNCAPPED_OUTPUT_TOKENS) -> int:
        if self.model_info is None:
            return self.fixed or 0
        tokens = self.input * _COUNTING_MARGIN + self.spare_input + _FRAMING_TOKENS
        price = self.model_info.price_at(tokens)
        # No model writes more, and a counter must stay a 64-bit number.
        output = min(2**27, (uncapped_output if self.cap is None else self.cap) * self.copies)
        input_price = max(price.input, price.cache_write)
        return round(tokens * input_price + output * price.output)

    def cap_for(self, money: float) -> int:
        """The highest cap at which the call costs no more than this."""
        reading, writing = (self._replace(cap=cap).cost() for cap in (0, 10**6 // self.copies or 1))
        per_token = (writing - reading) / (10**6 // self.copies or 1)
        return int((money - reading) // per_token) if per_token else 0


class BudgetSpent(ApiError):
    def __init__(self, refusal: NoRoom, needed: int, resets: datetime) -> None:
        self.budget, spent, reserved = refusal.room
        self.rooms = refusal.rooms
        amounts = (f"${usd(round(n, -3))}" for n in (spent, self.budget.nanos, reserved, needed))
        message = (
            "There is no room for this call in {}: {} of {} is spent, calls in flight hold {}, and "
            "this one could cost {}. The budget resets at {}."
        ).format(self.budget, *amounts, resets.isoformat())
        if self.budget.nanos > spent:
            message += " A smaller request, or a lower output cap, may still fit."
        super().__init__(402, "budget_exceeded", message)


class Hold(NamedTuple):
    """What one call has reserved."""

    money: Reservation | None
    tokens: dict[str, Count]
    """By the app or person whose rate it counts against."""


class Reserver:
    def __init__(
        self, store: Store, budgets: Budgets, clock: Callable[[], float], timezone: str
    ) -> None:
        self._store, self._budgets, self._clock, self._timezone = store, budgets, clock, timezone

    @property
    def timezone(self) -> str:
        return self._timezone

    @timezone.setter
    def timezone(self, name: str) -> None:
        now = self._clock()
        self._budgets.carry_over(day_of(now, self._timezone), day_of(now, name))
        self._timezone = name

    async def reserve(self, caller: Caller, estimate: CostEstimate, started: float) -> Hold:
        """Raises if a limit has no room. `started` decides which day's budget pays."""
        app, hold, today = caller.app, Hold(None, {}), day_of(started, self.timezone)
        try:
            if person := caller.person:
                check_size(person, estimate.input, person.limits.max_input_tokens)
                if limit := person.limits.tokens_per_minute:
                    hold.tokens[person.id] = await self._take(person, person.id, estimate, limit)
            if limit := app.settings.limits.tokens_per_minute:
                hold.tokens[app.name] = await self._take(app, app.name, estimate, limit)
            if not (budgets := [_as_it_applies(budget, estimate) for budget in caller.budgets]):
                return hold
            costs = estimate.cost(0), estimate.cost()
            return hold._replace(money=await self._budgets.reserve(budgets, *costs, started, today))
        except BaseException as error:
            self.settle(hold, Usage(), 0)
            if isinstance(error, NoRoom):
                resets = end_of(error.room.budget.period, today, self.timezone)
                raise BudgetSpent(error, estimate.cost(0), resets) from None
            raise

    def settle(self, hold: Hold, usage: Usage, cost: int) -> None:
        """Replaces what was reserved by what was used."""
        if hold.money:
            self._budgets.settle(hold.money, cost)
        for owner, tokens in hold.tokens.items():
            output = rates.counted(owner, "tokens", usage.output, self._clock())
            self._store.add([tokens._replace(amount=usage.input - tokens.amount), output])

    async def _take(
        self, sender: App | Person, owner: str, estimate: CostEstimate, limit: int
    ) -> Count:
        check_size(sender, estimate.input, limit)
        return await rates.take(
            self._store, owner, sender.title, "tokens", estimate.input, limit, self._clock()
        )


def end_of(period: Period, today: date, timezone: str) -> datetime:
    day = today + timedelta(1)
    if period == "monthly":
        day = (today.replace(day=28) + timedelta(4)).replace(day=1)
    return datetime.combine(day, time(), ZoneInfo(timezone))


def _as_it_applies(budget: Budget, estimate: CostEstimate) -> Budget:
    rules = budget.settings
    if estimate.is_cheap and rules.when_spent == "cheap_model":
        return budget._replace(settings=rules.model_copy(update={"when_spent": "alert"}))
    if not estimate.is_known and rules.when_spent != "alert" and not rules.allow_unpriced:
        message = (
            f"The cost of this call cannot be known, so it cannot count against {budget}. "
            "An operator can add the model to `prices`, "
            "or set `fallback_price` or `allow_unpriced`."
        )
        raise ApiError(402, "unpriced_call", message)
    return budget


def check_size(sender: App | Person, tokens: int, limit: int | None) -> None:
    if limit and tokens > limit:
        message = f"The input is about {tokens:,} tokens; {sender.title} may send {limit:,}."
        raise ApiError(413, "input_too_large", message)
