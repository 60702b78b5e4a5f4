"""Keeps alerts in the ledger, for the dashboard."""

from collections.abc import Sequence

import sqlalchemy as sa

from tokenweir.alerts.model import Alert
from tokenweir.ledger import tables


def record_alerts(connection: sa.Connection, alerts: Sequence[Alert]) -> None:
    table = tables.alerts
    for alert in alerts:
        finding = alert.finding
        same = table.c.id == finding.id, table.c.started == alert.started
        row = {
            name: getattr(finding, name) for name in ("id", "kind", "severity", "app", "summary")
        }
        connection.execute(sa.delete(table).where(*same))
        connection.execute(
            table.insert().values(**row, started=alert.started, resolved=alert.resolved)
        )
