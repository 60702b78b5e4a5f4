"""Everything that the dashboard shows, in one answer.

Amounts are in the configured currency. Those of `trials` name their currency, as in a report.
"""

from collections import Counter
from datetime import date, timedelta

import orjson

from tokenweir.ledger.days import day_of, start_of
from tokenweir.reports.cost_changes import day_before, drivers, same_hours
from tokenweir.reports.queries import Queries, Row
from tokenweir.reports.report import holdouts, percent
from tokenweir.reports.selection import FILTERS, WITH_USER, Selection, days_in_month
from tokenweir.reports.trials import trial_rows
from tokenweir.upstreams.prices import lines_to_paste
from tokenweir_policies.core.costs import NANOS_PER_USD
from tokenweir_policies.core.histogram import percentile, suggested_cap

_MAX_ROWS, _COSTLIEST, _MAX_DRIVERS = 50, 10, 5
_DAYS_TO_FORECAST_BY = 7
_SMALLEST_DRIVER = 0.001


def overview(queries: Queries, selection: Selection, now: float, compared: date | None) -> Row:
    """`compared` is the day whose change to explain; by default the last whole one."""
    config = queries.config
    zone, today = config.timezone, day_of(now, config.timezone)
    [totals], sizes = queries.totals(selection), queries.sizes(selection)
    by_day = {row["day"]: row for row in queries.totals(selection, ["day"])}
    tables = {name: queries.totals(selection, [name]) for name in FILTERS}
    for rows in tables.values():
        rows.sort(key=lambda row: -row["cost"])
    breakdowns = {
        name: [{"name": row[name]} | _figures(row) for row in rows[:_MAX_ROWS]]
        for name, rows in tables.items()
    }
    for row in breakdowns["app"]:
        requests, replies = sizes[row["name"]]
        row |= {"p99_tokens": percentile(requests, 0.99), "suggested_cap": suggested_cap(replies)}
    if selection.filters.keys() <= WITH_USER:
        breakdowns["user"] = [
            {"name": row["user"], "named_by": row["named_by"]} | _figures(row)
            for row in queries.people(selection, ["user"], _MAX_ROWS)
        ]
    all_sizes = sum((requests for requests, _ in sizes.values()), Counter[int]())
    unpriced = [row["model"] for row in tables["model"] if row["unpriced"] and row["input_tokens"]]
    period = start_of(selection.first, zone), start_of(selection.last + timedelta(1), zone)
    return {
        "from": selection.first,
        "to": selection.last,
        "today": today,
        "timezone": zone,
        "currency": config.currency.code,
        "totals": _figures(totals) | {"p99_tokens": percentile(all_sizes, 0.99)},
        "days": [
            {"day": day} | (_figures(row) if (row := by_day.get(day.isoformat(), {})) else {})
            for day in selection.days()
        ],
        "policies": [
            {"name": row["policy"], "requests": row["requests"]}
            | _amounts(row, "saved", "shadow_saved")
            for row in sorted(queries.totals(selection, ["policy"]), key=lambda row: -row["saved"])
        ],
        "breakdowns": breakdowns,
        "holdout": holdouts(queries, selection),
        "trials": trial_rows(queries.tasks(), config, selection.filters),
        "month": _month(queries, selection, now),
        "budgets": [
            {"owner": budget.owner, "name": budget.name, "period": budget.period}
            | {"spent": _local(queries, spent), "limit": _local(queries, budget.nanos)}
            for budget, spent in queries.budgets(today)
        ],
        "change": _change(
            queries, selection, compared or min(selection.last, day_before(today)), now
        ),
        "costliest": [shown_call(queries, row) for row in queries.costliest(selection, _COSTLIEST)],
        "alerts": queries.alerts(*period, selection.filters.get("app")),
        "unpriced": {
            "calls": totals["unpriced"],
            "models": unpriced,
            "yaml": lines_to_paste(unpriced),
        },
        "lost_rows": totals["lost_rows"],
    }


def shown_call(queries: Queries, row: Row) -> Row:
    currency = queries.config.currency
    rate = (row["rate"] if row["currency"] == currency.code else currency.per_usd) / NANOS_PER_USD
    details = orjson.loads(row["details"] or "{}")
    for name in ("saved", "shadow_saved"):
        details[name] = {policy: nanos * rate for policy, nanos in details.get(name, {}).items()}
    money = {name: row[name] and row[name] * rate for name in ("cost", "baseline")}
    units = orjson.loads(row["units"] or "{}")
    return row | money | {"details": details, "units": units, "currency": currency.code}


def _local(queries: Queries, nanos: float) -> float:
    return nanos * queries.config.currency.per_usd / NANOS_PER_USD


def _amounts(row: Row, *names: str) -> Row:
    return {name: row[f"{name}_local"] / NANOS_PER_USD for name in names}


def _figures(row: Row) -> Row:
    amounts, tokens = _amounts(row, "cost", "baseline", "shadow_saved"), _tokens(row)
    return amounts | {
        "saved": amounts["baseline"] - amounts["cost"],
        "saved_percent": percent(row["baseline"] - row["cost"], row["baseline"]),
        "requests": row["requests"],
        "mean_tokens": round(tokens / row["requests"]) if row["requests"] else None,
        "cache_hit_percent": percent(row["cached_tokens"], row["input_tokens"]),
    }


def _tokens(row: Row) -> int:
    return int(row["input_tokens"] + row["output_tokens"])


def _month(queries: Queries, selection: Selection, now: float) -> Row:
    """The rest of the month is forecast at the mean of the last seven whole days."""
    zone = queries.config.timezone
    today = day_of(now, zone)
    [month] = queries.totals(selection.over(today.replace(day=1), today))
    week = selection.over(today - timedelta(_DAYS_TO_FORECAST_BY), day_before(today))
    spent, forecast = _amounts(month, "cost")["cost"], None
    if days := queries.totals(week, ["day"]):
        known_days = (today - date.fromisoformat(min(row["day"] for row in days))).days
        end = start_of(today.replace(day=days_in_month(today)) + timedelta(1), zone)
        daily = sum(_amounts(row, "cost")["cost"] for row in days) / known_days
        forecast = spent + daily * (end - now) / 86_400
    return {"spent": spent, "forecast": forecast}


def _change(queries: Queries, selection: Selection, day: date, now: float) -> Row:
    def whole(of: date) -> list[Row]:
        rows = queries.totals(selection.over(of, of), ("app", "scene", "model"))
        return [row | {"tokens": _tokens(row)} for row in rows]

    before, after = whole(day_before(day)), whole(day)
    if is_partial := day == day_of(now, queries.config.timezone):
        # Slots have no team, so filter them by the sources that matched over the whole day.
        wanted = {(row["app"], row["scene"], row["model"]) for row in before}
        before = same_hours(queries, day_before(day), now)
        before = [row for row in before if (row["app"], row["scene"], row["model"]) in wanted]
    old, new = (sum(row["cost"] for row in rows) for rows in (before, after))
    return {
        "day": day,
        "is_partial": is_partial,
        "before": _local(queries, old),
        "after": _local(queries, new),
        "percent": percent(new - old, old),
        "drivers": [
            {"app": d.app, "scene": d.scene, "model": d.model, "cause": d.cause}
            | {
                name: _local(queries, getattr(d, name))
                for name in ("change", "volume", "size", "price")
            }
            for d in drivers(before, after, "cost")[:_MAX_DRIVERS]
            if abs(d.change) >= _SMALLEST_DRIVER * max(old, new)
        ],
    }
