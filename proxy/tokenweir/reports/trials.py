"""The tasks on trial as rows, for `tokenweir trials` and the dashboard. Unknown is None."""

import json
import math
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from tokenweir.config.model import Config
from tokenweir.reports.report import percent
from tokenweir_policies.core.costs import NANOS_PER_USD
from tokenweir_policies.trials.board import Tasks
from tokenweir_policies.trials.bounds import interval
from tokenweir_policies.trials.evidence import Sums
from tokenweir_policies.trials.task import Task

Row = dict[str, Any]

_MAY_YET_MOVE = ("trying", "passed", "unaudited")
_ID_WITHIN_BYTES = 100


def trial_rows(tasks: Tasks, config: Config, filters: Mapping[str, str]) -> list[Row]:
    """The costliest first. Of the filters, `app` and `team` apply."""

    def is_wanted(app: str) -> bool:
        team = config.apps[app].team if app in config.apps else None
        owners = {"app": app, "team": team or ""}
        return all(filters.get(name, owner) == owner for name, owner in owners.items())

    found = [task for app, known in tasks.items() if is_wanted(app) for task in known.values()]
    return [_row(task, config) for task in sorted(found, key=lambda task: (-task.cost, task.id))]


def _row(task: Task, config: Config) -> Row:
    shape, evidence, total, own = task.shape, task.evidence, task.evidence.total, task.own_agreement
    low, high = interval(total.agreed, total.samples, task.odds)

    def money(**amounts: float | None) -> Row:
        rates = {"usd": 1, config.currency.code.lower(): config.currency.per_usd}
        return {
            f"{name}_{code}": None if nanos is None else round(nanos * rate) / NANOS_PER_USD
            for name, nanos in amounts.items()
            for code, rate in rates.items()
        }

    def per_call(sums: Sums) -> Row:
        calls = sums.calls
        seconds = round(sums.seconds / calls, 4) if calls and sums.seconds else None
        return money(cost=sums.cost / calls if calls else None) | {"seconds": seconds}

    return {
        "app": task.app,
        "task": task.id,
        "scene": shape.scene or None,
        "model": shape.model,
        "tools": shape.tools,
        "output": shape.output,
        "example_request_id": shape.request_id,
        "candidate": task.candidate or None,
        "state": task.state,
        "reason": task.reason or None,
        "requests": task.requests,
        **money(spend=task.cost),
        "samples": total.samples,
        "agreed": total.agreed,
        "agreed_by_judge": total.judged,
        "agreement_percent": percent(total.agreed, total.samples),
        # Rounded outwards, so that a bound never seems to have passed a mark before it has.
        "low_percent": math.floor(1000 * low) / 10 if total.samples else None,
        "high_percent": math.ceil(1000 * high) / 10 if total.samples else None,
        "min_agreement_percent": percent(task.rules.min_agreement, 1),
        "own_samples": own.samples,
        "own_agreement_percent": percent(own.agreed, own.samples),
        "per_call": {
            "requested": per_call(evidence.requested),
            "candidate": per_call(evidence.candidate),
        },
        **money(trial_cost=task.trial_cost, saved=task.saved, possible_saving=_possible(task)),
        "disagreements": [{"request_id": each} for each in reversed(evidence.disagreements)],
    }


def _possible(task: Task) -> float | None:
    """What the candidate would have saved on the requests that it did not answer."""
    if task.state not in _MAY_YET_MOVE or task.saving_share is None:
        return None
    return max(0, task.saving_share) * task.unmoved_cost


def with_answers(row: Row, file: Path | None) -> Row:
    """Adds both answers to each disagreement, or None where the file does not hold them."""
    wanted = [each["request_id"] for each in row["disagreements"]]
    found = _read_answers(file, row["app"], wanted) if file and wanted else {}
    unknown = {"requested": None, "candidate": None}
    shown = [{"request_id": each} | found.get(each, unknown) for each in wanted]
    return row | {"disagreements": shown}


def _read_answers(file: Path, app: str, request_ids: list[str]) -> dict[str, Row]:
    found, marks = {}, [each.encode() for each in request_ids]
    with suppress(FileNotFoundError), file.open("rb") as lines:
        for line in lines:
            # The file can hold a gigabyte, so only the lines that open with a wanted id are parsed.
            if any(map(line[:_ID_WITHIN_BYTES].__contains__, marks)):
                with suppress(ValueError, LookupError, TypeError):  # as a full disk leaves a line
                    record = json.loads(line)
                    if record["app"] == app:
                        answers = {name: record[name] for name in ("requested", "candidate")}
                        found[record["request_id"]] = answers
    return found
