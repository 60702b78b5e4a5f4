"""Create the ledger."""

from typing import Any

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, Text, text

revision = "0001"
down_revision = None

_TOKENS = "input_tokens cached_tokens written_tokens output_tokens reasoning_tokens"
_SOURCE = "day app team scene model"


def _columns(kind: Any, names: str, **options: Any) -> list[Column[Any]]:
    return [Column(name, kind, **options) for name in names.split()]


def _create_totals(name: str, keys: list[tuple[Any, str]], measures: str) -> None:
    key = [column for kind, names in keys for column in _columns(kind, names, primary_key=True)]
    sums = _columns(BigInteger, measures, nullable=False)
    op.create_table(name, *key, *sums, sqlite_with_rowid=False)


def upgrade() -> None:
    op.create_table(
        "requests",
        *_columns(Double, "time seconds rate"),
        *_columns(Text, f"{_SOURCE} request_id kind endpoint end_user session trace_id upstream"),
        *_columns(Text, "requested_model outcome currency details"),
        *_columns(BigInteger, f"status attempts {_TOKENS} cost baseline cohort"),
        Column("estimated", Boolean),
    )
    op.create_index("requests_by_time", "requests", ["time"])
    op.create_index("requests_by_cost", "requests", ["day", "app", "model", "cost"])
    where = text("session IS NOT NULL")
    op.create_index(
        "requests_with_session", "requests", ["day"], sqlite_where=where, postgresql_where=where
    )
    priced: list[tuple[Any, str]] = [(Text, f"{_SOURCE} currency"), (Double, "rate")]
    _create_totals(
        "daily",
        priced,
        f"requests own_calls errors unpriced estimated lost_rows {_TOKENS} cost baseline "
        "shadow_saved max_cost",
    )
    _create_totals("daily_policies", [*priced, (Text, "policy")], "requests saved shadow_saved")
    _create_totals("daily_sizes", [(Text, _SOURCE), (BigInteger, "bucket")], "requests replies")
    _create_totals(
        "daily_cohorts",
        [(Text, "day app team"), (BigInteger, "cohort")],
        "requests cost baseline output_tokens parse_failures cut_offs",
    )
    _create_totals(
        "recent",
        [(BigInteger, "slot"), (Text, "app scene model tool")],
        "requests tokens cost parse_failures vendor_errors oversized max_tokens",
    )
    op.create_table("shipped", Column("batch", Text, primary_key=True))
    op.create_table(
        "alerts",
        Column("id", Text, primary_key=True),
        Column("started", Double, primary_key=True),
        Column("resolved", Double),
        *_columns(Text, "kind severity app summary", nullable=False),
    )
