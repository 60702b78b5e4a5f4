"""Writes a report as a table, CSV or JSON. Callers' names stay text in each."""

import csv
import io
import unicodedata
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from tokenweir.util.json_output import dump_json

Row = dict[str, Any]

_FORMULA_STARTS = ("=", "+", "-", "@")
_NOT_IN_TABLES = ("cached_tokens", "unpriced", "estimated", "lost_rows")


def as_json(report: Row) -> bytes:
    return dump_json(report, indent=True) + b"\n"


def as_csv(report: Row) -> bytes:
    """With the byte order mark by which Excel knows UTF-8."""
    text, columns = io.StringIO(), _columns(report)
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(columns)
    writer.writerows([_csv_cell(row.get(name)) for name in columns] for row in report["rows"])
    return text.getvalue().encode("utf-8-sig")


def as_table(report: Row, title: str) -> bytes:
    rows, totals, by = report["rows"], report["totals"], report["by"]
    columns = [name for name in _columns(report) if name not in _NOT_IN_TABLES]
    if not any(totals.get(name) for name in columns if name.startswith("shadow_")):
        columns = [name for name in columns if not name.startswith("shadow_")]
    table = Table(box=box.SIMPLE, show_footer=True, pad_edge=False)
    for name in columns:
        total = "total" if name == columns[0] else _table_cell(name, totals.get(name))
        heading = name.replace("_", " ").replace("percent", "%")
        table.add_column(heading, total, justify="left" if name in by else "right")
    for row in rows:
        table.add_row(*(Text(_table_cell(name, row.get(name))) for name in columns))
    lines = [
        title,
        *lines_of(table),
        *map(_holdout_line, report.get("holdout", ())),
        *report["notes"],
    ]
    return ("\n".join(lines).rstrip() + "\n").encode()


def lines_of(table: Table) -> list[str]:
    Console(file=(text := io.StringIO()), width=1000, color_system=None).print(table)
    return list(map(str.rstrip, text.getvalue().splitlines()))


def _holdout_line(row: Row) -> str:
    measured = "too few conversations yet to measure the saving"
    if row["measured_percent"] is not None:
        measured = "{measured_percent}% saved (95% interval {low_percent} to {high_percent})"
    group = (
        "{requests:,} requests, {mean_output_tokens} tokens a reply, "
        "{parse_failure_percent}% parse failures, {cut_off_percent}% cut off"
    )
    lines = [
        f"Holdout of {row['app']}: {measured.format(**row)}; computed {row['computed_percent']}%"
    ]
    for name in ("with_savings", "held_out"):
        if row[name]["requests"]:
            lines.append(f"  {name.replace('_', ' ')}: {group.format(**row[name])}")
    return "\n".join(lines)


def _columns(report: Row) -> list[str]:
    return list(report["rows"][0]) if report["rows"] else [*report["by"], *report["totals"]]


def _csv_cell(value: Any) -> Any:
    if isinstance(value, float):
        return _Plain(value)
    if isinstance(value, str):
        is_formula = unicodedata.normalize("NFKC", value).lstrip().startswith(_FORMULA_STARTS)
        return "'" + value if is_formula else value
    return value


class _Plain(float):
    """Written without an exponent."""

    def __repr__(self) -> str:
        return f"{self:.9f}".rstrip("0").removesuffix(".")


def _table_cell(name: str, value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.{1 if name.endswith('percent') else 2 if abs(value) >= 1 else 6}f}"
    if isinstance(value, int):
        return f"{value:,}"
    return "" if value is None else value or "(none)"
