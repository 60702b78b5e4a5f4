"""Every query on the ledger. Each runs on both SQLite and PostgreSQL."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import date, timedelta
from decimal import Decimal
from typing import Any

import sqlalchemy as sa

from tokenweir.config.model import Config
from tokenweir.config.money import Budget, Period
from tokenweir.ledger import tables
from tokenweir.ledger.columns import TAG_PREFIX, TOKEN_COLUMNS, TOTALS, UPSTREAM, USER
from tokenweir.ledger.days import SLOT_SECONDS, slot_of, start_of
from tokenweir.ledger.trials import read_tasks
from tokenweir.reports.selection import WITH_USER, Selection, SelectionError, days_in_month
from tokenweir.telemetry.entry import time_of
from tokenweir_policies.trials.board import Tasks

Row = dict[str, Any]

MONEY = ("cost", "baseline", "saved", "shadow_saved")
MAX_SESSIONS = 1000
# A summary can be written some minutes after its request.
_REQUEST_SPAN_SECONDS = 3600
# A tag's name is a caller's text, so it is never an identifier in SQL.
_NAME = "group_name"


class Queries:
    def __init__(self, connection: sa.Connection, config: Config) -> None:
        self._connection, self.config = connection, config

    def totals(self, selection: Selection, by: Sequence[str] = ()) -> list[Row]:
        """Each amount comes in billionths of a dollar, and again as `…_local` in the currency.

        By `user`, `upstream` or `tag:NAME` too, the rows add up to the total: spend that has no
        such name is under "", and spend from before those totals were kept under `before_name`.
        """
        if dimension := dimension_in(by):
            return self._dimension_totals(dimension, selection, by)
        table = tables.daily_policies if "policy" in by else tables.daily
        sums = self._sums(table, TOTALS[table.name].measures)
        return self._grouped(table, by, sums, *_within(table, selection))

    def people(
        self, selection: Selection, by: Sequence[str], limit: int | None = None
    ) -> list[Row]:
        """The costliest first. `named_by` tells a key's holder from a label of the same name."""
        statement = self._group_sums(USER, selection, by)
        return self._all(statement.order_by(sa.desc("cost"), _NAME).limit(limit), USER)

    def tag_names(self, selection: Selection) -> list[str]:
        """The tags that the selected spend has. None where totals by tag cannot be filtered so."""
        if not selection.filters.keys() <= WITH_USER:
            return []
        table, names, dimension = tables.daily_groups, [], ""
        # One step along the primary key for each dimension, where DISTINCT would read every row.
        following = sa.select(sa.func.min(table.c.dimension))
        while dimension := self._connection.scalar(following.where(table.c.dimension > dimension)):
            is_used = sa.exists().where(table.c.dimension == dimension, *_within(table, selection))
            if dimension.startswith(TAG_PREFIX) and self._connection.scalar(sa.select(is_used)):
                names.append(dimension.removeprefix(TAG_PREFIX))
        return sorted(names)

    def _dimension_totals(
        self, dimension: str, selection: Selection, by: Sequence[str]
    ) -> list[Row]:
        others = [name for name in by if name != dimension]
        if unknown := {*others, *selection.filters} - (WITH_USER - {USER}):
            raise SelectionError(
                f"totals by {dimension} are not kept by {min(unknown)}; use day, month, team or app"
            )
        rows = self._all(self._group_sums(dimension, selection, by), dimension)
        if dimension.startswith(TAG_PREFIX):
            # Every call since tags were kept is in the totals by upstream.
            since = self._all(self._group_sums(UPSTREAM, selection, others))
            rows += [row | {dimension: ""} for row in remainders(since, rows, others)]
        title = {dimension: before_name(dimension)} | ({"named_by": ""} if USER in by else {})
        sums = self._sums(tables.daily, TOTALS["daily_groups"].measures)
        whole = self._grouped(tables.daily, others, sums, *_within(tables.daily, selection))
        return rows + [row | title for row in remainders(whole, rows, others)]

    def _group_sums(
        self, dimension: str, selection: Selection, by: Sequence[str]
    ) -> sa.Select[Any]:
        rows = self._group_rows(dimension, selection, by_day="day" in by)
        keys = [rows.c.name.label(_NAME) if n == dimension else _key(rows, n) for n in by]
        keys += [rows.c.named_by] if dimension == USER else []
        sums = self._sums(rows, TOTALS["daily_groups"].measures)
        return sa.select(*keys, *sums).group_by(*keys)

    def spent_by_people(
        self, app: str, period: Period, today: date, at_least: int = 0
    ) -> Sequence[Any]:
        """Rows of `named_by`, name and cost, for the current day or month."""
        table, when = tables.daily_groups, tables.daily_groups.c.day == today.isoformat()
        if period == "monthly":
            table = tables.monthly_groups
            when = table.c.month == today.isoformat()[:7]
        person = table.c.named_by, table.c.name
        cost = sa.cast(sa.func.sum(table.c.cost), sa.BigInteger)
        statement = sa.select(*person, cost).where(table.c.dimension == USER, when)
        statement = statement.where(table.c.app == app).group_by(*person).having(cost >= at_least)
        return self._connection.execute(statement).all()

    def _group_rows(self, dimension: str, selection: Selection, *, by_day: bool) -> sa.Subquery:
        """The selected totals, from a month's own rows wherever those say the same as its days."""
        daily, monthly = tables.daily_groups, tables.monthly_groups

        def rows_of(table: sa.Table, period: str, first: str, last: str) -> sa.Select[Any]:
            others = (table.c[column.name] for column in daily.c if column.name != "day")
            return sa.select(table.c[period].label("day"), *others).where(
                table.c.dimension == dimension,
                table.c[period].between(first, last),
                *(table.c[name] == value for name, value in selection.filters.items()),
            )

        def has_rows(first: date, last: date) -> bool:
            days = daily.c.day.between(first.isoformat(), last.isoformat())
            return bool(self._connection.scalar(sa.select(sa.exists().where(days, is_wanted))))

        is_wanted, (first, last) = daily.c.dimension == dimension, (selection.first, selection.last)
        start, end, day = first.replace(day=1), last.replace(day=days_in_month(last)), timedelta(1)
        # Only the first and last months can have rows that are not selected.
        if has_rows(start, first - day):
            start += timedelta(days_in_month(start))
        if has_rows(last + day, end):
            end -= timedelta(days_in_month(end))
        if by_day or start > end:
            return rows_of(daily, "day", str(first), str(last)).subquery()
        parts = [rows_of(monthly, "month", str(start)[:7], str(end)[:7])]
        for a, b in ((first, start - day), (end + day, last)):
            parts += [rows_of(daily, "day", str(a), str(b))] if a <= b else []
        return sa.union_all(*parts).subquery()

    def sessions(self, selection: Selection, by: Sequence[str]) -> list[Row]:
        """The costliest sessions, from the rows that are still kept."""
        table = tables.requests
        names = (*TOKEN_COLUMNS.split(), "cost", "baseline")
        sums = [
            *self._sums(table, names),
            sa.func.count().filter(table.c.kind == "request").label("requests"),
            sa.func.count().filter(table.c.cost.is_(None)).label("unpriced"),
            sa.func.count().filter(table.c.estimated).label("estimated"),
        ]
        keys = [_key(table, name) for name in by]
        statement = sa.select(*keys, *sums).where(*_within(table, selection))
        statement = statement.where(table.c.session.is_not(None)).group_by(*keys)
        return self._all(statement.order_by(sa.desc("cost")).limit(MAX_SESSIONS))

    def sizes(self, selection: Selection) -> dict[str, tuple[Counter[int], Counter[int]]]:
        """By app, the buckets of requests' and of replies' tokens."""
        table = tables.daily_sizes
        sums = self._sums(table, ("requests", "replies"))
        found = defaultdict[str, tuple[Counter[int], Counter[int]]](lambda: (Counter(), Counter()))
        for row in self._grouped(table, ("app", "bucket"), sums, *_within(table, selection)):
            requests, replies = found[row["app"]]
            requests[row["bucket"]], replies[row["bucket"]] = row["requests"], row["replies"]
        return found

    def cohorts(self, selection: Selection) -> list[Row]:
        table = tables.daily_cohorts
        if not selection.filters.keys() <= {"app", "team"}:
            return []
        sums = self._sums(table, TOTALS[table.name].measures)
        return self._grouped(table, ("app", "cohort"), sums, *_within(table, selection))

    def costliest(self, selection: Selection, count: int) -> list[Row]:
        """The costliest calls. Searches only the days and sources with the highest `max_cost`."""
        daily, rows, found = tables.daily, tables.requests, list[Row]()
        source = [daily.c[name] for name in ("day", "app", "team", "scene", "model")]
        top = sa.func.max(daily.c.max_cost).label("top")
        statement = sa.select(*source, top).where(*_within(daily, selection)).group_by(*source)
        peaks = self._all(statement.order_by(top.desc()).limit(count))
        floor = max(1, peaks[-1]["top"]) if len(peaks) == count else 1
        for peak in peaks:
            same = [rows.c[column.name] == peak[column.name] for column in source]
            by_cost = (
                sa.select(rows).where(*same, rows.c.cost >= floor).order_by(rows.c.cost.desc())
            )
            found += self._all(by_cost.limit(count))
        return sorted(found, key=lambda row: -row["cost"])[:count]

    def request(self, request_id: str) -> list[Row]:
        """A request's row, and those of the calls that the proxy made for it."""
        rows = tables.requests
        if (start := time_of(request_id)) is None:
            return []
        is_near = rows.c.time.between(start, start + _REQUEST_SPAN_SECONDS)
        statement = sa.select(rows).where(is_near, rows.c.request_id == request_id)
        return self._all(statement.order_by(rows.c.time))

    def recent(self, start: float, end: float, app: str | None = None) -> list[Row]:
        """By source and tool, over the whole slots that the two moments fall in."""
        table = tables.recent
        where: list[Any] = [table.c.slot.between(slot_of(start), slot_of(end))]
        where += [table.c.app == app] if app is not None else []
        sums = self._sums(table, TOTALS[table.name].measures)
        sums.append((sa.func.min(table.c.slot) * SLOT_SECONDS).label("first_seen"))
        return self._grouped(table, ("app", "scene", "model", "tool"), sums, *where)

    def budgets(self, today: date) -> list[tuple[Budget, int]]:
        """Each budget, and what has been spent of it."""
        if not (budgets := self.config.budgets()):
            return []
        starts = {"daily": today, "monthly": today.replace(day=1)}
        rows = {p: self.totals(Selection(day, today), ("app", "team")) for p, day in starts.items()}
        # Rows keep the day that they had, so after a change of time zone the slots know better.
        start, apps = start_of(today, self.config.timezone), self.config.apps
        slots = [
            row | {"team": apps[row["app"]].team if row["app"] in apps else None}
            for row in self.recent(start, start_of(today + timedelta(1), self.config.timezone) - 1)
        ]

        def spent(budget: Budget) -> int:
            views = [rows[budget.period], slots] if budget.period == "daily" else [rows["monthly"]]
            return max(
                sum(r["cost"] for r in view if r[budget.owner] == budget.name) for view in views
            )

        return [(each, spent(each)) for each in budgets]

    def tasks(self) -> Tasks:
        return read_tasks(self._connection)

    def _sums(self, table: sa.FromClause, names: Sequence[str]) -> list[sa.Label[Any]]:
        sums = []
        for name in names:
            combine = sa.func.max if name.startswith("max_") else sa.func.sum
            sums.append(sa.func.coalesce(combine(table.c[name]), 0).label(name))
            if name in MONEY and "rate" in table.c:
                # A day keeps its own rate, unless the currency itself has changed since.
                code, per_usd = self.config.currency.code, self.config.currency.per_usd
                rate = sa.case((table.c.currency == code, table.c.rate), else_=per_usd)
                local = sa.func.coalesce(sa.func.sum(table.c[name] * rate), 0)
                sums.append(local.label(f"{name}_local"))
        return sums

    def _grouped(
        self, table: sa.Table, by: Sequence[str], sums: list[sa.Label[Any]], *where: Any
    ) -> list[Row]:
        keys = [_key(table, name) for name in by]
        return self._all(sa.select(*keys, *sums).where(*where).group_by(*keys))

    def _all(self, statement: sa.Select[Any], name_as: str = _NAME) -> list[Row]:
        result = self._connection.execute(statement)
        names = [name_as if name == _NAME else name for name in result.keys()]  # noqa: SIM118
        return [
            dict(zip(names, [int(v) if type(v) is Decimal else v for v in row], strict=True))
            for row in result.all()
        ]


def dimension_in(by: Sequence[str]) -> str | None:
    """The first of `by` that has totals of its own: `user`, `upstream` or `tag:NAME`."""
    return next((n for n in by if n in (USER, UPSTREAM) or n.startswith(TAG_PREFIX)), None)


def before_name(dimension: str) -> str:
    return f"(before totals by {dimension.partition(':')[0]} were kept)"


def remainders(wholes: list[Row], parts: list[Row], keys: Sequence[str]) -> list[Row]:
    """What each of `wholes` holds beyond the `parts` with the same `keys`, if anything."""
    by_key, found = defaultdict[tuple[str, ...], list[Row]](list), []
    for part in parts:
        by_key[tuple([part[key] for key in keys])].append(part)
    for whole in wholes:
        own = by_key[tuple([whole[key] for key in keys])]
        names = [name for name in whole if name not in keys and (not parts or name in parts[0])]
        rest = {name: whole[name] - sum([part[name] for part in own]) for name in names}
        # Local amounts are floats, whose sums differ by rounding.
        if any(value for name, value in rest.items() if not name.endswith("_local")):
            found.append({key: whole[key] for key in keys} | rest)
    return found


def _key(table: sa.FromClause, name: str) -> Any:
    if name == "month":
        return sa.func.substr(table.c.day, sa.text("1"), sa.text("7")).label(name)
    return table.c[name]


def _within(table: sa.Table, selection: Selection) -> list[Any]:
    days = table.c.day.between(selection.first.isoformat(), selection.last.isoformat())
    return [days, *(table.c[name] == value for name, value in selection.filters.items())]
