"""Fleet format 1. docs/formats.md says what each table is for."""

from alembic import op

revision = "1"
down_revision = None

TABLES = """
CREATE TABLE fleet (
    is_the_one boolean PRIMARY KEY DEFAULT true CHECK (is_the_one),
    id text NOT NULL,
    revision bigint NOT NULL,
    incarnation uuid NOT NULL DEFAULT gen_random_uuid(),
    restored_revision bigint NOT NULL DEFAULT 0,
    pruned_at timestamptz NOT NULL DEFAULT now()
);
CREATE TABLE oldest_reader AS SELECT 1 AS format;
CREATE TABLE replicated (
    kind text,
    key text,
    value bytea NOT NULL,
    is_restored boolean NOT NULL,
    PRIMARY KEY (kind, key)
);
CREATE TABLE hosts (
    id text PRIMARY KEY,
    name text NOT NULL,
    state text NOT NULL DEFAULT 'up',
    is_down boolean NOT NULL DEFAULT false,
    lease double precision NOT NULL,
    renewed bigint NOT NULL,
    heard_at timestamptz NOT NULL DEFAULT now(),
    clock timestamptz,
    address text NOT NULL DEFAULT '',
    port integer NOT NULL DEFAULT 0,
    version text NOT NULL DEFAULT '',
    accelerator text NOT NULL DEFAULT '',
    free_memory bigint NOT NULL DEFAULT 0,
    free_disk bigint NOT NULL DEFAULT 0,
    images text[] NOT NULL DEFAULT '{}'
);
CREATE UNIQUE INDEX one_host_per_name ON hosts (name) WHERE state <> 'removed';
CREATE TABLE boxes (
    id text PRIMARY KEY,
    name text COLLATE "C" NOT NULL UNIQUE,
    host text NOT NULL,
    epoch bigint NOT NULL,
    state text NOT NULL,
    memory bigint NOT NULL,
    disk bigint NOT NULL,
    due_at timestamptz,
    is_waiting boolean NOT NULL,
    summary bytea NOT NULL,
    secrets bytea NOT NULL,
    is_awaited boolean NOT NULL DEFAULT false,
    tried_at timestamptz NOT NULL DEFAULT '-infinity'
);
CREATE INDEX boxes_by_host ON boxes (host, due_at);
CREATE INDEX awaited_boxes ON boxes (host) WHERE is_awaited;
CREATE INDEX waiting_boxes ON boxes (name) WHERE is_waiting;
CREATE TABLE claims (
    name text COLLATE "C" PRIMARY KEY,
    host text NOT NULL,
    memory bigint NOT NULL,
    disk bigint NOT NULL
);
CREATE TABLE deleted (name text PRIMARY KEY, host text NOT NULL, at timestamptz NOT NULL DEFAULT now());
CREATE TABLE evictions (host text, box text, epoch bigint NOT NULL, PRIMARY KEY (host, box));
CREATE TABLE leftovers (id text PRIMARY KEY, box text NOT NULL, at timestamptz NOT NULL DEFAULT now());
CREATE TABLE firings (box text, wake text, due_at timestamptz NOT NULL, PRIMARY KEY (box, wake))
"""


def upgrade() -> None:
    for statement in TABLES.split(";"):
        op.execute(statement)
