"""The small state that every host has all of: tokens, keys, log-ins, images, and the hosts' certificates.

Each change gives it a higher revision, which hosts poll for. A host keeps its copy in its catalog, so that it
goes on letting callers in while the database is down, and so that the database can be rebuilt from it.
"""

import contextlib
from collections.abc import Callable, Iterable, Mapping
from typing import Literal, TypeVar

import msgspec
from sqlalchemy.exc import OperationalError

from box_app.catalog.catalog import Catalog
from box_app.fleet.tables.database import NOW, Connection, Database
from box_app.fleet.tables.sealing import Sealing
from box_client.errors import Busy, DatabaseDown
from box_storage.single_flight import NextFlight

T = TypeVar("T")
Kind = Literal["token", "key", "login", "code", "image", "host", "holder", "secret", "fact"]
# None removes an entry.
Changes = Mapping[tuple[Kind, str], object | None]

# The catalog's fact that says which fleet this host is in.
FACT = "fleet"


class Copy(msgspec.Struct, frozen=True):
    fleet_id: str
    key: bytes
    # Of the database that it came from. A rebuilt one has another.
    incarnation: str = ""
    revision: int = 0
    entries: dict[str, dict[str, msgspec.Raw]] = {}

    def all(self, kind: Kind, as_type: type[T]) -> dict[str, T]:
        found = self.entries.get(kind, {})
        return {key: msgspec.json.decode(value, type=as_type) for key, value in found.items()}

    def get(self, kind: Kind, key: str, as_type: type[T]) -> T | None:
        value = self.entries.get(kind, {}).get(key)
        return None if value is None else msgspec.json.decode(value, type=as_type)


class Replica:
    def __init__(self, database: Database, sealing: Sealing, catalog: Catalog) -> None:
        self._database = database
        self._sealing = sealing
        self._catalog = catalog
        self._copy = Copy("", b"")
        self._followers: list[Callable[[], object]] = []
        self._refreshing = NextFlight()

    @property
    def fleet_id(self) -> str:
        """Empty until this host has joined."""
        return self._copy.fleet_id

    def follow(self, follower: Callable[[], object]) -> None:
        """It is called after each change."""
        self._followers.append(follower)

    def all(self, kind: Kind, as_type: type[T]) -> dict[str, T]:
        return self._copy.all(kind, as_type)

    def get(self, kind: Kind, key: str, as_type: type[T]) -> T | None:
        return self._copy.get(kind, key, as_type)

    async def fact(self, name: str) -> str | None:
        await self.refresh()
        return self.get("fact", name, str)

    async def set_fact(self, name: str, value: str) -> None:
        await self.change({("fact", name): value})

    async def load(self) -> None:
        if text := await self._catalog.fact(FACT):
            self._show(msgspec.json.decode(text, type=Copy))

    async def begin(self, copy: Copy) -> None:
        """For a host that has just joined."""
        await self._catalog.set_fact(FACT, msgspec.json.encode(copy).decode())
        self._show(copy)

    async def refresh(self) -> None:
        await self._refreshing.run(self._refresh)

    async def catch_up(self) -> bool:
        """As far as the database allows. Returns whether anything was new."""
        before = self._copy.revision
        if self._database.error is None:
            with contextlib.suppress(DatabaseDown):
                await self.refresh()
        return self._copy.revision != before

    async def change(
        self, changes: Changes, check: Callable[[set[tuple[str, str]]], None] | None = None
    ) -> None:
        """`check` is given those of the entries that are there already, and may refuse by raising."""
        async with self._database.transaction() as connection:
            await self.write(connection, changes, check)
        await self.refresh()

    async def swap(self, kind: Kind, key: str, before: object | None, after: object) -> None:
        """Only if the entry is still as it was, so that no host undoes another's change or revocation."""
        async with self._database.transaction() as connection:
            await self._put_back(connection)
            if (await self.read(connection)).get(kind, key, type(after)) != before:
                raise Busy(f"{key} has just been changed through another host. Try again.")
            await self.write(connection, {(kind, key): after})
        await self.refresh()

    async def write(
        self,
        connection: Connection,
        changes: Changes,
        check: Callable[[set[tuple[str, str]]], None] | None = None,
    ) -> None:
        """In the caller's transaction. The revision is a time, so that it grows across a rebuild too."""
        await self._put_back(connection)
        await connection.execute(f"UPDATE fleet SET revision = greatest(revision + 1, {NOW})")
        replaced = await connection.fetch(
            """
            DELETE FROM replicated WHERE (kind, key) IN (SELECT * FROM unnest($1::text[], $2::text[]))
            RETURNING kind, key
            """,
            [kind for kind, _ in changes],
            [key for _, key in changes],
        )
        if check:
            check(set(map(tuple, replaced)))
        await self._insert(
            connection, ((*name, value) for name, value in changes.items() if value is not None)
        )

    async def read(self, connection: Connection) -> Copy:
        rows = await connection.fetch(
            "SELECT id, incarnation::text, revision, kind, key, value FROM fleet LEFT JOIN replicated ON true"
        )
        entries: dict[str, dict[str, msgspec.Raw]] = {}
        for *_, kind, key, value in rows:
            if kind:
                entries.setdefault(kind, {})[key] = self._sealing.open(f"{kind} {key}", value, msgspec.Raw)
        return Copy(rows[0]["id"], self._sealing.key, rows[0]["incarnation"], rows[0]["revision"], entries)

    async def found(self, connection: Connection, fleet_id: str) -> str:
        """Starts a fleet with that id, unless the database holds one. Returns the id of the one there."""
        await connection.execute(
            "INSERT INTO fleet (id, revision) VALUES ($1, 0) ON CONFLICT DO NOTHING", fleet_id
        )
        return await self._put_back(connection)

    async def require_no_fleet(self, connection: Connection) -> None:
        if found := await connection.fetchval("SELECT id FROM fleet"):
            whose = "this fleet" if found == self.fleet_id else "another fleet"
            raise Busy(f"The database holds {whose}, so nothing was rebuilt. A rebuild needs an empty one.")

    async def take_turn_to_prune(self, interval: float) -> bool:
        """True for one host in that many seconds."""
        async with self._database.session() as connection:
            return bool(
                await connection.fetchval(
                    "UPDATE fleet SET pruned_at = now() WHERE pruned_at <= now() - make_interval(secs => $1) "
                    "RETURNING true",
                    interval,
                )
            )

    async def _refresh(self) -> None:
        async with self._database.session() as connection:
            incarnation, revision = await connection.fetchrow("SELECT incarnation::text, revision FROM fleet")
            if (incarnation, revision) == (self._copy.incarnation, self._copy.revision):
                return
            await connection.execute("BEGIN")
            if revision < self._copy.revision or incarnation != self._copy.incarnation:
                await self._put_back(connection)
            copy = await self.read(connection)
            await connection.execute("COMMIT")
        self._show(copy)
        with contextlib.suppress(OperationalError):  # A revocation must take effect on a full disk too.
            await self._catalog.set_fact(FACT, msgspec.json.encode(copy).decode())

    async def _put_back(self, connection: Connection) -> str:
        """Locks the state. If the database has an older one, as after a rebuild, this host's replaces it."""
        fleet_id, incarnation, revision, restored = await connection.fetchrow(
            "SELECT id, incarnation::text, revision, restored_revision FROM fleet FOR UPDATE"
        )
        copy, is_own = self._copy, fleet_id == self._copy.fleet_id
        entries = [(kind, key, value) for kind, its in copy.entries.items() for key, value in its.items()]
        if is_own and revision < copy.revision:
            await connection.execute("UPDATE fleet SET revision = $1, restored_revision = $1", copy.revision)
            await connection.execute("DELETE FROM replicated")
            await self._insert(connection, entries, is_restored=True)
        elif is_own and incarnation != copy.incarnation and restored < copy.revision:
            # It has changed since it was rebuilt, from a copy that had missed some revocations.
            await connection.execute(
                "UPDATE fleet SET revision = revision + 1, restored_revision = $1", copy.revision
            )
            await connection.execute(
                """
                DELETE FROM replicated
                WHERE is_restored AND (kind, key) NOT IN (SELECT * FROM unnest($1::text[], $2::text[]))
                """,
                *([kind for kind, _, _ in entries], [key for _, key, _ in entries]),
            )
        return str(fleet_id)

    async def _insert(
        self, connection: Connection, entries: Iterable[tuple[str, str, object]], *, is_restored: bool = False
    ) -> None:
        await connection.executemany(
            "INSERT INTO replicated (kind, key, value, is_restored) VALUES ($1, $2, $3, $4)",
            [
                (kind, key, self._sealing.seal(f"{kind} {key}", value), is_restored)
                for kind, key, value in entries
            ],
        )

    def _show(self, copy: Copy) -> None:
        self._copy, self._database.fleet_id, self._sealing.key = copy, copy.fleet_id, copy.key
        for follower in self._followers:
            follower()
