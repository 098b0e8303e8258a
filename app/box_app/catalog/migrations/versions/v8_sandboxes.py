"""Catalog format 8. No table changes, but an older service would drop what a box has as an E2B sandbox."""

revision = "8"
down_revision = "7"


def upgrade() -> None:
    pass
