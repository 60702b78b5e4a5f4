"""A report as plain data, the same for the command line and the API."""

from collections.abc import Sequence

from tokenweir.config.money import USD, Currency
from tokenweir.reports.holdout import compare
from tokenweir.reports.queries import MAX_SESSIONS, MONEY, Queries, Row
from tokenweir.reports.selection import WITH_USER, Selection, SelectionError
from tokenweir_policies.core.costs import NANOS_PER_USD

_COUNTS = ("requests", "input_tokens", "cached_tokens", "output_tokens")
_CAVEATS = ("unpriced", "estimated", "lost_rows")
REST = "(all others, and no session)"
BEFORE_PEOPLE = "(before totals by user were kept)"


def build_report(queries: Queries, selection: Selection, by: Sequence[str]) -> Row:
    currency = queries.config.currency
    [totals] = queries.totals(selection)
    columns = [*by, "named_by"] if "user" in by else list(by)
    if "user" in by:
        if unknown := {*by, *selection.filters} - WITH_USER:
            raise SelectionError(
                f"totals by user are not kept by {min(unknown)}; use day, month, team or app"
            )
        rows = _sorted(queries.people(selection, by), by)
        rows += _rest(totals, rows, columns, {"user": BEFORE_PEOPLE})
    elif "session" in by:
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
    return sorted(rows, key=lambda row: ([row[name] for name in timing], -row[amount]))


def _rest(totals: Row, rows: list[Row], columns: Sequence[str], title: Row) -> list[Row]:
    """A row for what the totals hold beyond these rows, if anything."""
    names = [name for name in totals if not rows or name in rows[0]]
    rest = {name: totals[name] - sum(row[name] for row in rows) for name in names}
    # Local amounts are floats, whose sums differ by rounding.
    has_rest = any(value for name, value in rest.items() if not name.endswith("_local"))
    return [rest | dict.fromkeys(columns, "") | title] if has_rest else []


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
