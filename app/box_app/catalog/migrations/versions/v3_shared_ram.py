"""Catalog format 3. No table changes, but an older service would write to RAM files that are now shared."""

revision = "3"
down_revision = "2"


def upgrade() -> None:
    pass
