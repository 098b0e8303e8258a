"""Downloads one stored disk into a volume of its own, behind the VMs that are using it already.

It keeps no list of what it has: after a crash, it hashes what the volume holds and fetches the rest.
"""

import asyncio
import contextlib
import itertools
import time
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TypeVar

import msgspec
import structlog
from msgspec import Struct
from msgspec.structs import replace

from box_app.base.clock import Clock
from box_app.base.error_mapping import HOST_DISK_FULL, explain
from box_app.catalog.catalog import Catalog
from box_app.host.capacity import Capacity
from box_app.replication.bases import Bases, Source, Step
from box_app.replication.downlink import Downlink
from box_app.replication.nearby import holds
from box_app.replication.stored_disks import StoredDisk
from box_client.errors import BoxError, DiskFull
from box_storage import durable
from box_storage.archive import disks
from box_storage.archive.blobs import CHUNK_SIZE
from box_storage.archive.chunk_maps import ChunkMap
from box_storage.archive.disks import ZEROS
from box_storage.archive.documents import Content
from box_storage.errors import BucketMisconfigured, BucketUnavailable, Damaged, VolumeError
from box_storage.threads import to_the_end
from box_storage.volumes.extents import patch, pieces
from box_storage.volumes.interface import DOWNLOADS, Editor
from box_storage.volumes.lazy import LazyVolumes

T = TypeVar("T")

FIRST_RETRY, LONGEST_RETRY, DAMAGE_RETRY = 1, 15, 60
# It begins once its VM has read nothing for so long, or at the latest after so long.
START_QUIET, START_PATIENCE = 1, 15
# Chunks between two flushes, and two looks at the host's free room.
FLUSH_EVERY, ROOM_EVERY = 256, 32

# These leave the volume as good as it was.
PASSING = (BucketUnavailable, BucketMisconfigured, Damaged, DiskFull)

log = structlog.get_logger()


class FillRecord(Struct, frozen=True):
    source: Source
    head: str = ""
    steps: list[Step] = []
    # The shared snapshots under the head, by origin.
    shared: dict[str, str] = {}
    # Once it is whole.
    snapshot: str | None = None


@dataclass(frozen=True)
class Parts:
    """What all fills have in common."""

    catalog: Catalog
    volumes: LazyVolumes
    bases: Bases
    capacity: Capacity
    downlink: Downlink
    clock: Clock
    # Held while a base is chosen.
    planning: asyncio.Lock = field(default_factory=asyncio.Lock)
    # The origins whose shared snapshots are being made. A fill that could start from one waits for it.
    making: dict[str, asyncio.Event] = field(default_factory=dict)


class Fill:
    def __init__(self, path: Path, record: FillRecord, disk: StoredDisk, parts: Parts) -> None:
        self.stub, self.volume = f"{path.stem}.qcow2", DOWNLOADS + path.stem
        self.record = record
        self.disk = disk
        # Why it is getting no further.
        self.trouble: BoxError | None = None
        self._path = path
        self._parts = parts
        self._done: set[int] = set()
        self._total = 0
        self._making: set[str] = set()

    @property
    def fetched(self) -> float:
        return 1 if self.record.snapshot else len(self._done) / max(self._total, 1)

    def will_do_for(self, source: Source) -> bool:
        """It is of the same disk, and rests on nothing that the other checkpoint has not had."""
        own = self.record.source
        is_same = (own.location, own.content, own.box_id) == (source.location, source.content, source.box_id)
        return is_same and {*own.lineage, *own.ancestors} <= {*source.lineage, *source.ancestors}

    async def save(self, record: FillRecord) -> None:
        await to_the_end(durable.write, self._path, msgspec.json.encode(record))
        self.record = record

    async def remove(self) -> None:
        await self.disk.close()
        await self._parts.catalog.hints.forget_shared(self.volume)
        self._path.unlink(missing_ok=True)  # First: start-up removes a volume that has no record.
        await self._parts.volumes.delete(self.volume)

    async def run(self, *, at_once: bool) -> None:
        """Once the disk is whole, it serves reads from there until it is cancelled."""
        deadline = time.monotonic() + (0 if at_once or self.record.snapshot else START_PATIENCE)
        while time.monotonic() < min(self.disk.read_at + START_QUIET, deadline):
            await asyncio.sleep(START_QUIET / 4)
        try:
            await self._persist(self._download_and_serve, (Exception,))
        finally:
            self._stop_making(self._making)

    async def _download_and_serve(self) -> None:
        while self.record.snapshot is None:
            await self._advance()
        async with self._parts.volumes.peek(self.volume, self.record.snapshot) as whole:
            self.disk.whole, self.trouble = whole, None
            self.disk.damage.clear()
            try:
                await asyncio.Future()
            finally:
                self.disk.whole = None

    async def _persist(self, work: Callable[[], Awaitable[T]], passing: tuple[type[Exception], ...]) -> T:
        delay: float = FIRST_RETRY
        while True:
            try:
                return await work()
            except passing as error:
                self._stop_making(self._making)
                if str(cause := explain(error)) != str(self.trouble):
                    log.warning("download failed", cause=str(cause))
                delay = min(2 * delay, LONGEST_RETRY) if self.trouble else FIRST_RETRY
                self.trouble = cause
                await self._parts.clock.sleep(DAMAGE_RETRY if isinstance(error, Damaged) else delay)

    async def _advance(self) -> None:
        """Makes the next shared snapshot, or the last one."""
        parts = self._parts
        await self._read_map()
        if not self.record.head:
            await self._plan()
        record, step = self.record, next(iter(self.record.steps), None)
        await self._write_head(step)
        snapshot = await parts.volumes.seal(self.volume, record.head)
        if step is None:
            with contextlib.suppress(OSError, VolumeError):  # There may be no room. It is whole anyway.
                await parts.volumes.shorten(self.volume, snapshot)
            return await self.save(replace(record, snapshot=snapshot))
        # On ZFS, only a clone keeps the snapshot once this volume has gone.
        head = await parts.volumes.branch(self.volume, snapshot)
        shared = record.shared | {step.origin: snapshot}
        await self.save(replace(record, head=head, steps=record.steps[1:], shared=shared))
        await parts.catalog.hints.note_shared(step.origin, self.volume, snapshot)
        self._stop_making([step.origin])

    async def _write_head(self, step: Step | None) -> None:
        """With the chunks that the disk has in common with the step's origin, or with all of them."""
        volumes, head = self._parts.volumes, self.record.head
        async with volumes.read(self.volume, await volumes.seal(self.volume, head), None) as now:
            ranges = ((start, end) for start, end, is_hole in pieces(now) if not is_hole)
            held = await to_the_end(set, disks.touched_chunks(ranges, now.size))
        wanted = await self._common_with(step.disk) if step else sorted(held.union(self.disk.chunks.stored()))
        async with volumes.edit(self.volume, head, self.disk.size) as editor:
            written: set[int] = set()
            self.disk.draft = editor, lambda index: index in held or index in written
            try:
                # Within the editing, so that what has been fetched can be read while the bucket is away.
                write = partial(self._write_all, editor, wanted, held, written, is_last=step is None)
                await self._persist(write, PASSING)
            finally:
                self.disk.draft = None

    async def _read_map(self) -> None:
        try:
            await self.disk.chunks.read_all()
        except Damaged as error:
            self.disk.damage[-1] = str(error)
            raise
        self.disk.damage.pop(-1, None)
        self._total = sum(1 for _ in self.disk.chunks.stored())

    async def _plan(self) -> None:
        parts, source = self._parts, self.record.source
        await parts.volumes.tidy(self.volume, ())  # What an earlier try left.
        while True:
            async with parts.planning:
                awaited = next(filter(None, map(parts.making.get, source.lineage)), None)
                if awaited is None:
                    archive = await self.disk.archive()
                    plan = await parts.bases.plan(archive, self.volume, self.disk.chunks, source)
                    self._making = {step.origin for step in plan.steps}
                    parts.making.update({origin: asyncio.Event() for origin in self._making})
                    break
            await awaited.wait()
        await self.save(replace(self.record, head=plan.head, steps=plan.steps, shared=plan.shared))

    def _stop_making(self, origins: Collection[str]) -> None:
        for origin in self._making.intersection(origins):
            self._making.remove(origin)
            self._parts.making.pop(origin).set()

    async def _common_with(self, origin: Content) -> list[int]:
        chunks = self.disk.chunks
        async with contextlib.aclosing(ChunkMap(origin, self.disk.archive)) as other:
            with contextlib.suppress(Damaged):  # It may have been pruned since.
                await other.read_all()
            return [index for index in chunks.stored() if other.known(index) == chunks.known(index)]

    async def _write_all(
        self, editor: Editor, wanted: list[int], held: set[int], written: set[int], *, is_last: bool
    ) -> None:
        """`held` has the chunks of the head that may not be zeros, and `written` those known to be right."""
        archive, chunks, damage = await self.disk.archive(), self.disk.chunks, list[Damaged]()
        writes = itertools.count()

        async def write(index: int) -> None:
            entry, length = await chunks.entry(index), chunks.length_of(index)
            found = await to_the_end(holds, archive, editor, index, entry, length) if index in held else None
            if found is None:
                if next(writes) % ROOM_EVERY == 0 and not await self._parts.capacity.has_room_to_fetch():
                    raise DiskFull(HOST_DISK_FULL)
                try:
                    data = bytes(length) if entry == ZEROS else await self.disk.chunk(index)
                except Damaged as error:
                    return damage.append(error)
                await to_the_end(patch, editor, index * CHUNK_SIZE, data, is_blank=index not in held)
            written.add(index)
            self._done.update([index] if entry != ZEROS else [])
            self.trouble = None
            if len(written) % FLUSH_EVERY == 0:
                await to_the_end(editor.flush)

        with self._parts.downlink.background():
            await disks.each(
                (each for each in wanted if each not in written), write, self._parts.downlink.share
            )
        if damage and is_last:
            raise damage[0]
