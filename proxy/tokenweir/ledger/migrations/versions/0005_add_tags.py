"""Add tags and the vendor's request id to rows, and every token bucket to the groups' totals."""

from alembic import op
from sqlalchemy import BigInteger, Column, Text, text

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    for name in ("tags", "vendor_request_id"):
        op.add_column("requests", Column(name, Text))
    # The default rewrites no row, and lets a replica of the last release go on writing.
    for table in ("daily_groups", "monthly_groups"):
        for name in ("written_tokens", "reasoning_tokens"):
            op.add_column(table, Column(name, BigInteger, nullable=False, server_default=text("0")))
