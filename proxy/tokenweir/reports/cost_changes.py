"""Why one period cost more than another: more requests, larger ones, or a higher token price."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import date, timedelta
from typing import Literal, NamedTuple

from tokenweir.ledger.days import day_of, same_time_on, start_of
from tokenweir.reports.queries import Queries, Row

Measure = Literal["cost", "tokens"]

_SUMS = ("requests", "tokens", "cost")
_CAUSES = {
    "volume": "more requests",
    "size": "larger requests",
    "price": "a higher price per token",
}


class Driver(NamedTuple):
    app: str
    scene: str
    model: str
    change: float
    volume: float
    size: float
    price: float
    """The three add up to `change`."""

    @property
    def cause(self) -> str:
        return max(_CAUSES, key=lambda name: getattr(self, name) * (1 if self.change > 0 else -1))

    def __str__(self) -> str:
        return f"{source_name(self.app, self.scene, self.model)}, by {_CAUSES[self.cause]}"


def source_name(app: str, scene: str, model: str) -> str:
    named = {"app": app, "scene": scene, "model": model}
    return ", ".join(f'{kind} "{name}"' for kind, name in named.items() if name)


def drivers(before: Iterable[Row], after: Iterable[Row], measure: Measure) -> list[Driver]:
    """By app and scene, the largest change first. A move to another model shows as price."""
    sums = defaultdict[tuple[str, str], list[list[float]]](lambda: [[0, 0, 0], [0, 0, 0]])
    by_model = defaultdict[tuple[str, str], dict[str, float]](lambda: defaultdict(float))
    for side, rows in enumerate((before, after)):
        for row in rows:
            key = row["app"], row["scene"]
            for at, name in enumerate(("requests", "tokens", measure)):
                sums[key][side][at] += row[name]
            by_model[key][row["model"]] += row[measure] if side else -row[measure]
    found = []
    for key, ((requests, tokens, amount), (new_requests, new_tokens, new_amount)) in sums.items():
        change = volume = new_amount - amount
        size, models = 0.0, by_model[key]
        if requests and tokens:
            volume = (new_requests - requests) * amount / requests
            size = (new_tokens - tokens) * amount / tokens - volume
        model = max(models, key=lambda name: models[name] * (1 if change > 0 else -1))
        found.append(Driver(*key, model, change, volume, size, change - volume - size))
    return sorted(filter(lambda driver: driver.change, found), key=lambda d: -abs(d.change))


def same_hours(
    queries: Queries, day: date, now: float, since: float | None = None, app: str | None = None
) -> list[Row]:
    """A day's traffic up to this time of day, from the time of day of `since` or else midnight.

    Daylight saving time can change that period's length, so the sums are scaled to today's.
    """
    zone = queries.config.timezone

    def span(of: date) -> tuple[float, float]:
        start = start_of(of, zone) if since is None else same_time_on(of, since, zone)
        return start, now if of == today else same_time_on(of, now, zone)

    today = day_of(now, zone)
    (start, end), (today_start, _) = span(day), span(today)
    if end <= start:
        return []
    scale = (now - today_start) / (end - start)
    rows = [row for row in queries.recent(start, end, app) if not row["tool"]]
    return [row | {name: row[name] * scale for name in _SUMS} for row in rows]


def day_before(day: date) -> date:
    return day - timedelta(1)
