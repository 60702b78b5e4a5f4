"""Everything that the dashboard shows, in one answer.

Amounts are in the configured currency, and null where no call behind them has a price. Those of
`trials` name their currency, as in a report.
"""

from collections import Counter
from collections.abc import Collection
from datetime import date, timedelta
from itertools import islice

from tokenweir.config.model import Config
from tokenweir.http.tags import TAG_NAME
from tokenweir.ledger.columns import TAG_PREFIX
from tokenweir.ledger.days import day_of, start_of
from tokenweir.reports.breakdowns import MAX_ROWS, breakdown, savings_by_policy
from tokenweir.reports.calls import shown_call
from tokenweir.reports.cost_changes import day_before
from tokenweir.reports.day_change import day_change
from tokenweir.reports.figures import figures
from tokenweir.reports.overview_queries import MAX_RESOLVED_ALERTS, OverviewQueries
from tokenweir.reports.queries import Row
from tokenweir.reports.report import holdouts
from tokenweir.reports.selection import FILTERS, WITH_USER, Selection
from tokenweir.reports.this_month import budgets, month_so_far
from tokenweir.reports.trials import trial_rows
from tokenweir.upstreams.prices import lines_to_paste
from tokenweir_policies.core.histogram import percentile, suggested_cap

_COSTLIEST = 10


def overview(
    queries: OverviewQueries,
    selection: Selection,
    now: float,
    compared: date | None,
    by: Collection[str] = (),
) -> Row:
    """`compared` is the day whose change to explain; by default the last whole one.

    A tag can have many thousand values, so it is broken down only if `by` names it.
    """
    config = queries.config
    zone, today = config.timezone, day_of(now, config.timezone)
    [totals], sizes = queries.totals(selection), queries.sizes(selection)
    by_day = {row["day"]: row for row in queries.totals(selection, ["day"])}
    tables = {name: queries.totals(selection, [name]) for name in FILTERS}
    if selection.filters.keys() <= WITH_USER:
        tables["user"] = queries.people(selection, ["user"], MAX_ROWS)
        tables["upstream"] = queries.totals(selection, ["upstream"])
    tags = _tags(queries, selection, by)
    groupings = [*tables, *tags]
    tables |= {tag: queries.totals(selection, [tag]) for tag in tags if tag in by}
    breakdowns = {name: breakdown(rows, name, totals) for name, rows in tables.items()}
    for row in breakdowns["app"]:
        requests, replies = sizes.get(row["name"], (Counter(), Counter()))
        row |= {"p99_tokens": percentile(requests, 0.99), "suggested_cap": suggested_cap(replies)}
    all_sizes = sum((requests for requests, _ in sizes.values()), Counter[int]())
    unpriced = sorted(r["model"] for r in tables["model"] if r["unpriced"] and r["input_tokens"])
    period = start_of(selection.first, zone), start_of(selection.last + timedelta(1), zone)
    compared = min(compared, today) if compared else min(selection.last, day_before(today))
    apps = _apps_in_view(config, selection, tables["app"])
    owners = None if apps is None else _owners_in_view(config, selection, apps, tables["team"])
    alerts = queries.alerts_of(apps, *period)
    listed = sum(alert["resolved"] is None for alert in alerts) + MAX_RESOLVED_ALERTS
    return {
        "from": selection.first,
        "to": selection.last,
        "today": today,
        "as_of": now,
        "timezone": zone,
        "currency": config.currency.code,
        "is_empty": not by_day and queries.is_empty(),
        "totals": figures(totals) | {"p99_tokens": percentile(all_sizes, 0.99)},
        "days": [
            {"day": day} | (figures(row) if (row := by_day.get(day.isoformat(), {})) else {})
            for day in selection.days()
        ],
        "policies": savings_by_policy(queries, selection, totals),
        "groupings": groupings,
        "breakdowns": breakdowns,
        "holdout": holdouts(queries, selection),
        "trials": trial_rows(queries.tasks(), config, selection.filters),
        "month": month_so_far(queries, selection, now),
        "budgets": [
            row
            for row in budgets(queries, today)
            if owners is None or (row["owner"], row["name"]) in owners
        ],
        "change": day_change(queries, selection, compared, now),
        "costliest": [
            shown_call(row, config.currency) for row in queries.costliest(selection, _COSTLIEST)
        ],
        "alerts": alerts[:listed],
        "has_older_alerts": len(alerts) > listed,
        "apps_in_view": None if apps is None else sorted(apps),
        "unpriced": {
            "calls": totals["unpriced"],
            "models": unpriced,
            "yaml": lines_to_paste(unpriced),
        },
        "lost_rows": totals["lost_rows"],
    }


def _tags(queries: OverviewQueries, selection: Selection, by: Collection[str]) -> list[str]:
    """A tag that is asked for stays, even in a period in which no request had it."""
    names = set(queries.tag_names(selection))
    if selection.filters.keys() <= WITH_USER:
        asked = (each.removeprefix(TAG_PREFIX) for each in by if each.startswith(TAG_PREFIX))
        names.update(islice(filter(TAG_NAME.fullmatch, asked), 1))
    return [TAG_PREFIX + name for name in sorted(names)]


def _owners_in_view(
    config: Config, selection: Selection, apps: set[str], by_team: list[Row]
) -> set[tuple[str, str]]:
    """Whose budgets the selected spend counts against."""
    teams = {row["team"] for row in by_team}
    if "team" in selection.filters:
        teams.add(selection.filters["team"])
    else:
        teams |= {app.team for name, app in config.apps.items() if name in apps}
    return {("app", name) for name in apps} | {("team", name) for name in teams}


def _apps_in_view(config: Config, selection: Selection, by_app: list[Row]) -> set[str] | None:
    """None for all. An alert names only its app, so other filters go by the apps that match."""
    filters = selection.filters
    if not filters:
        return None
    if "app" in filters:
        return {filters["app"]}
    apps = {row["app"] for row in by_app}
    if filters.keys() == {"team"}:
        apps |= {name for name, app in config.apps.items() if (app.team or "") == filters["team"]}
    return apps
