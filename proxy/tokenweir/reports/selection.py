"""Which days and whose spend a report is about."""

import calendar
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date, timedelta

from tokenweir.http.tags import TAG_NAME

FILTERS = ("team", "app", "scene", "model")
GROUPS = ("day", "month", *FILTERS, "user", "session", "policy")
WITH_USER = frozenset(("user", "day", "month", "team", "app"))
"""What the totals by person can be grouped and filtered by."""
_MAX_DAYS = 3660


class SelectionError(ValueError):
    pass


@dataclass(frozen=True)
class Selection:
    first: date
    last: date
    filters: Mapping[str, str] = field(default_factory=dict)

    def over(self, first: date, last: date) -> "Selection":
        return Selection(first, last, self.filters)

    def days(self) -> list[date]:
        return [self.first + timedelta(n) for n in range((self.last - self.first).days + 1)]


def select(given: Mapping[str, str | None], today: date) -> Selection:
    """From `from`, `to`, `days`, `month` and the filters. By default, the month so far."""
    first, last = given.get("from"), given.get("to")
    if month := given.get("month"):
        if first or last:
            raise SelectionError("give either a month, or dates from and to")
        previous = today.replace(day=1) - timedelta(1)
        start = previous.replace(day=1) if month == "last" else read_date(f"{month}-01", "month")
        end = start.replace(day=days_in_month(start))
    else:
        end = read_date(last, "to") if last else today
        start = read_date(first, "from") if first else end.replace(day=1)
        if (days := given.get("days")) and not first:
            if not re.fullmatch("[0-9]{1,4}", days) or not 0 < int(days) <= _MAX_DAYS:
                raise SelectionError(f"write `days` as a number from 1 to {_MAX_DAYS:,}")
            start = end - timedelta(int(days) - 1)
    if not 0 <= (end - start).days < _MAX_DAYS:
        raise SelectionError("`from` must be on or before `to`, by ten years at most")
    filters = {name: value for name in FILTERS if (value := given.get(name)) is not None}
    if not all(value.isprintable() for value in filters.values()):
        raise SelectionError("a name to filter by must be printable text")
    return Selection(start, end, filters)


def read_groups(given: str) -> list[str]:
    groups = list(dict.fromkeys(given.replace(",", " ").split()))
    known = *GROUPS, "upstream"
    tags = [g for g in groups if g.startswith("tag:") and TAG_NAME.fullmatch(g.partition(":")[2])]
    if not groups or not set(groups) <= {*known, *tags}:
        raise SelectionError(f"group by one or more of: {', '.join(known)}, tag:NAME")
    if {"session", "policy"} <= set(groups):
        raise SelectionError("group by session or by policy, not both")
    return groups


def read_date(text: str, name: str) -> date:
    try:
        day = date.fromisoformat(text)
    except ValueError:
        day = date.min
    if not 1970 < day.year < 9000:
        example = "2027-01, or `last`" if name == "month" else "2027-01-31"
        raise SelectionError(f"write `{name}` like {example}")
    return day


def days_in_month(day: date) -> int:
    return calendar.monthrange(day.year, day.month)[1]
