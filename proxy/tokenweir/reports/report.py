"""A report as plain data, the same for the command line and the API."""

from collections.abc import Sequence

from tokenweir.config.money import USD, Currency
from tokenweir.ledger.columns import TOKEN_COLUMNS
from tokenweir.reports.holdout import compare
from tokenweir.reports.queries import (
    MAX_SESSIONS,
    MONEY,
    Queries,
    Row,
    before_name,
    dimension_in,
    remainders,
)
from tokenweir.reports.selection import Selection
from tokenweir_policies.core.costs import NANOS_PER_USD

_COUNTS = ("requests", *TOKEN_COLUMNS.split())
_CAVEATS = ("unpriced", "estimated", "lost_rows")
REST = "(all others, and no session)"


def build_report(queries: Queries, selection: Selection, by: Sequence[str]) -> Row:
    currency = queries.config.currency
    [totals] = queries.totals(selection)
    columns = [*by, "named_by"] if "user" in by else list(by)
    if "session" in by and not dimension_in(by):
        rows = queries.sessions(selection, by)
        rows += _rest(totals, rows, columns, {"session": REST})
    else:
        rows = _sorted(queries.totals(selection, by), by)
    return {
        "from": selection.first.isoformat(),
        "to": selection.last.isoformat(),
        "timezone": queries.config.timezone,
        "currency": currency.code,
        "by": list(by),
        "totals": shown(totals, currency),
        "rows": [{name: row[name] for name in columns} | shown(row, currency) for row in rows],
        "holdout": holdouts(queries, selection),
        "notes": _notes(totals, by),
    }


def holdouts(queries: Queries, selection: Selection) -> list[Row]:
    cells = queries.cohorts(selection)
    apps = sorted({cell["app"] for cell in cells})
    return [{"app": app} | compare([c for c in cells if c["app"] == app]) for app in apps]


def shown(row: Row, currency: Currency) -> Row:
    """A row of sums in the units that people read."""
    for suffix in ("", "_local"):
        if f"baseline{suffix}" in row:
            row = row | {f"saved{suffix}": row[f"baseline{suffix}"] - row[f"cost{suffix}"]}
    figures = {name: row[name] for name in _COUNTS if name in row}
    amounts = [name for name in MONEY if name in row]
    figures |= {f"{name}_usd": row[name] / NANOS_PER_USD for name in amounts}
    if currency.code != USD.code:
        for name in amounts:
            figures[f"{name}_{currency.code.lower()}"] = round(row[f"{name}_local"]) / NANOS_PER_USD
    if "baseline" in row:
        figures["saved_percent"] = percent(row["saved"], row["baseline"])
    return figures | {name: row[name] for name in _CAVEATS if name in row}


def percent(part: float, whole: float) -> float | None:
    return round(100 * part / whole, 1) if whole else None


def _sorted(rows: list[Row], by: Sequence[str]) -> list[Row]:
    timing, amount = [n for n in by if n in ("day", "month")], "saved" if "policy" in by else "cost"
    dimension = dimension_in(by)
    before = dimension and before_name(dimension)

    def place(row: Row) -> tuple[object, ...]:
        is_last = bool(dimension and row[dimension] == before)
        return [row[name] for name in timing], is_last, -row[amount], [row[name] for name in by]

    return sorted(rows, key=place)


def _rest(totals: Row, rows: list[Row], columns: Sequence[str], title: Row) -> list[Row]:
    """A row for what the totals hold beyond these rows, if anything."""
    return [rest | dict.fromkeys(columns, "") | title for rest in remainders([totals], rows, ())]


def _notes(totals: Row, by: Sequence[str]) -> list[str]:
    notes = {
        "unpriced": "calls have no known price, and their cost is missing from these figures",
        "estimated": "calls have an estimated cost or baseline",
        "lost_rows": "calls are in the totals, but their own rows were lost to a full disk",
    }
    found = [f"{totals[name]:,} {text}." for name, text in notes.items() if totals[name]]
    if "session" in by:
        found.append(f"At most {MAX_SESSIONS:,} sessions are listed, from the rows still kept.")
    return found
