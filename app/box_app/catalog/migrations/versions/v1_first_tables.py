"""Catalog format 1."""

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, DateTime, Float, ForeignKey, Index, Integer, Text, text

revision = "1"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "facts",
        Column("name", Text, primary_key=True),
        Column("value", Text, nullable=False),
    )
    op.create_table(
        "boxes",
        Column("id", Text, primary_key=True),
        Column("name", Text, nullable=False),
        Column("image", Text, nullable=False),
        Column("memory", BigInteger, nullable=False),
        Column("cpus", Integer, nullable=False),
        Column("disk", BigInteger, nullable=False),
        Column("idle_seconds", Float),
        Column("created_at", DateTime, nullable=False),
        Column("config", Text, nullable=False),
        Column("state", Text, nullable=False),
        Column("purge", Boolean, nullable=False),
        Column("rested_at", DateTime, nullable=False),
        Column("intent", Text),
        Column("head", Text, nullable=False),
        Column("parent", Text),
        Column("changed", Boolean, nullable=False),
        Column("next_version", Integer, nullable=False),
        Column("next_automatic", Integer, nullable=False),
        Column("machine", Text),
        Column("ram", Text),
        Column("held_until", DateTime),
        Column("displaced_by", Text),
        Column("notice", Text),
        Index("one_box_per_name", "name", unique=True, sqlite_where=text("state != 'deleted'")),
    )
    op.create_table(
        "checkpoints",
        Column("box_id", Text, ForeignKey("boxes.id", ondelete="CASCADE"), primary_key=True),
        Column("id", Text, primary_key=True),
        Column("position", Integer, nullable=False),
        Column("parent", Text),
        Column("kind", Text, nullable=False),
        Column("comment", Text, nullable=False),
        Column("created_at", DateTime, nullable=False),
        Column("written", BigInteger, nullable=False),
        Column("machine", Text),
        Column("snapshot", Text),
        Column("memory", Text),
        Column("manifest", Text),
        Column("stored_in", Text),
        Column("stored_under", Text),
        Column("damage", Text),
    )
    op.create_table(
        "images",
        Column("name", Text, primary_key=True),
        Column("digest", Text, nullable=False),
        Column("source", Text, nullable=False),
        Column("min_disk", BigInteger, nullable=False),
        Column("size", BigInteger, nullable=False),
        Column("env", Text, nullable=False),
        Column("created_at", DateTime, nullable=False),
    )
    op.create_table(
        "tokens",
        Column("name", Text, primary_key=True),
        Column("digest", Text, nullable=False),
        Column("created_at", DateTime, nullable=False),
        Column("scope", Text, nullable=False),
    )
    op.create_table(
        "keys",
        Column("fingerprint", Text, primary_key=True),
        Column("line", Text, nullable=False),
        Column("added_at", DateTime, nullable=False),
        Column("scope", Text, nullable=False),
    )
