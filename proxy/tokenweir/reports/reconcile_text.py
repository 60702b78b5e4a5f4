"""Writes a reconciliation as a table."""

from typing import Any

from tokenweir.reports.formats import aligned

Row = dict[str, Any]

_VENDORS = {"openai": "OpenAI", "anthropic": "Anthropic"}


def as_text(report: Row) -> str:
    rows = report["rows"]
    head, *body, foot = aligned(
        [
            ["day", "model", "vendor usd", "ledger usd", "gap usd"],
            *([row["day"], row["model"], *_amounts(row)] for row in rows),
            ["total", "", *_amounts(report["totals"])],
        ],
        2,
    )
    head += "   likely cause"
    body = [f"{line}   {', '.join(row['causes'])}" for line, row in zip(body, rows, strict=True)]
    rule = "─" * len(head)
    lines = [
        f"{_VENDORS[report['vendor']]}'s costs from {report['from']} to {report['to']}, UTC, "
        f"beside the ledger's for {', '.join(report['upstreams'])}",
        "",
        *(f" {line}".rstrip() for line in (head, rule, *body, rule, foot)),
        "",
        *(f"{cause}: {meaning}" for cause, meaning in report["causes"].items()),
    ]
    return "\n".join(lines if report["causes"] else [*lines, "The ledger agrees with the file."])


def _amounts(row: Row) -> list[str]:
    unknown = "unpriced" if row["unpriced"] else "unknown"
    amounts = (row[f"{name}_usd"] for name in ("vendor", "ledger", "gap"))
    return [unknown if usd is None else f"{usd:z,.2f}" for usd in amounts]
