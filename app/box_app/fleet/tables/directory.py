"""Which host has each box, and what a list says of it.

A box's owner record in the bucket decides whose it is. Its row here follows that, and the higher epoch wins.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from msgspec import Struct

from box_app.boxes.names import Span
from box_app.fleet.tables.database import LONG_DEADLINE, Connection, Database
from box_app.fleet.tables.sealing import Sealing
from box_client.types import BoxInfo, State
from box_storage.archive.documents import Sandbox, SandboxSnapshot

# The `due_at` of a box that is meant to be running at all times.
ALWAYS = datetime(2000, 1, 1, tzinfo=UTC)
NAME = re.compile(r"[a-z0-9-]{1,63}")
# Seconds before another host tries to start a dead host's box again.
RETRY_INTERVAL = 10
_PLACE = "boxes.id, boxes.name, boxes.host, hosts.name, address, port, is_down, boxes.memory"


class Listed(Struct, frozen=True):
    info: BoxInfo
    # When it last stopped running.
    rested_at: datetime
    # Whether it is at rest, and its disk is the same as its checkpoint.
    is_saved: bool = False
    e2b: Sandbox | SandboxSnapshot | None = None
    # A new number of them waits for a restart.
    running_cpus: int | None = None
    # When the oldest write was made that the bucket lacks.
    behind_since: datetime | None = None


class Row(NamedTuple):
    id: str
    epoch: int
    # When it must next be running, with nobody asking for it.
    due_at: datetime | None
    is_waiting: bool
    listed: Listed
    # The values of its secrets, which a bucket that is not encrypted lacks.
    secrets: Mapping[str, str]


class Place(NamedTuple):
    box_id: str
    name: str
    host_id: str
    host_name: str
    address: str
    port: int
    is_down: bool
    memory: int


class Entry(NamedTuple):
    place: Place
    row: Row


class Directory:
    def __init__(self, database: Database, sealing: Sealing) -> None:
        self._database = database
        self._sealing = sealing

    async def find(self, name: str) -> Place | None:
        """For a box that was deleted lately, it is the host that has its trail, with no id."""
        if not NAME.fullmatch(name):
            return None
        async with self._database.session() as connection:
            row = await connection.fetchrow(
                f"SELECT {_PLACE} FROM boxes JOIN hosts ON hosts.id = host WHERE boxes.name = $1", name
            ) or await connection.fetchrow(
                """
                SELECT '', deleted.name, host, hosts.name, address, port, is_down, 0
                FROM deleted JOIN hosts ON hosts.id = host
                WHERE deleted.name = $1 AND NOT is_down AND state <> 'removed'
                """,
                name,
            )
        return Place(*row) if row else None

    async def entry(self, box_id: str) -> Entry | None:
        async with self._database.session() as connection:
            row = await connection.fetchrow(
                f"""
                SELECT {_PLACE}, epoch, due_at, is_waiting, summary, secrets
                FROM boxes JOIN hosts ON hosts.id = host WHERE boxes.id = $1
                """,
                box_id,
            )
        if row is None:
            return None
        *place, epoch, due_at, is_waiting, summary, secrets = row
        listed = self._sealing.open(f"box {box_id}", summary, Listed)
        values = self._sealing.open(f"secrets {box_id}", secrets, dict[str, str])
        return Entry(Place(*place), Row(box_id, epoch, due_at, is_waiting, listed, values))

    async def page(
        self, wanted: Sequence[Span], limit: int, *, only_waiting: bool = False
    ) -> list[tuple[Place, Listed]]:
        """By name."""
        async with self._database.session() as connection:
            rows = await connection.fetch(
                f"""
                SELECT {_PLACE}, summary FROM unnest($1::text[], $2::text[]) AS span (low, high), LATERAL (
                    SELECT * FROM boxes WHERE name >= low AND name < high {"AND is_waiting" * only_waiting}
                    ORDER BY name LIMIT $3
                ) AS boxes JOIN hosts ON hosts.id = host
                ORDER BY boxes.name LIMIT $3
                """,
                *bounds(wanted),
                limit,
            )
        return [
            (Place(*place), self._sealing.open(f"box {place[0]}", sealed, Listed)) for *place, sealed in rows
        ]

    async def names(self, wanted: Sequence[Span], limit: int) -> list[str]:
        async with self._database.session() as connection:
            rows = await connection.fetch(
                """
                SELECT name FROM unnest($1::text[], $2::text[]) AS span (low, high)
                JOIN boxes ON name >= low AND name < high LIMIT $3
                """,
                *bounds(wanted),
                limit,
            )
        return [row["name"] for row in rows]

    async def count(self, wanted: Sequence[Span]) -> dict[State, int]:
        async with self._database.session() as connection:
            rows = await connection.fetch(
                """
                SELECT CASE WHEN is_down AND boxes.state <> 'archived' THEN 'stopped' ELSE boxes.state END,
                    count(*)
                FROM unnest($1::text[], $2::text[]) AS span (low, high)
                JOIN boxes ON name >= low AND name < high JOIN hosts ON hosts.id = host
                GROUP BY 1
                """,
                *bounds(wanted),
            )
        return dict(map(tuple, rows))

    async def sizes(self, connection: Connection, wanted: Sequence[Span]) -> tuple[int, ...]:
        """How many boxes there are, and their memory and disk."""
        row = await connection.fetchrow(
            """
            SELECT count(*), coalesce(sum(memory), 0), coalesce(sum(disk), 0)
            FROM unnest($1::text[], $2::text[]) AS span (low, high) JOIN boxes ON name >= low AND name < high
            """,
            *bounds(wanted),
        )
        return tuple(map(int, row))

    async def running(
        self, connection: Connection, wanted: Sequence[Span], but_on: str = ""
    ) -> dict[str, int]:
        """The CPUs of the running boxes, by name."""
        rows = await connection.fetch(
            """
            SELECT boxes.id, summary FROM unnest($1::text[], $2::text[]) AS span (low, high)
            JOIN boxes ON name >= low AND name < high JOIN hosts ON hosts.id = host
            WHERE boxes.state = 'running' AND NOT is_down AND host <> $3
            """,
            *bounds(wanted),
            but_on,
        )
        found = (self._sealing.open(f"box {box_id}", sealed, Listed) for box_id, sealed in rows)
        return {each.info.name: each.running_cpus or each.info.cpus for each in found}

    async def on_host(self, host_id: str, *, only_awaited: bool = False) -> list[Place]:
        """A box is awaited if it is listed on that host, which is not known to have it."""
        async with self._database.session(LONG_DEADLINE) as connection:
            rows = await connection.fetch(
                f"""
                SELECT {_PLACE} FROM boxes JOIN hosts ON hosts.id = host
                WHERE host = $1 {"AND is_awaited" * only_awaited} ORDER BY due_at
                """,
                host_id,
            )
        return [Place(*row) for row in rows]

    async def await_all_but(self, host_id: str, present: Collection[str]) -> None:
        async with self._database.session(LONG_DEADLINE) as connection:
            await connection.execute(
                "UPDATE boxes SET is_awaited = true "
                "WHERE host = $1 AND id NOT IN (SELECT unnest($2::text[]))",
                *(host_id, list(present)),
            )

    async def take_due(self, limit: int) -> list[Place]:
        """Boxes of hosts that are down, which should be running. No other host is given them for a time."""
        async with self._database.session() as connection:
            rows = await connection.fetch(
                f"""
                UPDATE boxes SET tried_at = now() FROM hosts WHERE hosts.id = host AND boxes.id = ANY(ARRAY(
                    SELECT id FROM boxes WHERE host = ANY(ARRAY(SELECT id FROM hosts WHERE is_down))
                        AND due_at <= now()
                        AND tried_at NOT BETWEEN now() - interval '{RETRY_INTERVAL} s' AND clock_timestamp()
                    ORDER BY tried_at LIMIT $1 FOR UPDATE SKIP LOCKED
                )) RETURNING {_PLACE}
                """,
                limit,
            )
        return [Place(*row) for row in rows]

    async def put(self, connection: Connection, host_id: str, rows: Sequence[Row]) -> set[str]:
        """Returns the ids of those that were left out because another box has the name."""
        if not rows:
            return set()
        values = [
            (
                *(row.id, (info := row.listed.info).name, row.epoch, info.state, info.memory, info.disk),
                *(row.due_at, row.is_waiting, self._sealing.seal(f"box {row.id}", row.listed)),
                self._sealing.seal(f"secrets {row.id}", row.secrets),
            )
            for row in rows
        ]
        await connection.execute(  # A host knows best which of its own boxes has a name.
            "DELETE FROM boxes WHERE host = $1 AND name = ANY($2) AND id <> ALL($3)",
            *(host_id, [row.listed.info.name for row in rows], [row.id for row in rows]),
        )
        clashing = await connection.fetch(
            """
            WITH given AS (
                SELECT *, EXISTS (SELECT FROM boxes WHERE name = new.name AND id <> new.id) AS clashes
                FROM unnest($2::text[], $3::text[], $4::bigint[], $5::text[], $6::bigint[], $7::bigint[],
                    $8::timestamptz[], $9::boolean[], $10::bytea[], $11::bytea[])
                    AS new (id, name, epoch, state, memory, disk, due_at, is_waiting, summary, secrets)
            ), written AS (
                INSERT INTO boxes
                    (host, id, name, epoch, state, memory, disk, due_at, is_waiting, summary, secrets)
                SELECT $1, id, name, epoch, state, memory, disk, due_at, is_waiting, summary, secrets
                FROM given WHERE NOT clashes
                ON CONFLICT (id) DO UPDATE
                SET (host, name, epoch, state, memory, disk, due_at, is_waiting, summary, secrets)
                    = (excluded.host, excluded.name, excluded.epoch, excluded.state, excluded.memory,
                        excluded.disk, excluded.due_at, excluded.is_waiting, excluded.summary,
                        excluded.secrets),
                    is_awaited = false, tried_at = '-infinity'
                WHERE boxes.epoch < excluded.epoch OR boxes.host = excluded.host
            )
            SELECT id FROM given WHERE clashes
            """,
            host_id,
            *zip(*values, strict=True),
        )
        return {row["id"] for row in clashing}

    async def remove(self, connection: Connection, host_id: str, ids: Collection[str]) -> None:
        """Of those that are listed on that host."""
        await connection.execute(
            """
            WITH gone AS (DELETE FROM boxes WHERE id = ANY($2) AND host = $1 RETURNING name)
            INSERT INTO deleted SELECT name, $1 FROM gone
            ON CONFLICT (name) DO UPDATE SET host = excluded.host, at = now()
            """,
            *(host_id, list(ids)),
        )

    async def follow(self, box_id: str, host_id: str, epoch: int) -> None:
        """The bucket says whose the box is. One that has gone to a host outside the fleet is taken out."""
        async with self._database.session() as connection:
            is_member = await connection.fetchval("SELECT true FROM hosts WHERE id = $1", host_id)
            if is_member:
                await connection.execute(
                    "UPDATE boxes SET host = $3, epoch = $2, is_awaited = true "
                    "WHERE id = $1 AND (epoch < $2 OR epoch = $2 AND host <> $3)",
                    *(box_id, epoch, host_id),
                )
            else:
                await connection.execute("DELETE FROM boxes WHERE id = $1 AND epoch <= $2", box_id, epoch)

    async def taken(self, connection: Connection, host_id: str, names: Collection[str]) -> list[str]:
        """Those of the names that other hosts have, or are about to."""
        rows = await connection.fetch(
            """
            SELECT name FROM boxes WHERE name = ANY($2) AND host <> $1
            UNION SELECT name FROM claims WHERE name = ANY($2) AND host <> $1 ORDER BY 1
            """,
            *(host_id, list(names)),
        )
        return [row["name"] for row in rows]


def bounds(wanted: Sequence[Span]) -> tuple[list[str], list[str]]:
    """PostgreSQL's text has no NUL. No name has a character near it, so the next one sorts the same."""

    def storable(text: str) -> str:
        return text.replace("\0", "\1").encode(errors="replace").decode()

    return [storable(span.first) for span in wanted], [storable(span.end) for span in wanted]
