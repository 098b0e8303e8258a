"""Chooses what a download is laid over, so that it shares room with its image and its relatives.

On qcow2, a VM's process can read every layer under its disk. So a box rests only on an image, on its own past
or an ancestor's, or on a shared snapshot. That holds what two boxes have in common whose lineages part at one
origin, which is therefore what they both got from that origin.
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
from box_app.host.vm_files import VmFiles
from box_app.replication.archives import Archives
from box_app.replication.nearby import GONE, holds
from box_storage.archive.archive import Archive
from box_storage.archive.chunk_maps import ChunkMap
from box_storage.archive.documents import Content
from box_storage.errors import StorageError
from box_storage.threads import opened_in_thread, to_the_end
from box_storage.volumes.extents import FileReader
from box_storage.volumes.interface import SnapshotReader
from box_storage.volumes.lazy import LazyVolumes

SAMPLES = 64
# A shared snapshot is made if it adds at least so many of the samples to what the base has.
WORTH_SHARING = 3
RELATIVES_TRIED = 3


class Step(Struct, frozen=True):
    """A shared snapshot to make, of the chunks that a relative's disk has too."""

    origin: str
    relative: Content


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
    def __init__(self, catalog: Catalog, archives: Archives, volumes: LazyVolumes, vm_files: VmFiles) -> None:
        self._catalog = catalog
        self._archives = archives
        self._volumes = volumes
        self._vm_files = vm_files

    async def plan(self, archive: Archive, volume: str, chunks: ChunkMap, lineage: list[str]) -> Plan:
        """Gives the volume a head. `lineage` ends in the box's own id, and the map has been read."""
        stored = list(chunks.stored())
        samples = {index: await chunks.entry(index) for index in stored[:: len(stored) // SAMPLES + 1]}
        hits_in = partial(_hits_in, archive, chunks, samples)
        bases = [_Base(0, set(), partial(self._volumes.blank, size=chunks.content.size), {})]
        for path in await asyncio.to_thread(self._vm_files.images):
            if hits := await hits_in(opened_in_thread(FileReader, path)):
                bases.append(_Base(0, hits, partial(self._from_image, image=path), {}))
        for depth, origin in enumerate(lineage):
            while row := await self._catalog.hints.shared(origin):
                if (hits := await hits_in(self._volumes.peek(*row))) is not None:
                    bases.append(_Base(depth, hits, self._forking(*row), {origin: row[1]}))
                    break
                await self._catalog.hints.forget_shared(row[0])
                if await self._catalog.hints.shared(origin) == row:  # The disk is full.
                    break
        for depth, origin in enumerate(lineage):
            for snapshot in await self._whole_snapshots(origin):
                if hits := await hits_in(self._volumes.peek(origin, snapshot)):
                    bases.append(_Base(depth, hits, self._forking(origin, snapshot), {}))
        base = max(bases, key=lambda base: len(base.hits))
        steps, held = [], base.hits
        for depth, origin in list(enumerate(lineage))[base.depth :]:
            for relative in await self._relatives(archive, lineage, depth):
                common = await _common(archive, relative, samples)
                if len(common - held) >= min(WORTH_SHARING, len(samples)) > 0:
                    steps.append(Step(origin, relative))
                    held = held | common
                    break
        return Plan(await base.start(volume), steps, base.shared)

    def _forking(self, source: str, snapshot: str) -> Callable[[str], Awaitable[str]]:
        return lambda volume: self._volumes.fork(volume, source, snapshot)

    async def _from_image(self, volume: str, image: Path) -> str:
        return await self._volumes.from_image(volume, await asyncio.to_thread(self._vm_files.kept, image))

    async def _whole_snapshots(self, box_id: str) -> list[str]:
        """Its oldest and its two newest."""
        history = await self._catalog.checkpoints(box_id)
        snapshots = [each.snapshot for each in history if each.snapshot and not each.is_point]
        with contextlib.suppress(*GONE):
            whole = [each for each in snapshots if not self._volumes.stub_under(box_id, each)]
            return list(dict.fromkeys([*whole[:1], *whole[-2:]]))
        return []

    async def _relatives(self, archive: Archive, lineage: list[str], depth: int) -> list[Content]:
        """The stored disks of boxes whose lineage parts from this one there."""
        following = lineage[depth + 1] if depth + 1 < len(lineage) else None
        disks = []
        for box_id in await self._catalog.hints.relatives(lineage[depth], following, RELATIVES_TRIED):
            stored = [
                each for each in await self._catalog.checkpoints(box_id) if self._archives.is_durable(each)
            ]
            if stored and box_id != lineage[-1]:
                with contextlib.suppress(StorageError):
                    disks.append((await archive.manifest(box_id, stored[-1].manifest or "")).disk)
        return disks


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


async def _common(archive: Archive, content: Content, samples: dict[int, bytes]) -> set[int]:
    async def same_archive() -> Archive:
        return archive

    async with contextlib.aclosing(ChunkMap(content, same_archive)) as other:
        with contextlib.suppress(StorageError):
            return {index for index, entry in samples.items() if await other.entry(index) == entry}
    return set()
