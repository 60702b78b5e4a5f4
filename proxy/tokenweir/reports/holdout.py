"""Measures the saving by comparing held-out conversations with the others.

A conversation's turns are alike, so they are not independent samples. Each conversation falls into
one of its group's cells, and the cells are the samples.
"""

import math
from collections.abc import Mapping, Sequence
from statistics import NormalDist
from typing import Any

CELLS, MIN_CELLS = 100, 50
_Z = NormalDist().inv_cdf(0.975)

Cell = Mapping[str, Any]


def compare(cells: Sequence[Cell]) -> dict[str, Any]:
    """One app's saving as measured, with its 95% interval, beside the computed one."""
    saving, held = ([c for c in cells if (c["cohort"] < 0) == is_held] for is_held in (False, True))
    spent = _rate(saving, "cost", "baseline", 100)
    figures: dict[str, Any] = {
        "measured_percent": None,
        "low_percent": None,
        "high_percent": None,
        "computed_percent": None if spent is None else round(100 - spent, 1),
        "with_savings": _describe(saving),
        "held_out": _describe(held),
    }
    is_enough = all(
        sum(bool(c["requests"] and c["cost"]) for c in g) >= MIN_CELLS for g in (saving, held)
    )
    if not is_enough:
        return figures
    (ours, our_variance), (theirs, their_variance) = _log_cost(saving), _log_cost(held)
    # Student's quantile, by its first-order expansion.
    quantile = _Z + (_Z**3 + _Z) / (4 * (min(len(saving), len(held)) - 1))
    margin = quantile * math.sqrt(our_variance + their_variance)
    for name, shift in (("measured", 0), ("low", margin), ("high", -margin)):
        figures[f"{name}_percent"] = round(100 - 100 * math.exp(ours - theirs + shift), 1)
    return figures


def _log_cost(cells: Sequence[Cell]) -> tuple[float, float]:
    """The logarithm of the cost per request, and its variance by the jackknife."""
    cost, requests, count = _sum(cells, "cost"), _sum(cells, "requests"), len(cells)
    without = [math.log((cost - c["cost"]) / (requests - c["requests"])) for c in cells]
    mean = sum(without) / count
    return math.log(cost / requests), sum((each - mean) ** 2 for each in without) * (
        count - 1
    ) / count


def _describe(cells: Sequence[Cell]) -> dict[str, Any]:
    return {
        "requests": _sum(cells, "requests"),
        "mean_output_tokens": _rate(cells, "output_tokens", "requests"),
        "parse_failure_percent": _rate(cells, "parse_failures", "requests", 100),
        "cut_off_percent": _rate(cells, "cut_offs", "requests", 100),
    }


def _rate(cells: Sequence[Cell], part: str, whole: str, scale: int = 1) -> float | None:
    total = _sum(cells, whole)
    return round(scale * _sum(cells, part) / total, 1) if total else None


def _sum(cells: Sequence[Cell], name: str) -> int:
    return sum(cell[name] for cell in cells)
