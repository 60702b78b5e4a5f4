"""Sets a vendor's costs beside the ledger, by UTC day and model, and explains each gap."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from statistics import median
from typing import Any

import sqlalchemy as sa

from tokenweir.config.model import Config
from tokenweir.ledger import tables
from tokenweir.ledger.days import day_of, start_of
from tokenweir.reports.reconcile_file import Line, VendorCosts
from tokenweir.reports.selection import SelectionError
from tokenweir.upstreams.charges import SNAPSHOT_SUFFIX
from tokenweir.upstreams.price_table import find_listing
from tokenweir.upstreams.upstream import Upstreams
from tokenweir.util.labels import OTHER, printable
from tokenweir_policies.core.costs import NANOS_PER_USD

Row = dict[str, Any]

ALL_MODELS = "(all models)"
CAUSES = {
    "bypassed": "The vendor billed traffic that the ledger lacks. Look for keys used directly.",
    "unpriced": "Calls have no cost in the ledger. Add a price, and run `tokenweir reprice`.",
    "estimates": "The ledger estimated the usage or the price of some calls.",
    "price": "The vendor charged another price. Check `prices` and the upstream's `discount`.",
    "fees": "The vendor lists fees apart. The ledger books searches under the model, and has no "
    "storage or container time.",
    "not_billed": "The file lacks these calls. They may be on another account, or not billed yet.",
    "rows_gone": "The ledger no longer has all of the day's rows; see `ledger_detail_days`.",
}
# A gap is none if it is within either of these.
_TOLERANCE, _TOLERANCE_NANOS = 0.005, NANOS_PER_USD // 200
_STEADY_DAYS = 3


@dataclass
class _Cell:
    billed: int = 0
    listed: int = 0
    """What the vendor would have billed before discounts."""
    billed_tokens: int | None = 0
    is_fee: bool = False
    booked: int = 0
    calls: int = 0
    tokens: int = 0
    unpriced: int = 0
    estimated: int = 0
    estimated_cost: int = 0
    searching: int = 0

    def bill(self, line: Line) -> None:
        self.billed += line.cost
        self.listed += line.cost if line.list_cost is None else line.list_cost
        known = self.billed_tokens
        self.billed_tokens = None if known is None or line.tokens is None else known + line.tokens


def reconcile(
    connection: sa.Connection, config: Config, costs: VendorCosts, upstreams: Sequence[str] = ()
) -> Row:
    names = _upstreams(connection, config, costs.vendor, upstreams)
    gone = _days_with_rows_gone(connection, config, costs.days)
    booked = {day: _booked(connection, day, names) for day in costs.days}
    cells = _cells(costs, booked)
    ratios = defaultdict[str, list[float]](list)
    for (day, model), cell in cells.items():
        if cell.billed and cell.booked and not cell.unpriced and day not in gone:
            ratios[model].append(cell.billed / cell.booked)
    rows = [
        {"day": day.isoformat(), "model": model}
        | _figures([cell], is_known=day not in gone)
        | {"causes": _causes(cell, ratios[model], are_rows_gone=day in gone)}
        for (day, model), cell in sorted(cells.items())
    ]
    warnings = list(costs.warnings)
    if any(model == ALL_MODELS for _, model in cells):
        group = "line_item" if costs.vendor == "openai" else "description"
        warnings.append(f"The file names no models. To compare them, group it by `{group}`.")
    return {
        "vendor": costs.vendor,
        "upstreams": names,
        "from": costs.days[0].isoformat(),
        "to": costs.days[-1].isoformat(),
        "timezone": "UTC",
        "totals": _figures(list(cells.values()), is_known=True),
        "rows": rows,
        "causes": {c: text for c, text in CAUSES.items() if any(c in r["causes"] for r in rows)},
        "warnings": warnings,
    }


def _upstreams(
    connection: sa.Connection, config: Config, vendor: str, chosen: Sequence[str]
) -> list[str]:
    known = ", ".join(config.upstreams)
    for name in set(chosen) - set(config.upstreams):
        # An upstream that has left the config still has its rows.
        is_booked = sa.exists().where(tables.requests.c.upstream == printable(name))
        if not connection.scalar(sa.select(is_booked)):
            raise SelectionError(f"there is no upstream `{printable(name)}`; choose from: {known}")
    names = set(chosen) or {each.name for each in Upstreams(config).all if each.vendor == vendor}
    if not names:
        raise SelectionError(
            f"the file is from {vendor}, and no upstream is known to be; "
            f"give --upstream with one of: {known}"
        )
    return sorted(names)


def _booked(connection: sa.Connection, day: date, upstreams: list[str]) -> Sequence[Any]:
    """From rows, since the totals are by the days of the ledger's own time zone."""
    row, count = tables.requests.c, sa.func.count()
    sums = {
        "booked": sa.func.sum(row.cost),
        "calls": count,
        "tokens": sa.func.sum(row.input_tokens + row.output_tokens),
        "unpriced": count.filter(row.cost.is_(None)),
        "estimated": count.filter(row.estimated),
        "estimated_cost": sa.func.sum(row.cost).filter(row.estimated),
        "searching": count.filter(row.units.contains("_searches")),
    }
    statement = sa.select(row.model, *(value.label(name) for name, value in sums.items())).where(
        row.time >= start_of(day, "UTC"),
        row.time < start_of(day + timedelta(1), "UTC"),
        row.upstream.in_(upstreams),
        row.cost.is_distinct_from(0),  # local answers and refusals are on no invoice
    )
    return connection.execute(statement.group_by(row.model)).mappings().all()


def _days_with_rows_gone(connection: sa.Connection, config: Config, days: list[date]) -> set[date]:
    daily, row = tables.daily.c, tables.requests.c
    span = str(days[0] - timedelta(1)), str(days[-1] + timedelta(1))
    # The totals come first, so that a call booked meanwhile does not look like a missing row.
    totals = connection.execute(
        sa.select(daily.day, sa.func.sum(daily.requests + daily.own_calls))
        .add_columns(sa.func.sum(daily.lost_rows))
        .where(daily.day.between(*span))
        .group_by(daily.day)
    ).all()
    counts = sa.select(row.day, sa.func.count()).where(row.day.between(*span)).group_by(row.day)
    kept = {each[0]: each[1] for each in connection.execute(counts)}
    pruned = {day for day, calls, lost in totals if calls - lost > kept.get(day, 0)}
    lossy = {day for day, _, lost in totals if lost}
    oldest, gone = connection.scalar(sa.select(sa.func.min(row.time))), set()
    for day in days:
        start, end = start_of(day, "UTC"), start_of(day + timedelta(1), "UTC")
        touched = {str(day_of(moment, config.timezone)) for moment in (start, end - 1)}
        if touched & lossy or (touched & pruned and (oldest is None or oldest > start)):
            gone.add(day)
    return gone


def _cells(costs: VendorCosts, booked: dict[date, Sequence[Any]]) -> dict[tuple[date, str], _Cell]:
    cells = defaultdict[tuple[date, str], _Cell](_Cell)
    billed_models = {_undated(line.model) for line in costs.lines if line.model}
    is_ungrouped = bool(costs.lines) and not billed_models
    is_ungrouped &= not all(line.description for line in costs.lines)
    for line in costs.lines:
        name = _undated(line.model) if line.model else f"({line.description or 'no model'})"
        cell = cells[line.day, ALL_MODELS if is_ungrouped else name]
        cell.bill(line)
        cell.is_fee = not (is_ungrouped or line.model)
    for day, rows in booked.items():
        for row in rows:
            name = (
                ALL_MODELS if is_ungrouped else _billed_as(row.model, billed_models, costs.vendor)
            )
            cell = cells[day, name]
            for measure in row.keys() - {"model"}:
                setattr(cell, measure, getattr(cell, measure) + int(row[measure] or 0))
    return {key: cell for key, cell in cells.items() if cell.billed or cell.calls}


def _undated(model: str) -> str:
    return SNAPSHOT_SUFFIX.sub("", model)


def _billed_as(model: str, billed: set[str], vendor: str) -> str:
    """The ledger may know a model by an alias, which the price table resolves."""
    name = _undated(model) or OTHER
    if name in billed or (listing := find_listing("", vendor, model)) is None:
        return name
    same = [
        each
        for each in billed
        if (other := find_listing("", vendor, each)) and other.model.id == listing.model.id
    ]
    return same[0] if len(same) == 1 else name


def _figures(cells: list[_Cell], *, is_known: bool) -> Row:
    billed, booked, calls, unpriced, estimated = (
        sum(getattr(cell, name) for cell in cells)
        for name in ("billed", "booked", "calls", "unpriced", "estimated")
    )
    has_cost = booked or (is_known and not unpriced)
    return {
        "vendor_usd": billed / NANOS_PER_USD,
        "ledger_usd": booked / NANOS_PER_USD if has_cost else None,
        "gap_usd": (billed - booked) / NANOS_PER_USD,
        "calls": calls,
        "unpriced": unpriced,
        "estimated": estimated,
    }


def _causes(cell: _Cell, ratios: list[float], *, are_rows_gone: bool) -> list[str]:
    """`ratios` are those of the vendor's cost to the ledger's, on each of the model's days."""
    gap = cell.billed - cell.booked
    if _is_close(cell.billed, cell.booked):
        return ["unpriced"] if cell.unpriced else []
    if cell.is_fee:
        return ["fees"]
    if are_rows_gone:
        return ["rows_gone"]
    if not cell.calls:
        return ["bypassed" if gap > 0 else "price"]
    if not cell.billed:
        return ["not_billed"]
    surplus = (cell.billed_tokens or 0) - cell.tokens
    has_more_tokens = surplus > _TOLERANCE * cell.tokens
    if cell.unpriced and gap > 0:
        return ["unpriced", "bypassed"] if has_more_tokens and cell.tokens else ["unpriced"]
    if _is_close(cell.listed, cell.booked):
        return ["price"]
    # An estimate is taken to be wrong by no more than its own size.
    if abs(gap) <= cell.estimated_cost or cell.estimated == cell.calls:
        return ["estimates"]
    also = ["estimates"] if cell.estimated else []
    if gap < 0:
        return ["fees", "price", *also] if cell.searching else ["price", *also]
    if cell.billed_tokens:
        return ["bypassed" if has_more_tokens else "price", *also]
    # Another price keeps the same ratio day after day, and other traffic does not.
    usual = median(ratios)
    steady = [ratio for ratio in ratios if abs(ratio - usual) <= _TOLERANCE * abs(usual)]
    if len(steady) >= _STEADY_DAYS:
        return ["price" if cell.billed / cell.booked in steady else "bypassed", *also]
    is_erratic = max(ratios) - min(ratios) > _TOLERANCE * abs(usual)
    return ["bypassed", *also] if is_erratic else ["bypassed", "price", *also]


def _is_close(billed: int, booked: int) -> bool:
    return abs(billed - booked) <= max(_TOLERANCE_NANOS, _TOLERANCE * abs(billed))
