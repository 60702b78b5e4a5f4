"""The queries that only the dashboard makes. Each runs on both SQLite and PostgreSQL."""

from collections.abc import Collection

import sqlalchemy as sa

from tokenweir.ledger import tables
from tokenweir.reports.queries import Queries, Row

MAX_RESOLVED_ALERTS = 50


class OverviewQueries(Queries):
    def is_empty(self) -> bool:
        return not self._all(sa.select(tables.daily.c.day).limit(1))

    def alerts_of(self, apps: Collection[str] | None, start: float, end: float) -> list[Row]:
        """Every open alert, the gravest first, and then the period's latest resolved ones.

        An alert with no app is about the proxy itself, so it concerns every app. One more resolved
        alert is read than is shown, to tell whether any are left out.
        """
        table = tables.alerts
        latest = sa.select(table).order_by(table.c.started.desc())
        if apps is not None:
            latest = latest.where(table.c.app.in_([*apps, ""]))
        still_open = self._all(latest.where(table.c.resolved.is_(None)))
        still_open.sort(
            key=lambda row: (row["severity"] != "critical", row["severity"] == "notice")
        )
        resolved = latest.where(table.c.started < end, table.c.resolved >= start)
        return still_open + self._all(resolved.limit(MAX_RESOLVED_ALERTS + 1))
