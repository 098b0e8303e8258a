"""Lets volumes start from disks in the bucket, and keeps each such disk for as long as one rests on it."""

import asyncio
import contextlib
import secrets
from collections.abc import Collection
from functools import partial
from pathlib import Path

import msgspec

from box_app.base.tasks import Tasks
from box_app.boxes.box import Box
from box_app.boxes.registry import Registry
from box_app.catalog.records import CheckpointRecord
from box_app.host.vm_files import VmFiles
from box_app.replication.archives import Archives, naming
from box_app.replication.bases import Source
from box_app.replication.chunk_cache import ChunkCache
from box_app.replication.fill import Fill, FillRecord, Parts
from box_app.replication.nearby import Nearby
from box_app.replication.origins import ancestry, lineage_at
from box_app.replication.owners import RECORDS_AT_ONCE
from box_app.replication.pins import Pins
from box_app.replication.stored_disks import StoredDisk
from box_storage import durable
from box_storage.archive import disks
from box_storage.archive.archive import Archive
from box_storage.archive.checking import Checker
from box_storage.archive.chunk_maps import ChunkMap
from box_storage.errors import Damaged
from box_storage.volumes.interface import DOWNLOADS


class Fills:
    def __init__(
        self,
        folder: Path,
        registry: Registry,
        archives: Archives,
        vm_files: VmFiles,
        pins: Pins,
        parts: Parts,
    ) -> None:
        self._folder = folder
        self._registry = registry
        self._archives = archives
        self._vm_files = vm_files
        self._pins = pins
        self._parts = parts
        self._volumes = parts.volumes
        self._cache = ChunkCache(folder)
        self._fills: dict[str, Fill] = {}  # By stub.
        self._running: dict[Fill, Tasks] = {}
        # So that no fill is removed between its making and its first use.
        self._turn = asyncio.Lock()

    @property
    def all(self) -> Collection[Fill]:
        return list(self._fills.values())

    @property
    def from_earlier_buckets(self) -> int:
        unfinished = (fill.record.source for fill in self._fills.values() if not fill.record.snapshot)
        return sum(source.location != self._archives.location for source in unfinished)

    def in_order(self, history: list[CheckpointRecord], current: str | None) -> list[CheckpointRecord]:
        """For fetching all. The present disk comes first, and the rest so that each can rest on the last."""
        rest = history[::-1] if self._volumes.hides_bases else history
        return sorted(rest, key=lambda each: each.id != current)

    async def load(self) -> None:
        """For start-up, before any VM is adopted and any owner record is written."""
        for path in list(self._folder.iterdir()):
            if path.name.endswith(durable.PARTIAL_SUFFIX):
                path.unlink()
            else:
                self._enter(self._new_fill(path, msgspec.json.decode(path.read_bytes(), type=FillRecord)))
        await self._volumes.resume({stub: fill.disk for stub, fill in self._fills.items()})

    def is_stray(self, volume: str) -> bool:
        return volume.startswith(DOWNLOADS) and all(fill.volume != volume for fill in self._fills.values())

    async def locate(self, box: Box, checkpoint: CheckpointRecord) -> Source:
        """The one step that needs the bucket, so it need not hold up an operation."""
        archive, manifest = await self._archives.manifest_of(box.name, checkpoint)
        assert checkpoint.stored_in
        history = await self._parts.catalog.checkpoints(box.id)
        lineage = lineage_at(box.record, history, checkpoint.id)
        ancestors = [each.id for each in ancestry(history, checkpoint.id)]
        return Source(checkpoint.stored_in, archive.id, manifest.disk, box.id, lineage, ancestors)

    async def check(self, name: str, checkpoint: CheckpointRecord, source: Source | None) -> None:
        """Raises if it is to be fetched, and its list of chunks is damaged or a chunk is known to be."""
        with naming(name, checkpoint):
            if source:
                archive = await self._archives.at(source.location)
                await disks.each(
                    source.content.pages.values(), partial(_read, archive), lambda: RECORDS_AT_ONCE
                )
                checker = Checker(archive, read_data=False, only_known=not checkpoint.damage)
                is_in_doubt = checkpoint.damage or archive.chunks.damaged or archive.packs.damaged
                if is_in_doubt and (fault := await checker.fault_in_contents([source.content])):
                    raise Damaged(fault)
            elif (fill := self._fills.get(checkpoint.snapshot or "")) and fill.disk.damage:
                raise Damaged(next(iter(fill.disk.damage.values())))

    async def attach(self, source: Source, volume: str) -> str:
        """Gives the volume a snapshot of the disk. The checkpoint must still be in its box's history."""
        async with self._turn:
            fill = next((each for each in self._fills.values() if each.will_do_for(source)), None)
            if fill is None:
                fill = self._new_fill(self._folder / f"{secrets.token_hex(8)}.json", FillRecord(source))
                await fill.save(fill.record)
                self._enter(fill)
            await self._volumes.add_remote(volume, fill.stub, fill.disk)
        return fill.stub

    def under(self, volume: str, name: str) -> Fill | None:
        """What a head or a snapshot still rests on."""
        return self._fills.get(self._volumes.stub_under(volume, name) or "")

    def boxes_on(self, fill: Fill) -> list[Box]:
        return list(filter(None, map(self._registry.with_id, self._volumes.users(fill.stub))))

    async def tend(self) -> None:
        """A disk that is only being looked into, as for a diff, is not downloaded."""
        for fill in self.all:
            if fill.record.snapshot or any(box.record.head for box in self.boxes_on(fill)):
                self.start(fill)
            async with self._turn:
                if not self._volumes.users(fill.stub):
                    await self._remove(fill)

    def start(self, fill: Fill, *, at_once: bool = False) -> None:
        if fill not in self._running:
            self._running[fill] = Tasks()
            self._running[fill].spawn(fill.run(at_once=at_once), "download")

    async def close(self) -> None:
        await self._volumes.close()
        for fill in self.all:
            await self._running.pop(fill, Tasks()).close()
            await fill.disk.close()
        await self._cache.clear()

    def _new_fill(self, path: Path, record: FillRecord) -> Fill:
        source, parts = record.source, self._parts
        chunks = ChunkMap(source.content, archive := partial(self._archives.at, source.location))
        relatives = [source.box_id, *(origin.partition("@")[0] for origin in reversed(source.lineage))]
        nearby = Nearby(parts.catalog, self._registry, self._volumes, self._vm_files, chunks, relatives)
        disk = StoredDisk(chunks, archive, source.bucket_id, nearby, self._cache, parts.downlink)
        return Fill(path, record, disk, parts)

    def _enter(self, fill: Fill) -> None:
        self._fills[fill.stub] = fill
        self._pins.add(fill.stub, fill.record.source.bucket_id, fill.record.source.content)

    async def _remove(self, fill: Fill) -> None:
        await self._running.pop(fill, Tasks()).close()
        with contextlib.ExitStack() as afterwards:
            afterwards.callback(self._pins.remove, fill.stub)
            afterwards.callback(self._fills.pop, fill.stub)
            await fill.remove()
        if not self._fills:
            await self._cache.clear()


async def _read(archive: Archive, page: str) -> None:
    await archive.pages.get(page)
