"""Writes forecasts, side by side, as a table or a web page."""

from collections.abc import Iterator, Sequence
from html import escape
from typing import Any

from rich import box
from rich.table import Column, Table
from rich.text import Text

from tokenweir.replay.forecast import intents_to_paste
from tokenweir.reports.formats import UNPRICED, lines_of
from tokenweir.upstreams.prices import lines_to_paste
from tokenweir.util.labels import label

Results = Sequence[dict[str, Any]]

_FIGURES = {
    "Requests": "{requests:,}",
    "Going direct": "{baseline_usd}",
    "Through the proxy": "{cost_usd}",
    "Saved": "{saved}",
    "Needed values kept": "{values_kept:,} of {values:,}",
    "Replies that a cap would cut": "{cut_off:,}",
    "Requests left out as unpriced": "{unpriced:,}",
}
_PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><title>Forecast · tokenweir</title>
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>
:root {{ color-scheme: light dark; }}
body {{ max-width: 760px; margin: 40px auto; padding: 0 16px; font: 15px/1.5 system-ui; }}
table {{ width: 100%; border-collapse: collapse; font-variant-numeric: tabular-nums; }}
th, td {{ padding: 8px; border-bottom: 1px solid #8884; text-align: right; }}
th {{ overflow-wrap: anywhere; }}
:is(th, td):first-child {{ text-align: left; white-space: pre-wrap; }}
pre {{ padding: 12px; background: #8882; white-space: pre-wrap; overflow-wrap: anywhere; }}
@media (max-width: 480px) {{ body {{ font-size: 13px; }} th, td {{ padding: 6px 4px; }} }}
@media print {{ :root {{ color-scheme: light; }} tr, pre {{ break-inside: avoid; }} }}
</style>
<h1>Forecast</h1>
<p>Recorded traffic through the real policies, against a simulated bill.</p>
<table>{rows}</table>
{notes}
</html>
"""


def as_table(results: Results) -> bytes:
    head, *rows = _rows(results)
    table = Table("", *(Column(Text(name), justify="right") for name in head[1:]), box=box.SIMPLE)
    for row in rows:
        table.add_row(*row)
    notes = [f"{note}\n{lines}".rstrip() + "\n" for note, lines in _notes(results[0])]
    return "\n".join([*lines_of(table), *notes]).encode()


def as_html(results: Results) -> bytes:
    def cells(tag: str, row: list[str]) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in row)}</tr>\n"

    head, *rows = _rows(results)
    notes = [
        f"<p>{escape(note)}</p>" + (f"<pre>{escape(lines)}</pre>" if lines else "")
        for note, lines in _notes(results[0])
    ]
    table = cells("th", head) + "".join(cells("td", row) for row in rows)
    return _PAGE.format(rows=table, notes="\n".join(notes)).encode()


def _rows(results: Results) -> Iterator[list[str]]:
    yield ["", *(result["config"] for result in results)]
    totals = [_shown(result["totals"]) for result in results]
    shares = [{row["policy"]: _share(row) for row in result["rows"]} for result in results]
    for title, form in _FIGURES.items():
        yield [title, *(form.format(**each) for each in totals)]
        for name in (
            dict.fromkeys(name for each in shares for name in each) if title == "Saved" else ()
        ):
            yield [f"  by {name}", *(s.get(name, "") for s in shares)]


def _shown(totals: dict[str, Any]) -> dict[str, Any]:
    if totals["unpriced"] and not (totals["baseline_usd"] or totals["cost_usd"]):
        return totals | dict.fromkeys(("baseline_usd", "cost_usd", "saved"), UNPRICED)
    shown = _in_dollars(totals)
    return shown | {"saved": f"{shown['saved_usd']} ({totals['saved_percent'] or 0}%)"}


def _in_dollars(row: dict[str, Any]) -> dict[str, Any]:
    amounts = {name: round(value, 4) for name, value in row.items() if name.endswith("_usd")}
    return row | {name: f"{'-' * (usd < 0)}${abs(usd):,.4f}" for name, usd in amounts.items()}


def _share(row: dict[str, Any]) -> str:
    count = row["requests"]
    return f"{_in_dollars(row)['saved_usd']} on {count:,} request{'s' * (count != 1)}"


def _notes(result: dict[str, Any]) -> Iterator[tuple[str, str]]:
    totals = result["totals"]
    if count := totals["skipped_lines"]:
        yield f"Lines skipped: {count:,}.", ""
    if count := totals["without_reply"]:
        yield f"Requests with no recorded reply, of which only the input is priced: {count:,}.", ""
    if count := totals["unpriced"]:
        models = [label(name) or "" for name in result["unpriced_models"]]
        yield (
            f"Requests left out for lack of a price: {count:,}. Add:",
            lines_to_paste(models),
        )
    if result["intents"]:
        advice = "These questions come often. Keep those whose reply suits everyone who asks:"
        yield advice, intents_to_paste(result["intents"])
