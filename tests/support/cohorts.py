"""Simulated traffic with a known saving, for the holdout."""

import random
from collections import Counter, defaultdict

from tokenweir.pipeline.holdout import cohort_of
from tokenweir.reports.holdout import compare
from tokenweir.telemetry.entry import Entry


def trial(seed, conversations, percent, saving, spread=1, later=None):
    """Conversations differ in length, and in cost by a log-normal of this `spread`.

    `later` is the share, and the factor on costs, for the second half of them.
    """
    rng, cells = random.Random(seed), defaultdict(Counter)
    for number in range(conversations):
        entry = Entry(time=0, request_id="", session=f"{seed} {number}")
        held, factor = later if later and 2 * number >= conversations else (percent, 1)
        cohort, turns = cohort_of(entry, None, held), 1 + int(rng.expovariate(1 / 5))
        direct = factor * turns * 10**6 * rng.lognormvariate(0, spread)
        share = 1 if cohort < 0 else 1 - saving * rng.uniform(0.5, 1.5)
        cells[cohort].update(requests=turns, cost=round(direct * share), baseline=round(direct))
    for cohort, cell in cells.items():
        cell["cohort"] = cohort
    return compare(list(cells.values()))


def coverage(trials, conversations, percent, saving, spread=1, later=None):
    results = [trial(seed, conversations, percent, saving, spread, later) for seed in range(trials)]
    return sum(r["low_percent"] <= 100 * saving <= r["high_percent"] for r in results) / trials
