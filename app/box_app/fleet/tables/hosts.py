"""The fleet's hosts: their leases, their room, and where they are reached."""

from collections.abc import Collection
from datetime import datetime
from typing import Literal, NamedTuple

import asyncpg

from box_app.fleet.tables.database import NOW, Connection, Database
from box_client.errors import Busy, NameTaken, NotFound
from box_client.types import HostInfo, HostState

# A host is late once this much of its lease has passed with no renewal.
LATE = 0.25
# Seconds since a host's last renewal. If the clock has been put back since, it is late all the same.
_SILENCE = "abs(extract(epoch FROM clock_timestamp() - heard_at))::float"
_COLUMNS = f"""id, name, state, is_down, lease, renewed, address, port, version, accelerator,
    {_SILENCE} AS silent_seconds"""
# So that a host's renewals in a lost database come before those in its replacement, whatever their clocks.
_DAY = 86400 * 10**6


class HostRow(NamedTuple):
    id: str
    name: str
    state: Literal["up", "draining", "removed"]
    # Once this is set, its lease has ended for certain, and its boxes may be taken.
    is_down: bool
    lease: float
    # Names its last renewal here. Each has a higher number, which is about the time in microseconds.
    renewed: int
    address: str
    port: int
    version: str
    accelerator: str
    silent_seconds: float


class Introduction(NamedTuple):
    """What a host says of itself as it registers."""

    id: str
    name: str
    lease: float
    # Empty if it listens on all of its addresses.
    address: str
    port: int
    version: str
    accelerator: str


class Report(NamedTuple):
    """What it says with each renewal."""

    clock: datetime
    free_memory: int
    free_disk: int
    images: list[str]


class Renewal(NamedTuple):
    renewed: int
    state: str


class HostTable:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def register(
        self, connection: Connection, host: Introduction, report: Report, fallback_address: str, after: int
    ) -> Renewal:
        """From here on, none of its boxes can be taken. With no address, it has the one it calls from."""
        try:
            row = await connection.fetchrow(
                f"""
                INSERT INTO hosts (id, name, lease, address, port, version, accelerator,
                    clock, free_memory, free_disk, images, renewed)
                VALUES ($1, $2, $3, CASE
                        WHEN $4 <> '' THEN $4
                        WHEN NOT (inet_client_addr() << '127.0.0.0/8' OR inet_client_addr() = '::1')
                            THEN host(inet_client_addr())
                        ELSE $12 END,
                    $5, $6, $7, $8, $9, $10, $11, greatest({NOW}, $13::bigint + 1))
                ON CONFLICT (id) DO UPDATE SET
                    (name, lease, address, port, version, accelerator, clock, free_memory, free_disk, images)
                    = (excluded.name, excluded.lease, excluded.address, excluded.port, excluded.version,
                        excluded.accelerator, excluded.clock, excluded.free_memory, excluded.free_disk,
                        excluded.images),
                    renewed = greatest(excluded.renewed, hosts.renewed + 1),
                    is_down = false,
                    heard_at = now(),
                    state = CASE hosts.state WHEN 'removed' THEN 'up' ELSE hosts.state END
                RETURNING renewed, state
                """,
                *host,
                *report,
                fallback_address,
                after,
            )
        except asyncpg.UniqueViolationError:
            raise NameTaken(
                f"The fleet has another host named {host.name}. Set BOX_HOST_NAME to a name of this host's "
                f"own. If that host is gone for good: box host remove {host.name}"
            ) from None
        return Renewal(*row)

    async def renew(self, host_id: str, last: int, report: Report, deadline: float) -> Renewal | None:
        """None if it must register again: it was declared down, or this is not the database that it knew."""
        async with self._database.session(deadline, is_for_the_lease=True) as connection:
            row = await connection.fetchrow(
                f"""
                UPDATE hosts SET
                    renewed = CASE state WHEN 'removed' THEN renewed ELSE greatest({NOW}, renewed + 1) END,
                    heard_at = CASE state WHEN 'removed' THEN heard_at ELSE now() END,
                    (clock, free_memory, free_disk, images) = ($3, $4, $5, $6)
                WHERE id = $1 AND (state = 'removed' OR NOT is_down AND renewed >= $2 AND port <> 0)
                RETURNING renewed, state
                """,
                host_id,
                last,
                *report,
            )
        return Renewal(*row) if row else None

    async def expect(self, connection: Connection, host_id: str, name: str, lease: float) -> None:
        """For a rebuild. It has a lease's time to register, as any host that is silent has."""
        await connection.execute(
            f"""
            INSERT INTO hosts (id, name, lease, renewed) VALUES (
                $1, CASE WHEN EXISTS (SELECT FROM hosts WHERE name = $2) THEN $2 || '-' || $1 ELSE $2 END,
                $3, {NOW} + {_DAY})
            """,
            *(host_id, name, lease),
        )

    async def any_has_kvm(self, connection: Connection) -> bool:
        return bool(
            await connection.fetchval(
                "SELECT true FROM hosts WHERE accelerator = 'kvm' AND state <> 'removed'"
            )
        )

    async def late(self) -> list[HostRow]:
        return await self._rows(f"NOT is_down AND {_SILENCE} > lease * {LATE}")

    async def declare_down(self, host: HostRow, last_heard: datetime | None) -> bool:
        """Unless it has renewed its lease since that row was read."""
        async with self._database.transaction() as connection:
            is_down = await connection.fetchval(
                """
                UPDATE hosts SET is_down = true, clock = greatest(clock, $3)
                WHERE id = $1 AND renewed = $2 AND NOT is_down RETURNING true
                """,
                *(host.id, host.renewed, last_heard),
            )
            if is_down:
                await connection.execute("DELETE FROM claims WHERE host = $1", host.id)
        return bool(is_down)

    async def named(self, name: str) -> HostRow:
        present = await self._rows("state <> 'removed'")
        if found := next((host for host in present if host.name == name.lower()), None):
            return found
        names = ", ".join(sorted(host.name for host in present)[:50])
        raise NotFound(f"There is no host named {name[:80]!r}. The hosts are: {names}.")

    async def roomiest(
        self, memory: int, least: int, image: str | None, unwanted: Collection[str], limit: int
    ) -> list[HostRow]:
        """First those with all that memory free, then those with the least that a box takes.

        Within each, those that have the image come first. Chance keeps a burst from all going to one host,
        since room is only reported with each renewal.
        """
        return await self._rows(
            f"""
            state = 'up' AND NOT is_down AND port <> 0 AND id <> ALL($4) AND {_SILENCE} < lease / 2
            ORDER BY free_disk > 0 DESC, free_memory >= $1 DESC, free_memory >= $2 DESC,
                coalesce($3 = ANY(images), false) DESC,
                (free_memory - $2 * (SELECT count(*) FROM claims WHERE host = hosts.id)) * (3 + random()) DESC
            LIMIT $5
            """,
            *(memory, least, image, list(unwanted), limit),
        )

    async def set_state(self, host: HostRow, state: Literal["up", "draining"]) -> None:
        async with self._database.session() as connection:
            await connection.execute(
                "UPDATE hosts SET state = $2 WHERE id = $1 AND state <> 'removed'", host.id, state
            )

    async def remove(self, connection: Connection, host: HostRow) -> None:
        """Its row stays, so that it learns of this if it is still running."""
        await connection.execute("UPDATE hosts SET state = 'removed' WHERE id = $1", host.id)
        if count := await connection.fetchval(
            "SELECT count(*) FROM (SELECT name, host FROM boxes UNION SELECT name, host FROM claims) AS own "
            "WHERE host = $1",
            host.id,
        ):
            boxes = "1 box" if count == 1 else f"{count:,} boxes"
            raise Busy(f"{host.name} still has {boxes}. Move them first: box host drain {host.name}")

    async def describe_all(self) -> list[HostInfo]:
        async with self._database.session() as connection:
            rows = await connection.fetch(f"""
                SELECT {_COLUMNS}, free_memory, free_disk, boxes, running FROM hosts LEFT JOIN (
                    SELECT host, count(*) AS boxes, count(*) FILTER (WHERE state = 'running') AS running
                    FROM boxes GROUP BY host
                ) AS counts ON host = id
                WHERE state <> 'removed' ORDER BY name COLLATE "C"
            """)
        return [
            HostInfo(
                name=row["name"],
                state=_state(row),
                boxes=row["boxes"] or 0,
                running=0 if row["is_down"] else row["running"] or 0,
                version=row["version"],
                address=f"{_bracketed(row['address'])}:{row['port']}" if row["port"] else None,
                free_memory=max(row["free_memory"], 0),
                free_disk=max(row["free_disk"], 0),
                silent_seconds=round(row["silent_seconds"], 1),
            )
            for row in rows
        ]

    async def states(self) -> dict[str, HostState]:
        """By name."""
        return {host.name: _state(host._asdict()) for host in await self._rows("state <> 'removed'")}

    async def _rows(self, condition: str, *values: object) -> list[HostRow]:
        async with self._database.session() as connection:
            rows = await connection.fetch(f"SELECT {_COLUMNS} FROM hosts WHERE {condition}", *values)
        return [HostRow(*row) for row in rows]


def _state(row: dict[str, object]) -> HostState:
    return "down" if row["is_down"] else "draining" if row["state"] == "draining" else "up"


def _bracketed(address: str) -> str:
    return f"[{address}]" if ":" in address else address
