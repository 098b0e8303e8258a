"""Catalog format 5."""

from alembic import op
from sqlalchemy import Column, DateTime

revision = "5"
down_revision = "4"


def upgrade() -> None:
    op.add_column("boxes", Column("kept_until", DateTime))
