"""The month so far, its forecast, and what is left of each budget."""

from datetime import date, timedelta

from tokenweir.ledger.days import day_of, start_of
from tokenweir.reports.cost_changes import day_before
from tokenweir.reports.figures import amount, cost_of
from tokenweir.reports.queries import Queries, Row
from tokenweir.reports.report import percent
from tokenweir.reports.selection import Selection, days_in_month
from tokenweir_policies.core.costs import NANOS_PER_USD

_DAYS_TO_FORECAST_BY = 7


def month_so_far(queries: Queries, selection: Selection, now: float) -> Row:
    """The rest of the month is forecast at the mean of up to seven whole days."""
    zone = queries.config.timezone
    today = day_of(now, zone)
    [month] = queries.totals(selection.over(today.replace(day=1), today))
    spent, forecast = cost_of([month]), None
    recent, days = _whole_days(queries, selection, today)
    if days and spent is not None and recent is not None:
        end = start_of(today.replace(day=days_in_month(today)) + timedelta(1), zone)
        forecast = spent + recent / days * (end - now) / 86_400
    return {"spent": spent, "unpriced": month["unpriced"], "forecast": forecast, "whole_days": days}


def _whole_days(queries: Queries, selection: Selection, today: date) -> tuple[float | None, int]:
    """Their cost and number. The day on which traffic began is not whole, but a quiet day is."""
    fortnight = selection.over(today - timedelta(2 * _DAYS_TO_FORECAST_BY), day_before(today))
    rows = {date.fromisoformat(row["day"]): row for row in queries.totals(fortnight, ["day"])}
    if not rows:
        return None, 0
    first = max(min(rows) + timedelta(1), today - timedelta(_DAYS_TO_FORECAST_BY))
    return cost_of([row for day, row in rows.items() if day >= first]), (today - first).days


def budgets(queries: Queries, today: date) -> list[Row]:
    """`spent` is as booked. A limit is enforced in dollars, so `used_percent` is of those."""
    if not (found := queries.budgets(today)):
        return []
    rate = queries.config.currency.per_usd / NANOS_PER_USD
    booked = {
        period: queries.totals(Selection(first, today), ("app", "team"))
        for period, first in (("daily", today), ("monthly", today.replace(day=1)))
    }
    shown = []
    for budget, spent in found:
        rows = [row for row in booked[budget.period] if row[budget.owner] == budget.name]
        # After a change of time zone, some of today's spend is booked under another day.
        elsewhere = spent - sum(row["cost"] for row in rows)
        shown.append(
            {
                "owner": budget.owner,
                "name": budget.name,
                "period": budget.period,
                "spent": sum(amount(row, "cost") for row in rows) + elsewhere * rate,
                "limit": budget.nanos * rate,
                "used_percent": percent(spent, budget.nanos),
            }
        )
    return shown
