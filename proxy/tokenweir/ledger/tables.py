"""The ledger's tables. A change here needs a migration in `migrations/versions`."""

from typing import Any

from sqlalchemy import BigInteger, Boolean, Column, Double, Index, MetaData, Table, Text, text

from tokenweir.ledger.columns import REQUEST_COLUMNS, TOKEN_COLUMNS, TOTALS

REVISION = "0005"

metadata = MetaData()

_TYPES: dict[str, Any] = {
    **dict.fromkeys(("time", "seconds", "rate"), Double),
    **dict.fromkeys(
        f"slot bucket cohort status attempts cost baseline {TOKEN_COLUMNS}".split(), BigInteger
    ),
    "estimated": Boolean,
}
_HAS_SESSION = text("session IS NOT NULL")

requests = Table(
    "requests",
    metadata,
    *(Column(name, _TYPES.get(name, Text)) for name in REQUEST_COLUMNS),
    Index("requests_by_time", "time"),
    Index("requests_by_cost", "day", "app", "model", "cost"),
    Index("requests_with_session", "day", sqlite_where=_HAS_SESSION, postgresql_where=_HAS_SESSION),
)
daily, daily_policies, daily_sizes, daily_cohorts, recent, daily_groups, monthly_groups = (
    Table(
        name,
        metadata,
        *(Column(key, _TYPES.get(key, Text), primary_key=True) for key in totals.keys),
        *(Column(measure, BigInteger, nullable=False) for measure in totals.measures),
        sqlite_with_rowid=False,
    )
    for name, totals in TOTALS.items()
)
shipped = Table("shipped", metadata, Column("batch", Text, primary_key=True))
"""Batches that are in the ledger and may still be in a spool."""
issued_keys = Table(
    "issued_keys",
    metadata,
    Column("hash", Text, primary_key=True),
    *(Column(name, Text, nullable=False) for name in ("app", "end_user")),
    Column("created", Double, nullable=False),
    *(Column(name, Double) for name in ("expires", "revoked")),
)
trials = Table(
    "trials",
    metadata,
    *(Column(name, Text, primary_key=True) for name in ("app", "task")),
    Column("evidence", Text, nullable=False),
)
alerts = Table(
    "alerts",
    metadata,
    Column("id", Text, primary_key=True),
    Column("started", Double, primary_key=True),
    Column("resolved", Double),
    *(Column(name, Text, nullable=False) for name in ("kind", "severity", "app", "summary")),
)
