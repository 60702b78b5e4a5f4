"""Add the billed units to each request."""

from alembic import op
from sqlalchemy import Column, Text

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    # Nullable and without a default, so that neither database rewrites a row.
    op.add_column("requests", Column("units", Text))
