"""Format 2 of a fleet's database."""

from alembic import op

revision = "2"
down_revision = "1"

STATEMENTS = """
CREATE TABLE uses (credential text PRIMARY KEY, at timestamptz NOT NULL);
CREATE TABLE starts (name text COLLATE "C" PRIMARY KEY, cpus integer NOT NULL, at timestamptz NOT NULL);
CREATE TABLE events (
    id bigint PRIMARY KEY,
    host text NOT NULL,
    local_id bigint NOT NULL,
    kind text NOT NULL,
    lane text NOT NULL,
    event bytea NOT NULL,
    UNIQUE (host, local_id)
);
CREATE INDEX ON events (kind, id)
"""


def upgrade() -> None:
    for statement in STATEMENTS.split(";"):
        op.execute(statement)
    # An older host would not hold a token to its parent's limits.
    op.execute("UPDATE oldest_reader SET format = 2")
