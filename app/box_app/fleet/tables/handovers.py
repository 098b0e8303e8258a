"""What passes between a box's hosts when one of them could not hand it over itself."""

from collections.abc import Mapping
from datetime import datetime
from typing import NamedTuple

from box_app.fleet.tables.database import Connection, Database

KEPT_FOR = "interval '30 days'"


class Loss(NamedTuple):
    host_name: str
    # When it last renewed its lease, by the clock that also dated its checkpoints.
    last_heard: datetime | None


class Handovers:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def evict(self, host_id: str, box_id: str, epoch: int) -> Loss | None:
        """Leave to take a box from its host. None unless that is down, or has given the box up already.

        The lock orders this with the host's return: either it reads this row, or no row is written.
        """
        async with self._database.transaction() as connection:
            host = await connection.fetchrow(
                "SELECT name, clock, is_down FROM hosts WHERE id = $1 FOR SHARE", host_id
            )
            if host and host["is_down"]:
                await connection.execute(
                    """
                    INSERT INTO evictions VALUES ($1, $2, $3)
                    ON CONFLICT (host, box) DO UPDATE SET epoch = greatest(evictions.epoch, $3)
                    """,
                    *(host_id, box_id, epoch),
                )
            is_evicted = await connection.fetchval(
                "SELECT true FROM evictions WHERE host = $1 AND box = $2 AND epoch >= $3",
                *(host_id, box_id, epoch),
            )
        return Loss(host["name"], host["clock"]) if is_evicted else None

    async def lost_by(
        self, connection: Connection, host_id: str, epochs: Mapping[str, int]
    ) -> dict[str, int]:
        """By box, the last epoch that is no longer the host's. `epochs` are those that it thinks it has."""
        rows = await connection.fetch(
            """
            SELECT box, max(epoch) FROM (
                SELECT box, epoch FROM evictions WHERE host = $1 UNION ALL
                SELECT id, own.epoch FROM unnest($2::text[], $3::bigint[]) AS own (id, epoch)
                JOIN boxes USING (id) WHERE host <> $1 AND boxes.epoch >= own.epoch
            ) AS lost GROUP BY box
            """,
            *(host_id, list(epochs), list(epochs.values())),
        )
        return dict(map(tuple, rows))

    async def cleared(self, host_id: str, box_id: str, epoch: int) -> None:
        """The host has nothing left of the box."""
        await self._execute(
            "DELETE FROM evictions WHERE host = $1 AND box = $2 AND epoch <= $3", host_id, box_id, epoch
        )

    async def add_leftover(self, stored_under: str, box_id: str) -> None:
        await self._execute(
            "INSERT INTO leftovers VALUES ($1, $2) ON CONFLICT DO NOTHING", stored_under, box_id
        )

    async def restore_leftovers(self, connection: Connection, boxes: Mapping[str, str]) -> None:
        await connection.executemany("INSERT INTO leftovers (id, box) VALUES ($1, $2)", list(boxes.items()))

    async def leftovers_for(self, host_id: str) -> dict[str, str]:
        """By the id that each is stored under, its box."""
        async with self._database.session() as connection:
            rows = await connection.fetch(
                """
                SELECT id, box FROM leftovers
                WHERE (SELECT host FROM boxes WHERE boxes.id = box) = $1 ORDER BY at
                """,
                host_id,
            )
        return dict(map(tuple, rows))

    async def remove_leftover(self, stored_under: str) -> None:
        await self._execute("DELETE FROM leftovers WHERE id = $1", stored_under)

    async def note_firing(self, box_id: str, wake_id: str, due_at: datetime) -> None:
        await self._execute(
            "INSERT INTO firings VALUES ($1, $2, $3) ON CONFLICT (box, wake) DO UPDATE SET due_at = $3",
            *(box_id, wake_id, due_at),
        )

    async def firings(self, box_id: str) -> dict[str, datetime]:
        """By timed wake, the latest of its times for which it has been begun."""
        async with self._database.session() as connection:
            rows = await connection.fetch("SELECT wake, due_at FROM firings WHERE box = $1", box_id)
        return dict(map(tuple, rows))

    async def expire(self) -> None:
        await self._execute(f"""
            DELETE FROM deleted WHERE at < now() - {KEPT_FOR};
            DELETE FROM leftovers WHERE at < now() - {KEPT_FOR};
            DELETE FROM firings WHERE due_at < now() - {KEPT_FOR}
                AND NOT EXISTS (SELECT FROM boxes WHERE id = box AND boxes.due_at IS NOT NULL)
        """)

    async def _execute(self, statement: str, *values: object) -> None:
        async with self._database.session() as connection:
            await connection.execute(statement, *values)
