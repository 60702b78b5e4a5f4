"""The dashboard's tables of who spent and what saved. Each adds up to the period's total."""

from collections.abc import Sequence

from tokenweir.reports.figures import amount, figures
from tokenweir.reports.queries import Queries, Row
from tokenweir.reports.selection import Selection

MAX_ROWS = 50
_COUNTS = ("requests", "unpriced", "input_tokens", "cached_tokens", "output_tokens")
_AMOUNTS = ("cost", "baseline", "shadow_saved")
_REST = {"name": None, "is_rest": True}


def breakdown(rows: Sequence[Row], by: str, totals: Row) -> list[Row]:
    """The costliest rows, then one for whatever else the totals hold."""
    listed = sorted(rows, key=lambda row: (-row["cost_local"], -row["requests"], row[by]))
    del listed[MAX_ROWS:]
    shown = [
        {"name": row[by]} | ({"named_by": row["named_by"]} if by == "user" else {}) | figures(row)
        for row in listed
    ]
    rest = _rest(totals, listed, _COUNTS, _AMOUNTS)
    return [*shown, _REST | figures(rest)] if any(rest.values()) else shown


def savings_by_policy(queries: Queries, selection: Selection, totals: Row) -> list[Row]:
    """The rest is what no policy accounts for, such as a try that timed out and was billed."""

    def amounts(row: Row) -> Row:
        return {name: amount(row, name) for name in ("saved", "shadow_saved")}

    rows = sorted(queries.totals(selection, ["policy"]), key=lambda row: -row["saved_local"])
    shown = [{"name": row["policy"], "requests": row["requests"]} | amounts(row) for row in rows]
    saved = {f"saved{s}": totals[f"baseline{s}"] - totals[f"cost{s}"] for s in ("", "_local")}
    rest = _rest(totals | saved, rows, (), ("saved", "shadow_saved"))
    return [*shown, _REST | amounts(rest)] if any(rest.values()) else shown


def _rest(totals: Row, rows: Sequence[Row], counts: Sequence[str], amounts: Sequence[str]) -> Row:
    def left(name: str) -> float:
        difference: float = totals[name] - sum(row[name] for row in rows)
        return difference

    # Local amounts are floats, so only the dollars can say that nothing is left.
    local = {f"{name}_local": left(f"{name}_local") if left(name) else 0 for name in amounts}
    return {name: left(name) for name in (*counts, *amounts)} | local
