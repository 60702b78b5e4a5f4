"""The dashboard's account of why one day cost more or less than the day before."""

from collections import defaultdict
from datetime import date

from tokenweir.ledger.days import day_of
from tokenweir.reports.cost_changes import Driver, day_before, drivers, same_hours
from tokenweir.reports.figures import cost_of, tokens
from tokenweir.reports.queries import Queries, Row
from tokenweir.reports.report import percent
from tokenweir.reports.selection import Selection
from tokenweir_policies.core.costs import NANOS_PER_USD

_SOURCE = ("app", "scene", "model")
_PARTS = ("volume", "size", "price", "exchange_rate")
_MAX_DRIVERS, _SMALLEST_DRIVER = 5, 0.001


def day_change(queries: Queries, selection: Selection, day: date, now: float) -> Row:
    """The drivers add up to `after` less `before`, and a driver's parts to its `change`."""

    def whole(of: date) -> list[Row]:
        rows = queries.totals(selection.over(of, of), _SOURCE)
        return [row | {"tokens": tokens(row)} for row in rows]

    before, after = whole(day_before(day)), whole(day)
    if is_partial := day == day_of(now, queries.config.timezone):
        before = _part_of(before, same_hours(queries, day_before(day), now))
    old, new = cost_of(before), cost_of(after)
    return {
        "day": day,
        "is_partial": is_partial,
        "before": old,
        "after": new,
        "percent": None if old is None or new is None else percent(new - old, old),
        "unpriced": sum(row["unpriced"] for row in (*before, *after)),
        "drivers": _listed(before, after, _SMALLEST_DRIVER * max(old or 0, new or 0)),
    }


def _part_of(whole_day: list[Row], slots: list[Row]) -> list[Row]:
    """Slots have no team and no exchange rate, so the whole day's rows filter and convert them."""
    days = {tuple(row[name] for name in _SOURCE): row for row in whole_day}
    return [
        day | slot | {"cost_local": slot["cost"] * day["cost_local"] / (day["cost"] or 1)}
        for slot in slots
        if (day := days.get(tuple(slot[name] for name in _SOURCE)))
    ]


def _listed(before: list[Row], after: list[Row], smallest: float) -> list[Row]:
    def in_currency(rows: list[Row]) -> list[Row]:
        return [row | {"cost": round(row["cost_local"])} for row in rows]

    exchange = _exchange_effects(before, after)
    found = [
        _shown(driver, exchange.get((driver.app, driver.scene), 0))
        for driver in drivers(in_currency(before), in_currency(after), "cost")
    ]
    listed = [row for row in found[:_MAX_DRIVERS] if abs(row["change"]) >= smallest]
    if others := found[len(listed) :]:
        sums = {name: sum(row[name] for row in others) for name in ("change", *_PARTS)}
        listed.append({"is_rest": True, "count": len(others)} | sums)
    return listed


def _exchange_effects(before: list[Row], after: list[Row]) -> dict[tuple[str, str], int]:
    """By app and scene, what the later day cost beyond its dollars at the earlier day's rate."""
    sums = defaultdict[tuple[str, str], list[float]](lambda: [0, 0, 0, 0])
    for at, rows in ((0, before), (2, after)):
        for row in rows:
            sums[row["app"], row["scene"]][at] += row["cost"]
            sums[row["app"], row["scene"]][at + 1] += row["cost_local"]
    return {
        key: round(new_local - new_usd * old_local / old_usd)
        for key, (old_usd, old_local, new_usd, new_local) in sums.items()
        if old_usd
    }


def _shown(driver: Driver, exchange: int) -> Row:
    nanos = driver.volume, driver.size, driver.price - exchange, exchange
    parts = {name: value / NANOS_PER_USD for name, value in zip(_PARTS, nanos, strict=True)}
    cause = max(parts, key=lambda name: parts[name] * driver.change)
    source = {name: getattr(driver, name) for name in _SOURCE}
    return source | {"cause": cause, "change": driver.change / NANOS_PER_USD} | parts
