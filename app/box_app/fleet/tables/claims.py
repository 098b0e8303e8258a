"""The names and the room of boxes that are being made or enlarged, and are not in the directory yet."""

from collections.abc import Collection, Sequence

from box_app.boxes.names import spans
from box_app.fleet.tables.database import CHECKING_QUOTAS, Connection
from box_app.fleet.tables.directory import bounds
from box_app.identity.quotas import Claim, require_within
from box_client.errors import NameTaken
from box_storage.archive.access import Scope


async def add(
    connection: Connection,
    host_id: str,
    name: str,
    claim: Claim,
    before: Claim | None,
    scopes: Sequence[Scope],
) -> None:
    """In a transaction. Raises if a new box's name is taken, or if a quota would be exceeded."""
    if scopes:  # Scopes overlap in any way, so all that have quotas take turns.
        await connection.execute(f"SELECT pg_advisory_xact_lock({CHECKING_QUOTAS})")
    is_claimed = await connection.fetchval(
        """
        INSERT INTO claims VALUES ($1, $2, $3, $4) ON CONFLICT (name)
        DO UPDATE SET (host, memory, disk) = ($2, $3, $4) WHERE claims.host = $2 OR $5 RETURNING true
        """,
        *(name, host_id, claim.memory, claim.disk, before is not None),
    )
    # Only now, since a box is listed before its claim is given up.
    if before is None and (
        not is_claimed or await connection.fetchval("SELECT true FROM boxes WHERE name = $1", name)
    ):
        raise NameTaken(f"There is already a box named {name}. Pick another name, or delete that one.")
    for scope in scopes:
        others = await connection.fetchrow(
            """
            SELECT count(*), coalesce(sum(memory), 0), coalesce(sum(disk), 0)
            FROM unnest($1::text[], $2::text[]) AS span (low, high) JOIN (
                SELECT name, memory, disk FROM claims UNION ALL
                SELECT name, memory, disk FROM boxes WHERE name NOT IN (SELECT name FROM claims)
            ) AS used ON name >= low AND name < high AND name <> $3
            """,
            *bounds(spans(scope.boxes)),
            name,
        )
        require_within(scope, name, claim, before, Claim(*map(int, others)))


async def release(connection: Connection, host_id: str, kept: Collection[str]) -> None:
    await connection.execute("DELETE FROM claims WHERE host = $1 AND name <> ALL($2)", host_id, list(kept))
