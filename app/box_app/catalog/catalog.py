"""Reads and writes the catalog. Each call is one durable transaction."""

import asyncio
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import TypedDict, TypeVar, Unpack

import msgspec
from msgspec.structs import asdict
from sqlalchemy import Executable, delete, func, insert, or_, select, update
from sqlalchemy.ext.asyncio import AsyncEngine

from box_app.catalog.hints import Hints
from box_app.catalog.records import (
    Backlog,
    BoxRecord,
    CheckpointRecord,
    HistoryEdit,
    ImageRecord,
    KeyRecord,
    TokenRecord,
)
from box_app.catalog.rows import UNDECODED, BoxRows, decoded
from box_app.catalog.schema import boxes, checkpoints, facts, images, keys, shared_snapshots, tokens
from box_storage.buckets.location import Location

T = TypeVar("T")

# The fact that names the volume which a recovery is filling, before its box has a row.
RECOVERING = "recovering"
# The fact that names the bucket which last worked.
LAST_BUCKET = "bucket"
# The fact that lists the boxes on which the last service left work. It is empty until a service has stopped.
UNSETTLED = "unsettled"


class CheckpointPlaces(TypedDict, total=False):
    """All that ever changes of a checkpoint but its parent: where its copies are, and whether it is whole."""

    snapshot: str | None
    memory: str | None
    manifest: str | None
    stored_in: Location | None
    stored_under: str | None
    damage: str | None


class Catalog:
    def __init__(self, engine: AsyncEngine) -> None:
        self._engine = engine
        self.hints = Hints(engine)
        self.changes_to_boxes = 0  # Since it was opened.
        # The boxes that may have checkpoints to store, once all have been searched for a bucket.
        # Each has a mark that is new whenever its checkpoints change.
        self._doubtful: dict[str, object] = {}
        self._searched_for: Location | None = None

    async def fact(self, name: str) -> str | None:
        found = await self._read(select(facts).where(facts.c.name == name), dict)
        return found[0]["value"] if found else None

    async def set_fact(self, name: str, value: str) -> None:
        await self._write(
            delete(facts).where(facts.c.name == name), insert(facts).values(name=name, value=value)
        )

    async def last_bucket(self) -> Location | None:
        text = await self.fact(LAST_BUCKET)
        return msgspec.json.decode(text, type=Location) if text else None

    async def boxes(self) -> list[BoxRecord]:
        return await self._read(select(boxes), BoxRecord)

    async def epochs(self) -> dict[str, int]:
        """By id, of the boxes that this host takes for its own."""
        query = select(boxes.c.id, boxes.c.epoch).where(boxes.c.displaced_by.is_(None))
        return {row["id"]: row["epoch"] for row in await self._read(query, dict)}

    async def has_box(self, box_id: str) -> bool:
        """Even one that is deleted."""
        return bool(await self._read(select(boxes.c.id).where(boxes.c.id == box_id), dict))

    async def is_deleting(self, box_id: str) -> bool:
        """Whether the box was deleted here, and the bucket has yet to be told."""
        is_deleted = boxes.c.state == "deleted", boxes.c.displaced_by.is_(None)
        return bool(await self._read(select(boxes.c.id).where(boxes.c.id == box_id, *is_deleted), dict))

    async def resting_and_other_boxes(self) -> tuple[BoxRows, list[BoxRecord]]:
        async def read() -> Sequence[Sequence[object]]:
            async with self._engine.connect() as connection:
                return (await connection.execute(UNDECODED)).all()

        rows = await asyncio.shield(read())
        return BoxRows(row for row in rows if row[-1]), [decoded(row) for row in rows if not row[-1]]

    async def resting_ids(self) -> Sequence[str]:
        async def read() -> Sequence[str]:
            async with self._engine.connect() as connection:
                return (await connection.scalars(select(boxes.c.id).where(boxes.c.state != "running"))).all()

        return await asyncio.shield(read())

    async def boxes_with_old_checkpoints(self, made_by: datetime) -> list[str]:
        """The ids of those with a checkpoint as old as that, which is neither manual nor their parent."""
        query = (
            select(checkpoints.c.box_id)
            .join(boxes)
            .where(checkpoints.c.kind != "manual", checkpoints.c.created_at <= made_by)
            .where(checkpoints.c.id.is_distinct_from(boxes.c.parent))
        )
        return [row["box_id"] for row in await self._read(query.distinct(), dict)]

    async def add_box(self, box: BoxRecord, history: Sequence[CheckpointRecord] = ()) -> None:
        await self._write(
            insert(boxes).values(asdict(box)),
            *(insert(checkpoints).values(asdict(checkpoint)) for checkpoint in history),
            doubting=box.id,
        )

    async def update_box(self, box_id: str, fields: Mapping[str, object], history: HistoryEdit) -> None:
        """While the service runs, only `Box.apply` calls this."""
        own = checkpoints.c.box_id == box_id
        await self._write(
            update(boxes).where(boxes.c.id == box_id).values({"id": box_id, **fields}),
            *(insert(checkpoints).values(asdict(checkpoint)) for checkpoint in history.added),
            *(delete(checkpoints).where(own, checkpoints.c.id == name) for name in history.forgotten),
            *(
                update(checkpoints).where(own, checkpoints.c.id == name).values(parent=to)
                for name, to in history.new_parents.items()
            ),
            *(
                update(checkpoints).where(own, checkpoints.c.id == name).values(snapshot=to)
                for name, to in history.new_snapshots.items()
            ),
            *([_dropping_local_copies(box_id)] if history.drops_local_copies else []),
            doubting=box_id,
        )

    async def drop_local_copies(self, box_id: str) -> None:
        await self._write(_dropping_local_copies(box_id))

    async def remove_box(self, box_id: str) -> None:
        await self._write(
            delete(boxes).where(boxes.c.id == box_id),
            delete(shared_snapshots).where(shared_snapshots.c.volume == box_id),
        )
        self._doubtful.pop(box_id, None)

    async def checkpoints(self, box_id: str) -> list[CheckpointRecord]:
        order = checkpoints.c.position, checkpoints.c.created_at
        query = select(checkpoints).where(checkpoints.c.box_id == box_id).order_by(*order)
        return await self._read(query, CheckpointRecord)

    async def checkpoint(self, box_id: str, checkpoint_id: str) -> CheckpointRecord | None:
        query = select(checkpoints).where(checkpoints.c.box_id == box_id, checkpoints.c.id == checkpoint_id)
        return next(iter(await self._read(query, CheckpointRecord)), None)

    async def last_checkpoint(self, box_id: str) -> CheckpointRecord | None:
        query = (
            select(checkpoints).where(checkpoints.c.box_id == box_id).order_by(checkpoints.c.position.desc())
        )
        return next(iter(await self._read(query.limit(1), CheckpointRecord)), None)

    async def update_checkpoint(
        self, checkpoint: CheckpointRecord, **fields: Unpack[CheckpointPlaces]
    ) -> None:
        which = checkpoints.c.box_id == checkpoint.box_id, checkpoints.c.id == checkpoint.id
        await self._write(update(checkpoints).where(*which).values(**fields), doubting=checkpoint.box_id)

    async def backlog(self, bucket: Location) -> dict[str, Backlog]:
        """By box's id, the checkpoints that are still to be stored there. Only the first call reads all."""
        box_id = checkpoints.c.box_id
        is_unstored = or_(
            checkpoints.c.stored_in.is_distinct_from(bucket), checkpoints.c.stored_under != box_id
        )
        if self._searched_for != bucket:
            for row in await self._read(select(box_id).where(is_unstored), dict):
                self._doubtful[row["box_id"]] = object()
            self._searched_for = bucket
        doubtful = dict(self._doubtful)
        listed = func.json_each(msgspec.json.encode(list(doubtful)).decode()).table_valued("value")
        query = (
            select(box_id, func.count().label("count"), func.min(checkpoints.c.created_at).label("since"))
            .join(boxes)
            .where(box_id.in_(select(listed)), is_unstored)
            .where(~boxes.c.purge, boxes.c.displaced_by.is_(None), checkpoints.c.damage.is_(None))
            .group_by(box_id)
        )
        found = {row["box_id"]: Backlog(row["count"], row["since"]) for row in await self._read(query, dict)}
        for each, mark in doubtful.items():
            if each not in found and self._doubtful.get(each) is mark:
                del self._doubtful[each]
        return found

    async def buckets(self) -> set[Location]:
        """Those that hold any checkpoint."""
        query = select(checkpoints.c.stored_in).where(checkpoints.c.stored_in.is_not(None)).distinct()
        return {row["stored_in"] for row in await self._read(query, dict)}

    async def images(self) -> list[ImageRecord]:
        return await self._read(select(images), ImageRecord)

    async def set_image(self, name: str, image: ImageRecord | None) -> None:
        await self._write(
            delete(images).where(images.c.name == name),
            *([insert(images).values(asdict(image))] if image else []),
        )

    async def tokens(self) -> list[TokenRecord]:
        return await self._read(select(tokens).order_by(tokens.c.created_at), TokenRecord)

    async def put_token(self, token: TokenRecord) -> None:
        await self._write(
            delete(tokens).where(tokens.c.name == token.name), insert(tokens).values(asdict(token))
        )

    async def remove_token(self, name: str) -> None:
        await self._write(delete(tokens).where(tokens.c.name == name))

    async def keys(self) -> list[KeyRecord]:
        return await self._read(select(keys).order_by(keys.c.added_at), KeyRecord)

    async def add_keys(self, records: Sequence[KeyRecord]) -> None:
        await self._write(*(insert(keys).values(asdict(record)) for record in records))

    async def remove_key(self, fingerprint: str) -> None:
        await self._write(delete(keys).where(keys.c.fingerprint == fingerprint))

    async def _read(self, query: Executable, kind: type[T]) -> list[T]:
        async def read() -> list[T]:
            async with self._engine.connect() as connection:
                return [kind(**row) for row in (await connection.execute(query)).mappings()]

        return await asyncio.shield(read())  # Cancelling a statement would cost the only connection.

    async def _write(self, *statements: Executable, doubting: str | None = None) -> None:
        async def write() -> None:
            async with self._engine.begin() as connection:
                for statement in statements:
                    await connection.execute(statement)
            if doubting:
                self._doubtful[doubting] = object()
                self.changes_to_boxes += 1

        await asyncio.shield(write())


def _dropping_local_copies(box_id: str) -> Executable:
    return update(checkpoints).where(checkpoints.c.box_id == box_id).values(snapshot=None, memory=None)
