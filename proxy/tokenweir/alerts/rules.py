"""The conditions that raise alerts, evaluated on the ledger."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import timedelta
from operator import itemgetter
from typing import Any

from tokenweir.access.people import People
from tokenweir.alerts.model import Finding, Severity
from tokenweir.config.money import Budget
from tokenweir.ledger.days import SLOT_SECONDS, day_of, start_of
from tokenweir.reports.cost_changes import Measure, day_before, drivers, same_hours, source_name
from tokenweir.reports.queries import Queries, Row
from tokenweir.reports.selection import Selection
from tokenweir.util.labels import some_of
from tokenweir_policies.core.costs import NANOS_PER_USD
from tokenweir_policies.engine.registry import MAY_COST_MORE

# With the slot that has just begun, the last 10 to 15 minutes.
_WINDOW_SECONDS = 2 * SLOT_SECONDS
_WINDOWS_BEFORE = 4
_MIN_FAILURES = 5
# Last week was "as high" if today is no more than this above it.
_LAST_WEEK_MARGIN = 1.25


class Rules:
    def __init__(self, queries: Queries, now: float) -> None:
        self._queries, self._now, self._config = queries, now, queries.config
        self._settings, self._today = queries.config.alerts, day_of(now, queries.config.timezone)

    def findings(self, budgets: list[tuple[Budget, int]]) -> list[Finding]:
        recent_rows = self._queries.recent(self._now - _WINDOW_SECONDS, self._now)
        return [
            *self._flagged_requests([row for row in recent_rows if not row["tool"]]),
            *self._daily_rises(),
            *self._spikes(recent_rows),
            *self._budgets(budgets),
            *self._spent_allowances(),
            *self._losing_policies(),
        ]

    def _flagged_requests(self, recent_rows: list[Row]) -> Iterator[Finding]:
        for app, rows in _by(recent_rows, "app").items():
            if count := _sum(rows, "oversized"):
                top = max(rows, key=lambda row: row["max_tokens"])
                summary = (
                    f"Requests over {self._config.alert_tokens_for(app):,} tokens: {count:,}. "
                    f"The largest, of {top['max_tokens']:,}, was"
                )
                yield _finding(top, "large_request", app, "warning", summary, "size")
            for kind, what in (
                ("parse_failures", "had a reply that was not valid JSON"),
                ("vendor_errors", "failed at the vendor"),
            ):
                count, requests = _sum(rows, kind), _sum(rows, "requests")
                if count >= max(_MIN_FAILURES, requests * self._settings.failure_percent / 100):
                    summary = f"{count:,} of {requests:,} recent requests {what}. Most were"
                    yield _finding(
                        max(rows, key=lambda row: row[kind]), kind, app, "warning", summary
                    )

    def _daily_rises(self) -> Iterator[Finding]:
        queries, now, zone = self._queries, self._now, self._config.timezone
        yesterday = day_before(self._today)
        days = self._today, yesterday, self._today - timedelta(7)
        windows = [_by(same_hours(queries, day, now), "app") for day in days]
        earlier = queries.totals(Selection(day_before(yesterday), day_before(yesterday)), ["app"])
        # An app that began yesterday afternoon has no morning to compare with.
        for app in windows[1].keys() - {row["app"] for row in earlier}:
            since = min(row["first_seen"] for row in windows[1][app])
            if since > start_of(yesterday, zone):
                for window, day in zip(windows, days, strict=True):
                    window[app] = same_hours(queries, day, now, since, app)
        by_app = {
            app: self._rise(app, *(each[app] for each in windows)) for app in list(windows[0])
        }
        yield from filter(None, by_app.values())
        today, *earlier_days = ([row for rows in each.values() for row in rows] for each in windows)
        # The total opens an alert of its own if it would have risen without the apps that have one.
        unexplained = [row for app, rise in by_app.items() for row in windows[bool(rise)][app]]
        if overall := self._rise(None, today, *earlier_days):
            overall.may_open = bool(self._rise(None, unexplained, *earlier_days))
            yield overall

    def _rise(
        self, app: str | None, today: list[Row], yesterday: list[Row], last_week: list[Row]
    ) -> Finding | None:
        settings = self._settings
        if _sum(yesterday, "requests") < settings.min_requests:
            return None
        floors: dict[Measure, float] = {
            "cost": settings.min_usd * NANOS_PER_USD,
            "tokens": settings.min_tokens,
        }
        found: list[Finding] = []
        for measure, floor in floors.items():
            new, old = _sum(today, measure), _sum(yesterday, measure)
            if not old or new < floor or new <= old * (1 + settings.daily_rise_percent / 100):
                continue
            top = max(drivers(yesterday, today, measure), key=lambda driver: driver.change)
            is_usual = new <= _sum(last_week, measure) * _LAST_WEEK_MARGIN
            summary = (
                f"{'Spend is' if measure == 'cost' else 'Tokens are'} up {new / old - 1:.0%} on "
                f"the same hours yesterday: {self._amount(new, measure)} against "
                f"{self._amount(old, measure)}. Mostly {top}."
            )
            if is_usual:
                summary += " The same weekday last week was as high."
            severity: Severity = "notice" if is_usual else "critical"
            subject = f"{app or ''}:{self._today}"
            found.append(Finding("daily_rise", subject, severity, summary, *top[:3], top.cause))
        return min(found, key=lambda finding: finding.severity == "notice", default=None)

    def _spikes(self, recent_rows: list[Row]) -> Iterator[Finding]:
        """Compares with the hour before or with this time yesterday, whichever was busier."""
        queries, now, settings = self._queries, self._now, self._settings
        span = _WINDOW_SECONDS + SLOT_SECONDS
        hour = queries.recent(now - _WINDOW_SECONDS - _WINDOWS_BEFORE * span, now - span)
        yesterday = queries.recent(now - 86_400 - _WINDOW_SECONDS, now - 86_400)
        # Only an app that was running all that hour has a usual rate.
        established = {
            row["app"] for row in hour if row["first_seen"] < now - _WINDOWS_BEFORE * span
        }
        for (app, tool), rows in _by(recent_rows, "app", "tool").items():
            measure = "requests" if tool else "cost"
            floor = settings.min_requests if tool else settings.min_usd * NANOS_PER_USD
            if app not in established or (new := _sum(rows, measure)) < floor:
                continue
            before, then = (_by(each, "app", "tool")[app, tool] for each in (hour, yesterday))
            sums = ("requests", "tokens", "cost")
            before = [row | {name: row[name] / _WINDOWS_BEFORE for name in sums} for row in before]
            usual = max(before, then, key=lambda each: _sum(each, measure))
            if new <= settings.spike_factor * (old := _sum(usual, measure)):
                continue
            if tool:
                summary = (
                    f'The tool "{tool}" was called {new:,} times; {old:,.0f} is usual. Most were'
                )
                top = max(rows, key=lambda row: row["requests"])
                yield _finding(top, "tool_spike", f"{app}:{tool}", "warning", summary, "volume")
            else:
                driver = max(drivers(usual, rows, "cost"), key=lambda each: each.change)
                summary = (
                    f"Spend in the last quarter of an hour was {self._amount(new, 'cost')}; "
                    f"{self._amount(old, 'cost')} is usual. Mostly {driver}."
                )
                yield Finding("spend_spike", app, "warning", summary, *driver[:3], driver.cause)

    def _budgets(self, budgets: list[tuple[Budget, int]]) -> Iterator[Finding]:
        for budget, spent in budgets:
            if not spent or spent < budget.nanos * self._settings.budget_percent / 100:
                continue
            first = self._today if budget.period == "daily" else self._today.replace(day=1)
            selection = Selection(first, self._today, {budget.owner: budget.name})
            rows = self._queries.totals(selection, ("app", "scene", "model"))
            amounts = f"{self._amount(spent, 'cost')} of {self._amount(budget.nanos, 'cost')}"
            summary = f"{amounts} is spent of {budget}. Most was".replace("`", '"')
            subject = f"{budget.owner}:{budget.name}:{budget.period}:{first}"
            severity: Severity = "critical" if spent >= budget.nanos else "warning"
            yield _finding(
                max(rows, key=lambda row: row["cost"]), "budget", subject, severity, summary
            )

    def _spent_allowances(self) -> Iterator[Finding]:
        """One finding for an app and period, however many people it is about."""
        for app in [name for name, each in self._config.apps.items() if each.per_user]:
            people = People(self._config, app)
            for period in sorted({budget.period for budget in people.budgets}):
                lowest = min(b.nanos for b in people.budgets if b.period == period)
                rows = self._queries.spent_by_people(app, period, self._today, max(1, lowest))
                names = [
                    f'"{name or "(none)"}"'
                    for named_by, name, spent in sorted(rows, key=lambda row: -row[2])
                    for budget in people.person(named_by, name).budgets
                    if budget.period == period and spent >= budget.nanos
                ]
                if names:
                    first = self._today if period == "daily" else self._today.replace(day=1)
                    where = {"app": app}
                    sources = self._queries.totals(
                        Selection(first, self._today, where), ("app", "scene", "model")
                    )
                    summary = (
                        f"People who have spent their {period} budget: {some_of(names)}. "
                        "Most of the app's spend was"
                    )
                    top, subject = max(sources, key=lambda r: r["cost"]), f"{app}:{period}:{first}"
                    yield _finding(top, "budget", f"users:{subject}", "warning", summary)

    def _losing_policies(self) -> Iterator[Finding]:
        selection = Selection(day_before(self._today), self._today)
        costs = {row["app"]: row["cost"] for row in self._queries.totals(selection, ["app"])}
        shares = self._queries.totals(selection, ("app", "policy", "scene", "model"))
        for (app, policy), rows in _by(shares, "app", "policy").items():
            loss = -_sum(rows, "saved")
            floor = max(self._settings.min_usd * NANOS_PER_USD / 10, costs.get(app, 0) / 100)
            if loss > floor and policy not in MAY_COST_MORE:
                amount = self._amount(loss, "cost")
                summary = f'The policy "{policy}" has lost {amount} since yesterday began. Most was'
                top = min(rows, key=lambda row: row["saved"])
                yield _finding(top, "losing_policy", f"{app}:{policy}", "warning", summary)

    def _amount(self, value: float, measure: Measure) -> str:
        if measure == "tokens":
            return f"{value:,.0f}"
        currency = self._config.currency
        amount = value * currency.per_usd / NANOS_PER_USD
        return f"{amount:,.{2 if amount >= 0.1 else 4}f} {currency.code}"


def _finding(
    row: Row, kind: str, subject: str, severity: Severity, summary: str, cause: str = ""
) -> Finding:
    source = row["app"], row["scene"], row["model"]
    return Finding(
        kind, subject, severity, f"{summary} from {source_name(*source)}.", *source, cause
    )


def _sum(rows: Iterable[Row], name: str) -> float:
    total: float = sum(row[name] for row in rows)
    return total


def _by(rows: Iterable[Row], *names: str) -> dict[Any, list[Row]]:
    groups, key = defaultdict(list), itemgetter(*names)
    for row in rows:
        groups[key(row)].append(row)
    return groups
