"""Brings checkpoints from the bucket to this host. Chunks that it has already are not downloaded."""

import asyncio
import contextlib
import itertools
import math
from collections.abc import AsyncIterator, Callable, Collection, Iterable
from pathlib import Path
from weakref import WeakKeyDictionary

from box_app.base.progress import Progress
from box_app.boxes.box import Box
from box_app.boxes.registry import Registry
from box_app.catalog.catalog import Catalog
from box_app.catalog.records import CheckpointRecord
from box_app.host.memory_snapshots import MemorySnapshots
from box_app.host.vm_files import BOOT_DIGESTS, VmFiles
from box_app.replication.archives import Archives
from box_client.units import format_size
from box_hypervisor import ram
from box_hypervisor.driver import MachineFolder
from box_storage import durable
from box_storage.archive import disks
from box_storage.archive.archive import Archive
from box_storage.archive.documents import Manifest
from box_storage.errors import Damaged, VolumeError
from box_storage.threads import opened_in_thread
from box_storage.volumes.extents import FileReader, FileWriter
from box_storage.volumes.interface import SnapshotReader, Volumes

# Each one costs a read and a hash for every chunk that none of them has.
MAX_NEARBY_SNAPSHOTS = 6
MAX_BOXES_SEARCHED = 50
# Seconds, for the checkpoints of an archived box that were downloaded for a diff, a copy or a fork.
FETCHED_KEPT_FOR = 600


class Downloads:
    def __init__(
        self,
        catalog: Catalog,
        registry: Registry,
        archives: Archives,
        volumes: Volumes,
        vm_files: VmFiles,
        memory_snapshots: MemorySnapshots,
        progress: Progress,
    ) -> None:
        self._catalog = catalog
        self._registry = registry
        self._archives = archives
        self._volumes = volumes
        self._vm_files = vm_files
        self._memory_snapshots = memory_snapshots
        self._progress = progress
        self._fetched_at: WeakKeyDictionary[Box, float] = WeakKeyDictionary()

    @property
    def holders(self) -> Collection[Box]:
        """The boxes for which something has been fetched lately."""
        return self._fetched_at

    def claim_stale(self, box: Box) -> bool:
        """Whether what was last fetched for the box has gone unused for long. It says so only once."""
        if is_stale := box.clock.monotonic() - self._fetched_at.get(box, math.inf) >= FETCHED_KEPT_FOR:
            del self._fetched_at[box]
        return is_stale

    async def ensure_local(self, box: Box, checkpoint: CheckpointRecord, *, memory: bool = False) -> None:
        """Fetches what this host lacks of it. The box carries on meanwhile."""

        async def fetch() -> None:
            async with box.disk_lock:
                self._fetched_at.pop(box, None)
                present = await self._catalog.checkpoint(box.id, checkpoint.id)
                if present and not present.snapshot:
                    snapshot = await self.fetch_disk(present, box.id, box.name)
                    await self._catalog.update_checkpoint(present, snapshot=snapshot)
                if present and memory and not present.memory:
                    await self.fetch_memory(
                        present, folder := self._memory_snapshots.new_folder(box.id), box.name
                    )
                    await self._catalog.update_checkpoint(present, memory=folder.path.name)
                self._fetched_at[box] = box.clock.monotonic()

        self._fetched_at[box] = box.clock.monotonic()
        if not checkpoint.snapshot or (memory and not checkpoint.memory):
            await box.chore("download", fetch())

    async def fetch_disk(self, checkpoint: CheckpointRecord, volume: str, name: str) -> str:
        """Returns the new snapshot."""
        async with (
            self._reading(checkpoint, name, "") as (archive, manifest, on_progress),
            self._nearby(
                await asyncio.to_thread(self._vm_files.images), await self._snapshots(checkpoint)
            ) as nearby,
            self._volumes.add_written(volume, manifest.disk.size) as writer,
        ):
            await disks.download(archive, manifest.disk, writer, nearby, on_progress)
        return writer.snapshot

    async def fetch_memory(self, checkpoint: CheckpointRecord, folder: MachineFolder, name: str) -> None:
        async with (
            self._reading(checkpoint, name, "the memory of ") as (archive, manifest, on_progress),
            self._nearby(await asyncio.to_thread(self._vm_files.boot_files), ()) as nearby,
        ):
            assert manifest.vm
            durable.make_folder(folder.path)
            (folder.path / BOOT_DIGESTS).unlink(missing_ok=True)
            await asyncio.to_thread(ram.discard, folder)  # An overlay would be laid over what is fetched.
            for file_name, content in manifest.vm.files.items():
                path = folder.path / file_name
                path.unlink(missing_ok=True)  # It may be a link to a shared file.
                alike = [reader for reader in nearby if reader.size == content.size]
                with path.open("wb", buffering=0) as file:
                    file.truncate(content.size)
                    await disks.download(archive, content, FileWriter(file.fileno()), alike, on_progress)
                await asyncio.to_thread(durable.sync, path)
            await asyncio.to_thread(durable.sync, folder.path)

    @contextlib.asynccontextmanager
    async def _reading(
        self, checkpoint: CheckpointRecord, name: str, part: str
    ) -> AsyncIterator[tuple[Archive, Manifest, Callable[[int], None]]]:
        assert checkpoint.stored_in and checkpoint.stored_under and checkpoint.manifest
        total = 0
        with self._progress.reporting() as report:

            def on_progress(size: int) -> None:
                nonlocal total
                total += size
                report(f"Fetching {part}{name}@{checkpoint.id}: {format_size(total)}")

            try:
                archive = await self._archives.at(checkpoint.stored_in)
                yield (
                    archive,
                    await archive.manifest(checkpoint.stored_under, checkpoint.manifest),
                    on_progress,
                )
            except Damaged as error:
                raise Damaged(f"{name}@{checkpoint.id} cannot be read. {error} Run `box verify`.") from None

    async def _snapshots(self, wanted: CheckpointRecord) -> list[CheckpointRecord]:
        """The likeliest to share its data: its own neighbours, then the newest of the boxes used last."""
        own = [each for each in await self._catalog.checkpoints(wanted.box_id) if each.snapshot]
        found = sorted(own, key=lambda each: abs(each.position - wanted.position))[:2]
        awake = sorted(self._registry.awake, key=lambda box: -box.uses.active_at)
        resting = itertools.islice(self._registry.resting(latest_first=True), MAX_BOXES_SEARCHED)
        for box in dict.fromkeys(
            filter(None, [self._registry.with_id(wanted.stored_under), *awake, *resting])
        ):
            if len(found) < MAX_NEARBY_SNAPSHOTS and box.id != wanted.box_id and box.record.parent:
                newest = await self._catalog.checkpoint(box.id, box.record.parent)
                found += [newest] if newest and newest.snapshot else []
        return found

    @contextlib.asynccontextmanager
    async def _nearby(
        self, files: Iterable[Path], checkpoints: Iterable[CheckpointRecord]
    ) -> AsyncIterator[list[SnapshotReader]]:
        readers: list[SnapshotReader] = []
        async with contextlib.AsyncExitStack() as opened:
            for path in files:
                with contextlib.suppress(OSError):  # Any of these may go at any moment, and none is needed.
                    readers.append(await opened.enter_async_context(opened_in_thread(FileReader, path)))
            for each in checkpoints:
                with contextlib.suppress(OSError, VolumeError):
                    readers.append(
                        await opened.enter_async_context(self._volumes.peek(each.box_id, each.snapshot or ""))
                    )
            yield readers
