"""Chooses what a download is laid over, so that it shares room with its image and its relatives.

On qcow2, a VM's process can read every layer under its disk, and any checkpoint may be forked. So one rests
only on a built-in image, or on data that it descends from: an earlier checkpoint, an origin, or a shared
snapshot that holds part of one.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from box_app.catalog.catalog import Catalog
from box_app.catalog.records import CheckpointRecord
from box_app.host.vm_files import VmFiles
from box_app.replication.nearby import GONE, holds
from box_app.replication.origins import origin_of
from box_storage.archive.archive import Archive
from box_storage.archive.chunk_maps import ChunkMap
from box_storage.archive.documents import Content, Origin
from box_storage.buckets.location import Location
from box_storage.errors import Damaged, VolumeError
from box_storage.threads import opened_in_thread, to_the_end
from box_storage.volumes.extents import FileReader
from box_storage.volumes.interface import SnapshotReader
from box_storage.volumes.lazy import LazyVolumes

SAMPLES = 64
# A shared snapshot is made if it adds at least so many of the samples to what the base has.
WORTH_SHARING = 3
# A history that is fetched whole would otherwise become one chain, as deep as it is long.
MAX_DEPTH = 12


class Source(Struct, frozen=True):
    """A checkpoint's disk."""

    location: Location
    bucket_id: str | None
    content: Content
    box_id: str
    # As it was at the checkpoint.
    lineage: list[str]
    # Its own id, its parent's, and so on.
    ancestors: list[str] = []


class Step(Struct, frozen=True):
    """A shared snapshot to make, of the chunks that are still as they were in an origin."""

    origin: str
    disk: Content


class Plan(NamedTuple):
    head: str
    steps: list[Step]
    # The shared snapshot that it starts from, by origin.
    shared: dict[str, str]


class _Base(NamedTuple):
    # In the lineage. What is laid over it may be shared only from there on.
    depth: int
    hits: set[int]
    start: Callable[[str], Awaitable[str]]
    shared: dict[str, str]


class Bases:
    def __init__(self, catalog: Catalog, volumes: LazyVolumes, vm_files: VmFiles) -> None:
        self._catalog = catalog
        self._volumes = volumes
        self._vm_files = vm_files

    async def plan(self, archive: Archive, volume: str, chunks: ChunkMap, source: Source) -> Plan:
        """Gives the volume a head. The map has been read."""
        lineage = source.lineage
        stored = list(chunks.stored())
        samples = {index: await chunks.entry(index) for index in stored[:: len(stored) // SAMPLES + 1]}
        hits_in = partial(_hits_in, archive, chunks, samples)
        bases = [_Base(0, set(), partial(self._volumes.blank, size=chunks.content.size), {})]
        for path in await asyncio.to_thread(self._vm_files.images):
            may_see = self._volumes.hides_bases or path.name in lineage or self._vm_files.is_built_in(path)
            if may_see and (hits := await hits_in(opened_in_thread(FileReader, path))):
                bases.append(_Base(0, hits, partial(self._from_image, image=path), {}))
        for depth, origin in enumerate(lineage):
            while row := await self._catalog.hints.shared(origin):
                if (hits := await hits_in(self._volumes.peek(*row))) is not None:
                    bases.append(_Base(depth, hits, self._forking(*row), {origin: row[1]}))
                    break
                await self._catalog.hints.forget_shared(row[0])
                if await self._catalog.hints.shared(origin) == row:  # The disk is full.
                    break
        for depth, box_id, snapshot in await self._snapshots(source):
            if hits := await hits_in(self._volumes.peek(box_id, snapshot)):
                bases.append(_Base(depth, hits, self._forking(box_id, snapshot), {}))
        base = max(bases, key=lambda base: len(base.hits))
        steps, held = [], base.hits
        for origin in lineage[base.depth :]:
            disk, common = await _common(archive, origin, samples)
            if disk and len(common - held) >= min(WORTH_SHARING, len(samples)) > 0:
                steps.append(Step(origin, disk))
                held = held | common
        try:
            return Plan(await base.start(volume), steps, base.shared)
        except FileNotFoundError:  # The next try chooses another.
            raise VolumeError("The disk that it was to share room with has just gone.") from None

    def _forking(self, source: str, snapshot: str) -> Callable[[str], Awaitable[str]]:
        return lambda volume: self._volumes.fork(volume, source, snapshot)

    async def _from_image(self, volume: str, image: Path) -> str:
        return await self._volumes.from_image(volume, await asyncio.to_thread(self._vm_files.kept, image))

    async def _snapshots(self, source: Source) -> list[tuple[int, str, str]]:
        """The depth, volume and name of each origin that is here, and of the first and last ancestors."""
        found = []
        for depth, origin in enumerate(source.lineage):
            checkpoint = await self._catalog.checkpoint(*origin.split("@")[:2]) if "@" in origin else None
            if checkpoint and origin_of(checkpoint) == origin and self._will_do(checkpoint):
                found.append((depth, checkpoint.box_id, checkpoint.snapshot or ""))
        own = [
            each.snapshot or ""
            for each in await self._catalog.checkpoints(source.box_id)
            if (self._volumes.hides_bases or each.id in source.ancestors) and self._will_do(each)
        ]
        return found + [
            (len(source.lineage), source.box_id, each) for each in dict.fromkeys([*own[:1], *own[-2:]])
        ]

    def _will_do(self, checkpoint: CheckpointRecord) -> bool:
        volume, snapshot = checkpoint.box_id, checkpoint.snapshot
        with contextlib.suppress(*GONE):
            if snapshot and not (checkpoint.is_point or self._volumes.stub_under(volume, snapshot)):
                return self._volumes.depth(volume, snapshot) <= MAX_DEPTH
        return False


async def _hits_in(
    archive: Archive,
    chunks: ChunkMap,
    samples: dict[int, bytes],
    opening: AbstractAsyncContextManager[SnapshotReader],
) -> set[int] | None:
    """The samples that a disk has too. None if it has gone."""

    def compare(disk: SnapshotReader) -> set[int]:
        return {at for at, entry in samples.items() if holds(archive, disk, at, entry, chunks.length_of(at))}

    with contextlib.suppress(*GONE):
        async with opening as disk:
            return await to_the_end(compare, disk) if disk.size <= chunks.content.size else set()
    return None


async def _common(
    archive: Archive, origin: str, samples: dict[int, bytes]
) -> tuple[Content | None, set[int]]:
    """An origin's disk, if the bucket knows it, and the samples that it has too."""

    async def same_archive() -> Archive:
        return archive

    with contextlib.suppress(Damaged):
        if stored := (await archive.read(archive.origin_key(origin), Origin))[0]:
            async with contextlib.aclosing(ChunkMap(stored.disk, same_archive)) as other:
                return stored.disk, {
                    index for index, entry in samples.items() if await other.entry(index) == entry
                }
    return None, set()
