"""Puts one checkpoint's chunks and manifest in the bucket. The caller holds a lease, and commits it."""

import asyncio
import contextlib
from functools import partial
from typing import get_args

from msgspec.structs import asdict

from box_app.catalog.catalog import Catalog
from box_app.catalog.records import CheckpointRecord
from box_app.host.memory_snapshots import MemorySnapshots
from box_app.replication.archives import Archives
from box_storage.archive import disks
from box_storage.archive.archive import Archive
from box_storage.archive.documents import Content, Manifest, SavedVm, VmFile
from box_storage.archive.uploading import upload
from box_storage.errors import Damaged, VolumeError
from box_storage.threads import opened_in_thread
from box_storage.volumes.lazy import LazyVolumes

# Forgetting a checkpoint takes its files away without waiting for an upload.
FILES_GONE = (VolumeError, FileNotFoundError)


class Transfers:
    def __init__(
        self, catalog: Catalog, volumes: LazyVolumes, memory_snapshots: MemorySnapshots, archives: Archives
    ) -> None:
        self._catalog = catalog
        self._volumes = volumes
        self._memory_snapshots = memory_snapshots
        self._archives = archives

    async def store(
        self,
        archive: Archive,
        checkpoint: CheckpointRecord,
        parent: CheckpointRecord | None,
        copied: dict[str, str],
    ) -> str:
        """Stores the chunks in which it differs from `parent`, then the manifest. Returns its digest."""
        manifest = await self.store_contents(archive, checkpoint, parent, copied)
        return await archive.put_manifest(checkpoint.box_id, manifest)

    async def store_contents(
        self,
        archive: Archive,
        checkpoint: CheckpointRecord,
        parent: CheckpointRecord | None,
        copied: dict[str, str],
    ) -> Manifest:
        manifest = None
        if checkpoint.stored_in == self._archives.location or not checkpoint.is_local:
            with contextlib.suppress(*([Damaged] if checkpoint.is_local else [])):
                manifest = await self._copy(archive, checkpoint, copied)
        return manifest or await self._upload(
            archive, checkpoint, parent, await self._memory_base(checkpoint)
        )

    async def mend(self, checkpoint: CheckpointRecord) -> str | None:
        """Stores again what the bucket lacks and this host has. Returns the manifest's digest, if any."""
        archive = await self._archives.current()
        try:
            if checkpoint.is_local:
                return await archive.put_manifest(
                    checkpoint.box_id, await self._upload(archive, checkpoint, None, None)
                )
            if checkpoint.snapshot:
                await self._upload_disk(archive, checkpoint, None)
        except Damaged:
            pass  # This host's copy still rests on the part that is damaged.
        except FILES_GONE:
            if await self._catalog.checkpoint(checkpoint.box_id, checkpoint.id):
                raise
        return None

    async def _copy(self, archive: Archive, checkpoint: CheckpointRecord, copied: dict[str, str]) -> Manifest:
        """From an earlier bucket, or from the box that this one is a fork of."""
        assert checkpoint.stored_in and checkpoint.stored_under and checkpoint.manifest
        source = await self._archives.at(checkpoint.stored_in)
        original = await source.manifest(checkpoint.stored_under, checkpoint.manifest)
        files = original.vm.files if original.vm and checkpoint.machine else {}
        return manifest_of(
            checkpoint,
            await disks.copy(source, archive, original.disk, copied),
            {name: await disks.copy(source, archive, content, copied) for name, content in files.items()},
        )

    async def _upload(
        self,
        archive: Archive,
        checkpoint: CheckpointRecord,
        parent: CheckpointRecord | None,
        memory_base: CheckpointRecord | None,
    ) -> Manifest:
        disk, files = None, None
        is_alike = (
            parent
            and parent.snapshot
            and self._volumes.can_compare(checkpoint.snapshot or "", parent.snapshot)
        )
        if parent and is_alike and self._archives.is_durable(parent):
            with contextlib.suppress(Damaged):  # Damage to the past must not stop new work being stored.
                disk = await self._upload_disk(archive, checkpoint, parent)
        disk = disk or await self._upload_disk(archive, checkpoint, None)
        if memory_base:
            with contextlib.suppress(Damaged, FileNotFoundError):
                files = await self._upload_vm(archive, checkpoint, memory_base)
            # A lost overlay would have hidden changes. Files go only once the catalog no longer names them.
            present = await self._catalog.checkpoint(memory_base.box_id, memory_base.id)
            if not present or present.memory != memory_base.memory:
                files = None
        return manifest_of(checkpoint, disk, files or await self._upload_vm(archive, checkpoint, None))

    async def _memory_base(self, checkpoint: CheckpointRecord) -> CheckpointRecord | None:
        """The durable memory checkpoint on this host that it is likely to differ least from."""
        if not (memory := checkpoint.memory):
            return None

        def likeness(other: CheckpointRecord) -> tuple[bool, int]:
            return self._memory_snapshots.share_ram(other.box_id, memory, other.memory or ""), other.position

        others = [
            each
            for each in await self._catalog.checkpoints(checkpoint.box_id)
            if each.memory and each.id != checkpoint.id and self._archives.is_durable(each)
        ]
        return await asyncio.to_thread(lambda: max(others, key=likeness, default=None))

    async def _upload_vm(
        self, archive: Archive, checkpoint: CheckpointRecord, base: CheckpointRecord | None
    ) -> dict[VmFile, Content]:
        if not checkpoint.memory:
            return {}
        stored = (await archive.manifest(base.box_id, base.manifest or "")).vm if base else None
        open_file = partial(self._memory_snapshots.reader, checkpoint.box_id, checkpoint.memory)
        files = {}
        for name in get_args(VmFile):
            earlier = stored.files.get(name) if stored else None
            async with opened_in_thread(open_file, name, base.memory if base and earlier else None) as reader:
                # A file of another size is another file, and so is read whole.
                is_alike = earlier and earlier.size == reader.size
                files[name] = await upload(archive, reader, earlier if is_alike else None)
        return files

    async def _upload_disk(
        self, archive: Archive, checkpoint: CheckpointRecord, base: CheckpointRecord | None
    ) -> Content:
        assert checkpoint.snapshot
        earlier = (await archive.manifest(base.box_id, base.manifest or "")).disk if base else None
        seen: dict[int, bytes] = {}
        async with self._volumes.read(
            checkpoint.box_id, checkpoint.snapshot, base.snapshot if base else None
        ) as reader:
            content = await upload(archive, reader, earlier, seen, may_pack=checkpoint.is_point)
        await self._catalog.hints.note_chunks(checkpoint.box_id, seen)
        return content


def manifest_of(checkpoint: CheckpointRecord, disk: Content, files: dict[VmFile, Content]) -> Manifest:
    vm = SavedVm(**asdict(checkpoint.machine), files=files) if checkpoint.machine else None
    return Manifest(checkpoint.id, checkpoint.kind, checkpoint.comment, checkpoint.written, disk, vm)
