"""Boxes that are starting under a quota, and that the directory does not show as running yet."""

from box_app.fleet.tables.database import CHECKING_QUOTAS, Connection

# After this, its host is taken to have died before it could take the row out.
LIFETIME = "interval '5 minutes'"


async def take_turn(connection: Connection) -> dict[str, int]:
    """In a transaction. Gives the CPUs of those that are starting, by name."""
    await connection.execute(f"SELECT pg_advisory_xact_lock({CHECKING_QUOTAS})")
    await connection.execute(f"DELETE FROM starts WHERE at < now() - {LIFETIME}")
    return dict(map(tuple, await connection.fetch("SELECT name, cpus FROM starts")))


async def add(connection: Connection, name: str, cpus: int) -> None:
    await connection.execute(
        "INSERT INTO starts VALUES ($1, $2, now()) ON CONFLICT (name) DO UPDATE SET cpus = $2, at = now()",
        *(name, cpus),
    )


async def remove(connection: Connection, name: str) -> None:
    await connection.execute("DELETE FROM starts WHERE name = $1", name)
