"""When each token and key was last used, on any host."""

from collections.abc import Mapping
from datetime import datetime

from box_app.fleet.tables.database import Database


class Uses:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def all(self) -> dict[str, datetime]:
        async with self._database.session() as connection:
            return dict(map(tuple, await connection.fetch("SELECT credential, at FROM uses")))

    async def put(self, last: Mapping[str, datetime]) -> None:
        """In order, so that two hosts cannot deadlock."""
        async with self._database.session() as connection:
            await connection.execute(
                """
                INSERT INTO uses SELECT * FROM unnest($1::text[], $2::timestamptz[]) ORDER BY 1
                ON CONFLICT (credential) DO UPDATE SET at = excluded.at WHERE uses.at < excluded.at
                """,
                *(list(last), list(last.values())),
            )

    async def keep_only(self, credentials: list[str]) -> None:
        """One that this host has yet to hear of was used within the day."""
        async with self._database.session() as connection:
            await connection.execute(
                "DELETE FROM uses WHERE credential <> ALL($1) AND at < now() - interval '1 day'", credentials
            )
