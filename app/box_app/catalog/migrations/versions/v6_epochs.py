"""Catalog format 6."""

from alembic import op
from sqlalchemy import Column, Integer

revision = "6"
down_revision = "5"


def upgrade() -> None:
    op.add_column("boxes", Column("epoch", Integer, nullable=False, server_default="0"))
