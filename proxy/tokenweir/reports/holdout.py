"""Measures the saving by comparing held-out conversations with the others.

A conversation's turns are alike, so they are not independent samples. Each conversation falls into
one of its group's cells, and the cells are the samples. Traffic changes over time, so the groups
are compared only where the same share was held out.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import NormalDist, pvariance
from typing import Any

CELLS, MIN_CELLS = 100, 50
_MIN_CELLS_AT_ONE_SHARE = 5
_Z = NormalDist().inv_cdf(0.975)

Cell = Mapping[str, Any]


def cohort_number(cell: int, basis_points: int, *, is_held: bool) -> int:
    """Holds the cell and the share. Below 0 if held out. Older ledgers have a share of 0."""
    number = basis_points * CELLS + cell
    return ~number if is_held else number


def _share_and_cell(cell: Cell) -> tuple[int, int]:
    number: int = cell["cohort"]
    return divmod(~number if number < 0 else number, CELLS)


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
    shares = _comparable(saving, held)
    cell_counts = [
        len(
            {
                _share_and_cell(c)[1]
                for each in shares
                for c in each[side]
                if c["requests"] and c["cost"]
            }
        )
        for side in (0, 1)
    ]
    if min(cell_counts) < MIN_CELLS:
        return figures
    sizes = [_sum([*ours, *theirs], "requests") for ours, theirs in shares]
    savers, controls = ([each[side] for each in shares] for side in (0, 1))
    ours, our_variance = _log_mean(savers, sizes, "cost")
    theirs, their_variance = _log_mean(controls, sizes, "cost")
    # Where costs are very uneven, a small group often lacks the few costly conversations, and so
    # looks steadier than it is. Both groups' baselines together show the true spread.
    everyone = [[*first, *second] for first, second in shares]
    spread = _log_mean(everyone, sizes, "baseline")[1]
    our_variance = max(our_variance, spread * _scarcity(savers, sizes))
    their_variance = max(their_variance, spread * _scarcity(controls, sizes))
    # Student's quantile, by its first-order expansion.
    quantile = _Z + (_Z**3 + _Z) / (4 * (min(cell_counts) - 1))
    margin = quantile * math.sqrt(our_variance + their_variance)
    for name, shift in (("measured", 0), ("low", margin), ("high", -margin)):
        figures[f"{name}_percent"] = round(100 - 100 * math.exp(ours - theirs + shift), 1)
    return figures


def _comparable(
    saving: Sequence[Cell], held: Sequence[Cell]
) -> list[tuple[list[Cell], list[Cell]]]:
    """Both groups' cells, for each share at which both have some."""
    by_share = defaultdict[int, tuple[list[Cell], list[Cell]]](lambda: ([], []))
    for side, cells in enumerate((saving, held)):
        for cell in cells:
            by_share[_share_and_cell(cell)[0]][side].append(cell)
    return [
        pair
        for pair in by_share.values()
        if all(sum(bool(c["requests"]) for c in each) >= _MIN_CELLS_AT_ONE_SHARE for each in pair)
    ]


def _log_mean(groups: Sequence[Sequence[Cell]], sizes: list[int], name: str) -> tuple[float, float]:
    """The logarithm of what all the requests would have cost at these groups' rates, and its
    variance by the jackknife."""
    sums = [(_sum(cells, name), _sum(cells, "requests")) for cells in groups]
    total = sum(size * cost / requests for size, (cost, requests) in zip(sizes, sums, strict=True))
    variance = 0.0
    for cells, size, (cost, requests) in zip(groups, sizes, sums, strict=True):
        rates = [(cost - c[name]) / (requests - c["requests"]) for c in cells]
        without = [math.log(max(1, total + size * (rate - cost / requests))) for rate in rates]
        variance += pvariance(without) * (len(cells) - 1)
    return math.log(max(1, total)), variance


def _scarcity(groups: Sequence[Sequence[Cell]], sizes: list[int]) -> float:
    """How many times the variance of all the requests these groups' share of them has."""
    weighted = (
        size**2 / _sum(cells, "requests") for cells, size in zip(groups, sizes, strict=True)
    )
    return sum(weighted) / sum(sizes)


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
