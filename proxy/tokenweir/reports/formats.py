"""Writes a report as a table, CSV or JSON. Callers' names stay text in each."""

import csv
import io
import unicodedata
from itertools import starmap
from typing import Any

from rich.cells import cell_len
from rich.console import Console
from rich.table import Table

from tokenweir.util.json_output import dump_json

Row = dict[str, Any]

_FORMULA_STARTS = ("=", "+", "-", "@")
_NOT_IN_TABLES = ("estimated", "lost_rows")
_IN_TABLES_IF_ANY = ("shadow_", "unpriced")
_AMOUNTS = ("cost_", "baseline_", "saved_", "shadow_saved_")
_NO_NAME = "(none)"
UNPRICED = "unpriced"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def as_json(report: Row | list[Row]) -> bytes:
    return dump_json(report, indent=True) + b"\n"


def as_csv(report: Row) -> bytes:
    return rows_as_csv(list(map(_marked, report["rows"])), _columns(report))


def rows_as_csv(rows: list[Row], columns: list[str]) -> bytes:
    """With the byte order mark by which Excel knows UTF-8."""
    writer = csv.writer(text := io.StringIO(), quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(columns)
    writer.writerows([csv_cell(row.get(name)) for name in columns] for row in rows)
    return text.getvalue().encode("utf-8-sig")


def rows_as_table(rows: list[Row], columns: list[str]) -> bytes:
    cells = [[_table_cell(name, row[name]) for name in columns] for row in rows]
    return "".join(f"{line}\n" for line in aligned([columns, *cells], len(columns))).encode()


def aligned(lines: list[list[str]], text_columns: int, gap: int = 3) -> list[str]:
    """Numbers follow the text, and align right. Rich takes many seconds over 10,000 rows."""
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]

    def padded(at: int, cell: str) -> str:
        padding = " " * (widths[at] - cell_len(cell))
        return cell + padding if at < text_columns else padding + cell

    return [(" " * gap).join(starmap(padded, enumerate(line))).rstrip() for line in lines]


def as_table(report: Row, title: str) -> bytes:
    rows, totals, by = map(_marked, report["rows"]), _marked(report["totals"]), report["by"]
    columns = [name for name in _columns(report) if name not in _NOT_IN_TABLES]
    columns = [n for n in columns if not n.startswith(_IN_TABLES_IF_ANY) or report["totals"].get(n)]
    headings = [name if name in by else _heading(name) for name in columns]
    cells = [[_table_cell(name, row.get(name)) for name in columns] for row in rows]
    sums = ["total", *(_table_cell(name, totals.get(name)) for name in columns[1:])]
    head, *body, foot = aligned([headings, *cells, sums], len(by) + ("named_by" in columns))
    rule = "─" * cell_len(head)
    lines = [
        *(title, ""),
        *(f" {line}" for line in (head, rule, *body, rule, foot)),
        "",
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
    computed = "" if row["computed_percent"] is None else f"; computed {row['computed_percent']}%"
    group = (
        "{mean_output_tokens} tokens a reply, "
        "{parse_failure_percent}% parse failures, {cut_off_percent}% cut off"
    )
    lines = [f"Holdout of {row['app']}: {measured.format(**row)}{computed}"]
    for name in ("with_savings", "held_out"):
        if count := row[name]["requests"]:
            figures = f"{counted(count, 'request')}, {group.format(**row[name])}"
            lines.append(f"  {name.replace('_', ' ')}: {figures}")
    return "\n".join(lines)


def _heading(name: str) -> str:
    if name == UNPRICED:
        return "unpriced calls"
    return name.replace("_", " ").replace("percent", "%")


def _marked(row: Row) -> Row:
    """With a word where an amount is unknown, since an empty cell reads as nothing spent."""
    if not row.get(UNPRICED):
        return row
    amounts = [name for name in row if name.startswith(_AMOUNTS) and name != "saved_percent"]
    return row | {name: UNPRICED for name in amounts if row[name] is None}


def _columns(report: Row) -> list[str]:
    return list(report["rows"][0]) if report["rows"] else [*report["by"], *report["totals"]]


def csv_cell(value: Any) -> Any:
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
        return f"{value:z,.{1 if name.endswith('percent') else 2 if abs(value) >= 1 else 6}f}"
    if isinstance(value, int):
        return f"{value:,}"
    if value == _NO_NAME:  # a caller's name, which must not pass for the lack of one
        return f'"{value}"'
    return "" if value is None else value or _NO_NAME
