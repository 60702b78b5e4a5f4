"""Add the evidence of trials."""

from alembic import op
from sqlalchemy import Column, Text

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table(
        "trials",
        Column("app", Text, primary_key=True),
        Column("task", Text, primary_key=True),
        Column("evidence", Text, nullable=False),
    )
