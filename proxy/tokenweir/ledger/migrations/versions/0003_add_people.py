"""Add issued keys, and totals by person."""

from alembic import op
from sqlalchemy import BigInteger, Column, Double, Text

revision = "0003"
down_revision = "0002"

_MEASURES = (
    "requests unpriced estimated input_tokens cached_tokens output_tokens cost baseline "
    "shadow_saved"
)


def upgrade() -> None:
    op.create_table(
        "issued_keys",
        Column("hash", Text, primary_key=True),
        Column("app", Text, nullable=False),
        Column("end_user", Text, nullable=False),
        Column("created", Double, nullable=False),
        Column("expires", Double),
        Column("revoked", Double),
    )
    for table, period in (("daily_groups", "day"), ("monthly_groups", "month")):
        keys = f"dimension {period} app team name named_by currency"
        op.create_table(
            table,
            *(Column(name, Text, primary_key=True) for name in keys.split()),
            Column("rate", Double, primary_key=True),
            *(Column(name, BigInteger, nullable=False) for name in _MEASURES.split()),
            sqlite_with_rowid=False,
        )
