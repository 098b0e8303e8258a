"""The service's audit trail, as all the hosts have noted it."""

from collections.abc import Collection, Sequence

from msgspec.structs import replace

from box_app.audit.kinds import DROPPED
from box_app.audit.trail import is_by
from box_app.fleet.tables.database import ADDING_EVENTS, LONG_DEADLINE, NOW, Database
from box_app.fleet.tables.sealing import Sealing
from box_client.types import MAX_EVENTS, Event

# A lane is one kind of event from one person, so that nobody can push out what another did.
MOST_IN_A_LANE = 10_000
KEPT_FOR_DAYS = 400
HIGHEST_ID = (1 << 63) - 1


class EventTable:
    def __init__(self, database: Database, sealing: Sealing) -> None:
        self._database = database
        self._sealing = sealing

    async def last_of(self, host_id: str) -> int:
        """The host's own id for the newest event that it has added."""
        async with self._database.session() as connection:
            return await connection.fetchval("SELECT max(local_id) FROM events WHERE host = $1", host_id) or 0

    async def add(self, host_id: str, events: Sequence[Event]) -> None:
        """Their ids become visible in order, so that a reader who follows misses none."""
        async with self._database.transaction() as connection:
            await connection.execute(f"SELECT pg_advisory_xact_lock({ADDING_EVENTS})")
            await connection.executemany(
                """
                INSERT INTO events SELECT greatest(max(id) + 1, $2), $1, $2, $3, $4, $5 FROM events
                ON CONFLICT (host, local_id) DO NOTHING
                """,
                [
                    (
                        *(host_id, event.id, event.kind, _lane_of(event)),
                        self._sealing.seal(f"event {host_id} {event.id}", event),
                    )
                    for event in events
                ],
            )

    async def read(
        self, after: int, wanted: Collection[str], limit: int, *, oldest: bool, by: str = ""
    ) -> list[Event]:
        """As `Trail.read`. Who caused an event is sealed, so that is looked at here."""
        found: list[Event] = []
        low, high, size = min(after, HIGHEST_ID), HIGHEST_ID, MAX_EVENTS if by else limit
        while len(found) < limit:
            async with self._database.session() as connection:
                rows = await connection.fetch(
                    f"""
                    SELECT id, host, local_id, event FROM events
                    WHERE id > $1 AND id < $2 AND ($3::text[] IS NULL OR kind = ANY($3))
                    ORDER BY id {"ASC" if oldest else "DESC"} LIMIT $4
                    """,
                    *(low, high, [*wanted, DROPPED] if wanted else None, size),
                )
            for event_id, host_id, local_id, sealed in rows:
                if is_by(event := self._sealing.open(f"event {host_id} {local_id}", sealed, Event), by):
                    found.append(replace(event, id=event_id))
            if len(rows) < size:
                break
            low, high = (rows[-1]["id"], high) if oldest else (low, rows[-1]["id"])
        return sorted(found[:limit], key=lambda event: event.id)

    async def expire(self) -> None:
        async with self._database.session(LONG_DEADLINE) as connection:
            await connection.execute(
                f"""
                DELETE FROM events WHERE local_id < {NOW} - {KEPT_FOR_DAYS} * 86400e6 OR id IN (
                    SELECT id FROM (
                        SELECT id, row_number() OVER (PARTITION BY kind, lane ORDER BY id DESC) FROM events
                    ) AS ranked WHERE row_number > {MOST_IN_A_LANE}
                )
                """
            )


def _lane_of(event: Event) -> str:
    return str(event.details.get("for") or (event.by or "").partition(" from ")[0])
