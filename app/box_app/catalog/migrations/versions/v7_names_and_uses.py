"""Catalog format 7."""

from alembic import op
from sqlalchemy import Column, DateTime, Text

revision = "7"
down_revision = "6"


def upgrade() -> None:
    op.add_column("boxes", Column("created_by", Text))
    op.add_column("boxes", Column("forked_from", Text))
    op.add_column("boxes", Column("used_at", DateTime))
    op.add_column("checkpoints", Column("name", Text))
