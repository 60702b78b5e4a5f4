"""A report as plain data, the same for the command line and the API."""

from collections.abc import Sequence

from tokenweir.config.money import USD, Currency
from tokenweir.ledger.columns import TOKEN_COLUMNS
from tokenweir.reports.formats import counted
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
REST, NO_POLICY = "(all others, and no session)", "(no policy)"


def build_report(queries: Queries, selection: Selection, by: Sequence[str]) -> Row:
    currency = queries.config.currency
    [totals] = queries.totals(selection)
    columns = [*by, "named_by"] if "user" in by else list(by)
    if "session" in by and not dimension_in(by):
        rows = queries.sessions(selection, by)
        rows += _rest(totals, rows, columns, {"session": REST})
    else:
        rows = _sorted(queries.totals(selection, by), by)
        if "policy" in by:
            rows += _saved_by_no_policy(queries, selection, by, rows)
    return {
        "from": selection.first.isoformat(),
        "to": selection.last.isoformat(),
        "timezone": queries.config.timezone,
        "currency": currency.code,
        "by": list(by),
        "totals": shown(totals, currency),
        "rows": [{name: row[name] for name in columns} | shown(row, currency) for row in rows],
        "holdout": holdouts(queries, selection),
        "notes": [*_notes(totals, by), *_nothing_found(totals, rows, by)],
    }


def holdouts(queries: Queries, selection: Selection) -> list[Row]:
    cells = queries.cohorts(selection)
    apps = sorted({cell["app"] for cell in cells})
    return [{"app": app} | compare([c for c in cells if c["app"] == app]) for app in apps]


def shown(row: Row, currency: Currency) -> Row:
    """A row of sums in the units that people read. An amount that is unknown is None."""
    row = _with_saved(row)
    figures = {name: row[name] for name in _COUNTS if name in row}
    amounts = [name for name in MONEY if name in row]
    is_unpriced = row.get("unpriced") and not row["cost"]
    suffixes = {USD.code: ""}
    suffixes.setdefault(currency.code, "_local")
    for code, suffix in suffixes.items():
        for name in amounts:
            amount = round(row[name + suffix]) / NANOS_PER_USD
            figures[f"{name}_{code.lower()}"] = None if is_unpriced and not row[name] else amount
    if "baseline" in row:
        figures["saved_percent"] = None if is_unpriced else percent(row["saved"], row["baseline"])
    return figures | {name: row[name] for name in _CAVEATS if name in row}


def percent(part: float, whole: float) -> float | None:
    """Never -0.0."""
    return round(100 * part / whole, 1) + 0.0 if whole else None


def _with_saved(row: Row) -> Row:
    if "baseline" not in row:
        return row
    return row | {f"saved{s}": row[f"baseline{s}"] - row[f"cost{s}"] for s in ("", "_local")}


def _saved_by_no_policy(
    queries: Queries, selection: Selection, by: Sequence[str], rows: list[Row]
) -> list[Row]:
    """Requests are left out of it: one request can count under several policies."""
    others = [name for name in by if name != "policy"]
    names = *others, "saved", "saved_local", "shadow_saved", "shadow_saved_local"
    wholes = map(_with_saved, queries.totals(selection, others))
    rests = remainders([{name: row[name] for name in names} for row in wholes], rows, others)
    return [rest | {"policy": NO_POLICY, "requests": 0} for rest in rests]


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
        "unpriced": "These figures leave out the cost of {} with no known price.",
        "estimated": "The cost or baseline of {} is estimated.",
        "lost_rows": "The totals include {} whose details were lost to a full disk.",
    }
    found = [text.format(counted(totals[n], "call")) for n, text in notes.items() if totals[n]]
    if "session" in by:
        found.append(f"At most {MAX_SESSIONS:,} sessions are listed, from the rows still kept.")
    return found


def _nothing_found(totals: Row, rows: list[Row], by: Sequence[str]) -> list[str]:
    """A mistyped name gives a report that looks like a finding."""
    if not (totals["requests"] or rows):
        return ["No call matches these dates and filters."]
    return [
        f"No call in this report has the tag `{name.removeprefix('tag:')}`. Case matters."
        for name in by
        if name.startswith("tag:") and not any(row[name] for row in rows)
    ]
