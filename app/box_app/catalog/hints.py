"""What the catalog knows of data that this host has already. Any of it may be out of date."""

import asyncio
import contextlib
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from sqlalchemy import Executable, delete, insert, select
from sqlalchemy.exc import IntegrityError, OperationalError
from sqlalchemy.ext.asyncio import AsyncEngine

from box_app.catalog.schema import chunk_places, shared_snapshots

# So that no other use of the catalog waits long.
ROWS_AT_ONCE = 2000


class Hints:
    def __init__(self, engine: AsyncEngine) -> None:
        self._engine = engine

    async def note_chunks(self, box_id: str, digests: Mapping[int, bytes]) -> None:
        """By their index in the box's disk. Only the last place of each is kept."""
        rows = ({"digest": _short(each), "box_id": box_id, "position": at} for at, each in digests.items())
        while batch := list(itertools.islice(rows, ROWS_AT_ONCE)):
            await self._write(insert(chunk_places).prefix_with("OR REPLACE"), batch)

    async def places_of(self, digests: Iterable[bytes]) -> dict[bytes, tuple[str, int]]:
        """A box's id, and an index in its disk."""
        wanted = {_short(digest): digest for digest in digests}
        rows = await self._read(select(chunk_places).where(chunk_places.c.digest.in_(wanted)))
        return {wanted[digest]: (box_id, position) for digest, box_id, position in rows}

    async def note_shared(self, origin: str, volume: str, snapshot: str) -> None:
        row = {"origin": origin, "volume": volume, "snapshot": snapshot}
        await self._write(insert(shared_snapshots).prefix_with("OR REPLACE"), [row])

    async def shared(self, origin: str) -> tuple[str, str] | None:
        """A volume, and a snapshot in it that holds part of that origin, and nothing later."""
        rows = await self._read(select(shared_snapshots).where(shared_snapshots.c.origin == origin).limit(1))
        return (rows[0].volume, rows[0].snapshot) if rows else None

    async def forget_shared(self, volume: str) -> None:
        await self._write(delete(shared_snapshots).where(shared_snapshots.c.volume == volume))

    async def _read(self, query: Executable) -> Sequence[Any]:
        async def read() -> Sequence[Any]:
            async with self._engine.connect() as connection:
                return (await connection.execute(query)).all()

        return await asyncio.shield(read())  # Cancelling a statement would cost the only connection.

    async def _write(self, statement: Executable, rows: Sequence[Mapping[str, object]] | None = None) -> None:
        async def write() -> None:
            with contextlib.suppress(OperationalError, IntegrityError):  # The disk is full, or the box gone.
                async with self._engine.begin() as connection:
                    await connection.execute(statement, rows)

        await asyncio.shield(write())


def _short(digest: bytes) -> int:
    return int.from_bytes(digest[:8], signed=True)
