"""Catalog format 2."""

from alembic import op
from sqlalchemy import Column, Text

revision = "2"
down_revision = "1"


def upgrade() -> None:
    op.add_column("images", Column("defaults", Text, nullable=False, server_default="{}"))
