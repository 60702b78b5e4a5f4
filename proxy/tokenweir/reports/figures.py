"""A row of the ledger's sums as the dashboard shows it, in the configured currency.

Every amount is converted at the rate that it was booked with, so it is the same in every panel.
"""

from collections.abc import Sequence

from tokenweir.reports.queries import Row
from tokenweir.reports.report import percent
from tokenweir_policies.core.costs import NANOS_PER_USD


def amount(row: Row, name: str) -> float:
    return float(row[f"{name}_local"] / NANOS_PER_USD)


def tokens(row: Row) -> int:
    return int(row["input_tokens"] + row["output_tokens"])


def is_unpriced(rows: Sequence[Row]) -> bool:
    """Whether these rows have unpriced calls and no amount at all, so that 0 would mislead."""
    has_amount = any(row["cost"] or row["baseline"] for row in rows)
    return not has_amount and any(row["unpriced"] for row in rows)


def cost_of(rows: Sequence[Row]) -> float | None:
    return None if is_unpriced(rows) else sum(amount(row, "cost") for row in rows)


def figures(row: Row) -> Row:
    cost, baseline = amount(row, "cost"), amount(row, "baseline")
    money = {"cost": cost, "baseline": baseline, "saved": baseline - cost}
    return {
        **(dict.fromkeys(money) if is_unpriced([row]) else money),
        "shadow_saved": amount(row, "shadow_saved"),
        "saved_percent": percent(baseline - cost, baseline),
        "requests": row["requests"],
        "unpriced": row["unpriced"],
        "mean_tokens": round(tokens(row) / row["requests"]) if row["requests"] else None,
        "cache_hit_percent": percent(row["cached_tokens"], row["input_tokens"]),
    }
