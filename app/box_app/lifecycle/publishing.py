"""Makes the bucket agree with the catalog about one box. Every step can be repeated."""

import contextlib
import re
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import get_args

from msgspec.structs import asdict, replace

from box_app.catalog.catalog import Catalog
from box_app.catalog.records import BoxRecord, CheckpointRecord
from box_app.lifecycle.archives import Archives
from box_app.lifecycle.box import Box
from box_app.lifecycle.memories import Memories
from box_app.vault import Vault, ids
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
        memories: Memories,
        archives: Archives,
        vault: Vault,
        host: Host,
    ) -> None:
        self._catalog = catalog
        self._volumes = volumes
        self._memories = memories
        self._archives = archives
        self._vault = vault
        self._host = host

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
        while waiting := [
            each
            for each in history.values()
            if each.damage is None and not (self.is_durable(each) and each.id in owner.checkpoints)
        ]:
            # This host's own come first: nothing else holds them.
            checkpoint = min(waiting, key=lambda each: (not each.is_local, each.position))
            if checkpoint.is_local and self.is_durable(checkpoint):  # The bucket has been emptied.
                await self._catalog.update_checkpoint(checkpoint, stored_in=None)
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
                    owner, _ = await self.commit(box, {checkpoint.id: digest})
                    if await lease.is_undisturbed():
                        place = {"stored_in": self._archives.location, "stored_under": box.id}
                        await self._catalog.update_checkpoint(checkpoint, manifest=digest, **place)
                on_progress()
            history = await self._history(box)

    async def publish_deletion(self, box: Box) -> None:
        def mark(present: Owner | None) -> Owner:
            if present and present.host.id != self._host.id:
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
            await (await self._archives.current()).update_owner(box.id, mark)

    async def commit(self, box: Box, stored: Mapping[str, str] = {}) -> tuple[Owner, History]:
        """Writes the owner record, adding manifests that have just been stored."""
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
        if present and (present.host.id != self._host.id or _has_diverged(present, record, history)):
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
            host=self._host,
            settings=Settings(**{name: getattr(record, name) for name in Settings.__struct_fields__}),
            released=released and current == record.parent,
            current=current,
            asleep=released and current == record.parent and record.machine is not None,
            next_version=record.next_version,
            next_automatic=record.next_automatic,
            checkpoints=listed,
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
        """From an earlier bucket, or from the box that this one is a copy of."""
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
            path = self._memories.folder(checkpoint.box_id, checkpoint.memory or "").path / name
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
    """Whether a copy of this BOX_HOME, with the same identity, has written history of its own."""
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
