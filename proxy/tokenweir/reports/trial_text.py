"""Writes the rows of trials for a terminal. Names and answers stay text."""

import io

from rich.console import Console
from rich.text import Text

from tokenweir.reports.formats import aligned
from tokenweir.reports.trials import Row
from tokenweir.util.labels import printable

_UNKNOWN = "–"
_HEADINGS = ["task", "state", "agreement (range)", "spend", "saved", "possible"]
_LABEL_WIDTH = 14


class TrialText:
    def __init__(self, currency: str, width: int) -> None:
        self._currency, self._width = currency, width
        self._console = Console(file=io.StringIO(), width=width)

    def table(self, rows: list[Row]) -> str:
        cells = [
            [row["task"], row["state"], _agreement(row)]
            + [self._money(row, name) for name in ("spend", "saved", "possible_saving")]
            for row in rows
        ]
        head, *body = aligned([_HEADINGS, *cells], 3, gap=2)
        lines = [f"Cheaper models on trial, in {self._currency}", "", head, "─" * len(head)]
        for row, line in zip(rows, body, strict=True):
            notes = (
                f"{_source(row)}: {row['model']} → {row['candidate'] or _UNKNOWN}, {_form(row)}",
                f"{row['requests']:,} requests, {_samples(row)}; "
                f"the trial cost {self._money(row, 'trial_cost')}",
                f"a call: {self._call(row, 'requested')} → {self._call(row, 'candidate')}",
                *([f"{row['state']}: {row['reason']}"] if row["reason"] else []),
            )
            lines += [line, *(each for note in notes for each in self._wrapped(note, "  ")), ""]
        return "\n".join([*lines, "For one task and its disagreements, add --task ID."])

    def task(self, row: Row, *, captures: bool) -> str:
        own = f"{_percent(row['own_agreement_percent'])} of {row['own_samples']:,} samples"
        facts = {
            "App": _source(row),
            "Requests": f"{row['requests']:,}, with {_form(row)}",
            "Example": row["example_request_id"],
            "State": ": ".join(filter(None, (row["state"], row["reason"]))),
            "Requested": f"{row['model']}; a call: {self._call(row, 'requested')}",
            "Candidate": f"{row['candidate'] or _UNKNOWN}; a call: {self._call(row, 'candidate')}",
            "Agreement": f"{_agreement(row)} of {_samples(row)}",
            "Needed": _percent(row["min_agreement_percent"]),
            "With itself": own if row["own_samples"] else _UNKNOWN,
            "Spend": self._money(row, "spend"),
            "Trial cost": self._money(row, "trial_cost"),
            "Saved": self._money(row, "saved"),
            "Possible": self._money(row, "possible_saving"),
        }
        lines = [f"Task {row['task']}, in {self._currency}", ""]
        for name, value in facts.items():
            first, *rest = self._wrapped(value, " " * _LABEL_WIDTH)
            lines += [name + first[len(name) :], *rest]
        return "\n".join([*lines, "", *self._disagreements(row, captures)])

    def _disagreements(self, row: Row, captures: bool) -> list[str]:
        if not (listed := row["disagreements"]):
            return ["No disagreements."]
        lines = [
            f"Disagreements, newest first ({len(listed)} of {row['samples'] - row['agreed']:,})"
        ]
        for each in listed:
            lines.append(f"  {each['request_id']}")
            for name in ("requested", "candidate"):
                if answer := each[name]:
                    calls = (f"calls {tool}({arguments})" for tool, arguments in answer["calls"])
                    texts = [*answer["text"].splitlines(), *calls] or [""]
                    lines.append(f"    {name}")
                    lines += [line for text in texts for line in self._wrapped(text, "    │ ")]
        if not captures:
            lines += ["", "The answers are shown only for an app with `capture: true`."]
        elif not all(each["requested"] for each in listed):
            lines += ["", "Answers that are not shown are not in data_dir/disagreements.jsonl."]
        return lines

    def _wrapped(self, text: str, margin: str) -> list[str]:
        safe = Text(printable(text.expandtabs(4)))
        lines = safe.wrap(self._console, self._width - len(margin), overflow="fold")
        return [(margin + line.plain).rstrip() for line in lines]

    def _money(self, row: Row, name: str) -> str:
        if (value := row[f"{name}_{self._currency.lower()}"]) is None:
            return _UNKNOWN
        return f"{value:,.{6 if 0 < abs(value) < 0.01 else 4 if 0 < abs(value) < 1 else 2}f}"

    def _call(self, row: Row, model: str) -> str:
        call = row["per_call"][model]
        latency = "" if call["seconds"] is None else f" in {1000 * call['seconds']:,.0f} ms"
        return f"{self._money(call, 'cost')}{latency}"


def _source(row: Row) -> str:
    return " / ".join(filter(None, (row["app"], row["scene"])))


def _form(row: Row) -> str:
    return f"{row['tools'] or 'no'} tool{'s' * (row['tools'] != 1)}, {row['output']} output"


def _samples(row: Row) -> str:
    judged = f" ({row['agreed_by_judge']:,} agreed only by a judge)"
    return f"{row['samples']:,} samples{judged if row['agreed_by_judge'] else ''}"


def _percent(value: float | None) -> str:
    return _UNKNOWN if value is None else f"{value:.1f}%"


def _agreement(row: Row) -> str:
    bounds = f" ({row['low_percent']:g}–{row['high_percent']:g})" if row["samples"] else ""
    return _percent(row["agreement_percent"]) + bounds
