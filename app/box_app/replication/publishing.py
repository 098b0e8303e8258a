"""Makes the bucket agree with the catalog about one box. Every step can be repeated."""

import contextlib
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import get_args

from msgspec.structs import asdict, replace

from box_app.boxes.box import Box
from box_app.catalog.catalog import Catalog
from box_app.catalog.records import BoxRecord, CheckpointRecord
from box_app.host.memory_snapshots import MemorySnapshots
from box_app.identity.vault import Vault, ids
from box_app.replication import trail_backup
from box_app.replication.archives import Archives
from box_storage.archive import disks, leases, pruning
from box_storage.archive.archive import Archive
from box_storage.archive.documents import Content, Entry, Host, Manifest, Owner, SavedVm, Settings, VmFile
from box_storage.errors import Damaged, NotOwner, VolumeError
from box_storage.threads import opened_in_thread
from box_storage.volumes.extents import FileReader
from box_storage.volumes.interface import Volumes

History = Mapping[str, CheckpointRecord]

# Forgetting a checkpoint takes its files away without waiting for an upload.
_FILES_GONE = (VolumeError, FileNotFoundError)


class _NoOwnerRecord(Exception):
    pass


class Publisher:
    def __init__(
        self,
        catalog: Catalog,
        volumes: Volumes,
        memory_snapshots: MemorySnapshots,
        archives: Archives,
        vault: Vault,
        host: Host,
    ) -> None:
        self._catalog = catalog
        self._volumes = volumes
        self._memory_snapshots = memory_snapshots
        self._archives = archives
        self._vault = vault
        self.host = host

    def is_durable(self, checkpoint: CheckpointRecord) -> bool:
        is_in_this_bucket = checkpoint.stored_in == self._archives.location
        is_here = is_in_this_bucket and checkpoint.stored_under == checkpoint.box_id
        return is_here and checkpoint.damage is None

    async def publish(self, box: Box, on_progress: Callable[[], None]) -> None:
        """Raises NotOwner if the box's history in the bucket is no longer this host's to write."""
        archive = await self._archives.current()
        # What a copy has already found in the bucket holds only until the next prune.
        copied: dict[int, dict[str, str]] = {}
        owner, history = await self.commit(box)
        if box.record.state == "archived":  # Another host may be about to take it.
            await self.publish_trails([box])
        while waiting := [
            each
            for each in history.values()
            if each.damage is None and not (self.is_durable(each) and each.id in owner.checkpoints)
        ]:
            # This host's own come first: nothing else holds them.
            checkpoint = min(waiting, key=lambda each: (not each.is_local, each.position))
            parent = history.get(checkpoint.parent or "")
            async with leases.shared(archive) as lease:
                try:
                    digest = await self._store(
                        archive, checkpoint, parent, copied.setdefault(lease.generation, {})
                    )
                except Damaged as error:
                    await self._catalog.update_checkpoint(checkpoint, damage=str(error))
                except _FILES_GONE:
                    if history.keys() <= (await self._history(box)).keys():
                        raise
                else:
                    if checkpoint.kind == "manual":
                        await self.publish_trails([box])
                    owner = await self._commit_stored(box, lease, [(checkpoint, digest)])
                on_progress()
            history = await self._history(box)

    async def publish_trails(self, boxes: Iterable[Box], *, whole: bool = False) -> None:
        archive = await self._archives.current()
        await disks.each(
            [box for box in boxes if not box.record.displaced_by],
            lambda box: trail_backup.store(archive, self.host.id, box.id, box.trail, whole=whole),
        )

    async def publish_deletion(self, box: Box) -> None:
        def mark(present: Owner | None) -> Owner:
            if present and present.host.id != self.host.id:
                raise NotOwner(present.host.name)
            # Written even if there is none, so that a first write still on its way finds its place taken.
            owner = present or self._owner(None, box.record, {}, {}, released=True)
            owner = replace(owner, released=True, deleted_at=owner.deleted_at or datetime.now(UTC))
            if not box.record.displaced_by:  # A policy tightened just now must hold if it is recovered.
                owner = replace(
                    owner,
                    settings=replace(owner.settings, config=box.record.config),
                    secrets=_kept(owner, box.record),
                )
            return pruning.purged(owner) if box.record.purge or present is None else owner

        async with box.committing:
            box.is_buried = True
            archive = await self._archives.current()
            if not (await archive.update_owner(box.id, mark)).purged:
                await self.publish_trails([box])

    async def commit(self, box: Box) -> tuple[Owner, History]:
        """Writes the owner record. It then pins, against any prune, all that the box counts on in the bucket.

        That includes what it has through another's record, as a copy does, or through a checkpoint that it
        has forgotten. Those get manifests of their own first.
        """
        archive = await self._archives.current()
        while unpinned := await self._unpinned(archive, box):
            async with leases.shared(archive) as lease:
                await self._commit_stored(box, lease, await self._copy_manifests(archive, unpinned))
        return await self._commit(box, {})

    async def _unpinned(self, archive: Archive, box: Box) -> list[CheckpointRecord]:
        here = [
            each
            for each in (await self._history(box)).values()
            if each.stored_in == self._archives.location and each.damage is None
        ]
        if not here or box.is_buried:
            return []
        if (owner := await archive.owner(box.id)) and owner.host.id != self.host.id:
            raise NotOwner(owner.host.name)
        listed = owner.checkpoints if owner else {}
        return [each for each in here if each.stored_under != box.id or each.id not in listed]

    async def _copy_manifests(
        self, archive: Archive, checkpoints: list[CheckpointRecord]
    ) -> list[tuple[CheckpointRecord, str]]:
        """A prune deletes manifests before chunks, so under a lease one that is there has its chunks."""
        copies = []

        async def copy(each: CheckpointRecord) -> None:
            try:
                original = await archive.manifest(each.stored_under or "", each.manifest or "")
            except Damaged as error:
                fields = {"stored_in": None} if each.is_local else {"damage": str(error)}
                return await self._catalog.update_checkpoint(each, **fields)
            manifest = _manifest(each, original.disk, original.vm.files if original.vm else {})
            copies.append((each, await archive.put_manifest(each.box_id, manifest)))

        await disks.each(checkpoints, copy)
        return copies

    async def _commit_stored(
        self, box: Box, lease: leases.Lease, stored: Sequence[tuple[CheckpointRecord, str]]
    ) -> Owner:
        owner, _ = await self._commit(box, {checkpoint.id: digest for checkpoint, digest in stored})
        if await lease.is_undisturbed():
            place = {"stored_in": self._archives.location, "stored_under": box.id}
            for checkpoint, digest in stored:
                await self._catalog.update_checkpoint(checkpoint, manifest=digest, **place)
        return owner

    async def _commit(self, box: Box, stored: Mapping[str, str]) -> tuple[Owner, History]:
        """Adds manifests that have just been stored."""
        archive = await self._archives.current()
        survivors: dict[str, str] | None = None

        def change(present: Owner | None) -> Owner:
            if present is None and survivors is None:
                raise _NoOwnerRecord
            return self._owner(present, record, history, {**(survivors or {}), **stored}, released)

        async with box.committing:
            if box.is_buried:
                box.require_present()
            record = box.record
            released = record.state == "archived" and not box.is_returning
            history = await self._history(box)
            try:
                return await archive.update_owner(box.id, change), history
            except _NoOwnerRecord:
                survivors = await self._survivors(archive, record, history)
                return await archive.update_owner(box.id, change), history

    async def _history(self, box: Box) -> History:
        return {each.id: each for each in await self._catalog.checkpoints(box.id)}

    async def _survivors(self, archive: Archive, record: BoxRecord, history: History) -> dict[str, str]:
        """What a record that has been lost must list again at once: a prune frees whatever it leaves out."""
        found = await archive.manifest_digests(record.id)
        own = {
            each.id: each.manifest for each in history.values() if each.manifest and each.manifest in found
        }
        for digest in found.keys() - own.values():
            with contextlib.suppress(Damaged):
                series, number = re.findall(r"\D+|\d+", (await archive.manifest(record.id, digest)).id)
                if int(number) >= (record.next_version if series == "v" else record.next_automatic):
                    raise NotOwner("that wrote its later checkpoints")
        return own

    async def mend(self, checkpoint: CheckpointRecord) -> None:
        """Stores again what the bucket lacks of the parts that this host has. The caller holds a lease."""
        archive = await self._archives.current()
        try:
            if checkpoint.is_local:
                await archive.put_manifest(checkpoint.box_id, await self._upload(archive, checkpoint, None))
            elif checkpoint.snapshot:
                await self._upload_disk(archive, checkpoint, None)
        except _FILES_GONE:
            if await self._catalog.checkpoint(checkpoint.box_id, checkpoint.id):
                raise

    def _owner(
        self,
        present: Owner | None,
        record: BoxRecord,
        history: History,
        stored: Mapping[str, str],
        released: bool,
    ) -> Owner:
        if present and (present.host.id != self.host.id or _has_diverged(present, record, history)):
            raise NotOwner(present.host.name)
        manifests = {name: entry.manifest for name, entry in (present.checkpoints if present else {}).items()}
        manifests |= stored
        listed = {
            each.id: Entry(manifests[each.id], each.parent, each.created_at)
            for each in history.values()
            if each.id in manifests
        }
        current = record.parent
        while current is not None and current not in listed:
            current = history[current].parent if current in history else None
        return Owner(
            host=self.host,
            settings=Settings(**{name: getattr(record, name) for name in Settings.__struct_fields__}),
            released=released and current == record.parent,
            current=current,
            asleep=released and current == record.parent and record.machine is not None,
            next_version=record.next_version,
            next_automatic=record.next_automatic,
            checkpoints=listed,
            unstored={name: each.created_at for name, each in history.items() if name not in listed},
            secrets=_kept(present, record) | self._vault.values(record.config),
        )

    async def _store(
        self,
        archive: Archive,
        checkpoint: CheckpointRecord,
        parent: CheckpointRecord | None,
        copied: dict[str, str],
    ) -> str:
        """Stores the chunks, then the manifest. Returns its digest."""
        manifest = None
        if checkpoint.stored_in == self._archives.location or not checkpoint.is_local:
            with contextlib.suppress(*([Damaged] if checkpoint.is_local else [])):
                manifest = await self._copy(archive, checkpoint, copied)
        manifest = manifest or await self._upload(archive, checkpoint, parent)
        return await archive.put_manifest(checkpoint.box_id, manifest)

    async def _copy(self, archive: Archive, checkpoint: CheckpointRecord, copied: dict[str, str]) -> Manifest:
        """From an earlier bucket, or from the box that this one is a fork of."""
        assert checkpoint.stored_in and checkpoint.stored_under and checkpoint.manifest
        source = await self._archives.at(checkpoint.stored_in)
        original = await source.manifest(checkpoint.stored_under, checkpoint.manifest)
        files = original.vm.files if original.vm and checkpoint.machine else {}
        return _manifest(
            checkpoint,
            await disks.copy(source, archive, original.disk, copied),
            {name: await disks.copy(source, archive, content, copied) for name, content in files.items()},
        )

    async def _upload(
        self, archive: Archive, checkpoint: CheckpointRecord, parent: CheckpointRecord | None
    ) -> Manifest:
        disk, files = None, {}
        if parent and parent.snapshot and self.is_durable(parent):
            with contextlib.suppress(Damaged):  # Damage to the past must not stop new work being stored.
                disk = await self._upload_disk(archive, checkpoint, parent)
        disk = disk or await self._upload_disk(archive, checkpoint, None)
        for name in get_args(VmFile) if checkpoint.memory else ():
            path = self._memory_snapshots.folder(checkpoint.box_id, checkpoint.memory or "").path / name
            async with opened_in_thread(FileReader, path) as reader:
                files[name] = await disks.upload(archive, reader, None)
        return _manifest(checkpoint, disk, files)

    async def _upload_disk(
        self, archive: Archive, checkpoint: CheckpointRecord, base: CheckpointRecord | None
    ) -> Content:
        assert checkpoint.snapshot
        earlier = (await archive.manifest(base.box_id, base.manifest or "")).disk if base else None
        async with self._volumes.read(
            checkpoint.box_id, checkpoint.snapshot, base.snapshot if base else None
        ) as reader:
            return await disks.upload(archive, reader, earlier)


def _manifest(checkpoint: CheckpointRecord, disk: Content, files: dict[VmFile, Content]) -> Manifest:
    vm = SavedVm(**asdict(checkpoint.machine), files=files) if checkpoint.machine else None
    return Manifest(checkpoint.id, checkpoint.kind, checkpoint.comment, checkpoint.written, disk, vm)


def _kept(owner: Owner | None, record: BoxRecord) -> dict[str, str]:
    """The bucket's values of the secrets that the box still has, even if this host has lost them."""
    wanted = ids([record.config])
    return {name: value for name, value in (owner.secrets if owner else {}).items() if name in wanted}


def _has_diverged(owner: Owner, record: BoxRecord, history: History) -> bool:
    """Whether a copy of this BOX_HOME has written history of its own, before the bucket had a witness."""
    if (
        owner.purged
        or owner.next_version > record.next_version
        or owner.next_automatic > record.next_automatic
    ):
        return True
    return any(
        name in history and history[name].created_at != each.created_at
        for name, each in owner.checkpoints.items()
    )
