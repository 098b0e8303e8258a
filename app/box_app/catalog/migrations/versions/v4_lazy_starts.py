"""Catalog format 4. Volumes may now have stubs too, which an older service could not serve."""

from alembic import op
from sqlalchemy import Boolean, Column, ForeignKey, Integer, Text

revision = "4"
down_revision = "3"


def upgrade() -> None:
    op.add_column("boxes", Column("lineage", Text, nullable=False, server_default="[]"))
    op.add_column("boxes", Column("first_reads", Text, nullable=False, server_default="{}"))
    op.add_column("boxes", Column("released", Boolean, nullable=False, server_default="0"))
    op.add_column("boxes", Column("next_point", Integer, nullable=False, server_default="1"))
    op.execute("UPDATE boxes SET released = 1 WHERE state = 'archived'")
    op.create_table(
        "chunk_places",
        Column("digest", Integer, primary_key=True, autoincrement=False),
        Column("box_id", Text, ForeignKey("boxes.id", ondelete="CASCADE"), nullable=False),
        Column("position", Integer, nullable=False),
    )
    op.create_index("one_chunk_per_place", "chunk_places", ["box_id", "position"], unique=True)
    op.create_table(
        "shared_snapshots",
        Column("origin", Text, primary_key=True),
        Column("volume", Text, primary_key=True),
        Column("snapshot", Text, nullable=False),
    )
