"""Makes the bucket agree with the catalog about one box. Every step can be repeated."""

import contextlib
from collections.abc import Callable, Mapping
from datetime import UTC, datetime

from msgspec.structs import replace

from box_app.catalog.catalog import Catalog
from box_app.catalog.records import BoxRecord, CheckpointRecord
from box_app.lifecycle.archives import Archives
from box_app.lifecycle.box import Box
from box_storage.archive import disks
from box_storage.archive.archive import Archive
from box_storage.archive.documents import Host, Manifest, Owner, Settings
from box_storage.errors import Damaged, NotOwner
from box_storage.volumes.interface import Volumes

History = Mapping[str, CheckpointRecord]


class Publisher:
    def __init__(self, catalog: Catalog, volumes: Volumes, archives: Archives, host: Host) -> None:
        self._catalog = catalog
        self._volumes = volumes
        self._archives = archives
        self._host = host

    def is_durable(self, checkpoint: CheckpointRecord) -> bool:
        return (checkpoint.stored_in, checkpoint.stored_under) == (self._archives.location, checkpoint.box_id)

    async def publish(self, box: Box, on_progress: Callable[[], None]) -> None:
        """Raises NotOwner if the box's history in the bucket is no longer this host's to write."""
        archive = await self._archives.current()
        damage: dict[str, Damaged] = {}
        stored: dict[str, str] = {}
        while True:
            history = await self._commit(archive, box, stored)
            on_progress()
            waiting = [c for c in history.values() if not self.is_durable(c) and c.id not in damage]
            if not waiting:
                break
            # This host's own come first: nothing else holds them.
            checkpoint = min(waiting, key=lambda c: (c.snapshot is None, c.position))
            try:
                stored = {checkpoint.id: await self._store(archive, checkpoint, history)}
            except Damaged as error:
                damage[checkpoint.id], stored = error, {}
        for checkpoint_id, cause in damage.items():
            raise Damaged(f"{box.name}@{checkpoint_id} cannot be stored. {cause}")

    async def publish_deletion(self, box: Box) -> None:
        def mark(owner: Owner | None) -> Owner:
            if owner is None or owner.host.id != self._host.id:
                raise NotOwner(owner.host.name if owner else "")
            return replace(owner, released=True, deleted_at=owner.deleted_at or datetime.now(UTC))

        await (await self._archives.current()).update_owner(box.id, mark)

    async def _commit(self, archive: Archive, box: Box, stored: dict[str, str]) -> History:
        """Writes the owner record, adding the manifests just stored, and notes which checkpoints it lists."""
        record = box.record
        history = {checkpoint.id: checkpoint for checkpoint in await self._catalog.checkpoints(box.id)}
        owner = await archive.update_owner(box.id, lambda owner: self._owner(owner, record, history, stored))
        for checkpoint in history.values():
            is_listed = checkpoint.id in owner.checkpoints
            # One that is not listed after all was in a bucket that has been emptied.
            if is_listed != self.is_durable(checkpoint) and (is_listed or checkpoint.snapshot):
                place = (self._archives.location, box.id) if is_listed else (None, None)
                await self._catalog.update_checkpoint(checkpoint, stored_in=place[0], stored_under=place[1])
                history[checkpoint.id] = replace(checkpoint, stored_in=place[0], stored_under=place[1])
        return history

    def _owner(
        self, present: Owner | None, record: BoxRecord, history: History, stored: dict[str, str]
    ) -> Owner:
        listed = dict(present.checkpoints) if present else {}
        if present and (present.host.id != self._host.id or _has_diverged(present, record, history)):
            raise NotOwner(present.host.name)
        listed |= stored
        current = record.parent
        while current is not None and current not in listed:
            current = history[current].parent if current in history else None
        return Owner(
            host=self._host,
            settings=Settings(
                record.name,
                record.image,
                record.memory,
                record.cpus,
                record.disk,
                record.idle_seconds,
                record.created_at,
            ),
            current=current,
            next_version=record.next_version,
            next_automatic=record.next_automatic,
            checkpoints=listed,
        )

    async def _store(self, archive: Archive, checkpoint: CheckpointRecord, history: History) -> str:
        """Stores the chunks, then the manifest. Returns its digest."""
        if checkpoint.snapshot and checkpoint.stored_in != self._archives.location:
            manifest = await self._upload(archive, checkpoint, history.get(checkpoint.parent or ""))
        else:
            assert checkpoint.stored_in and checkpoint.stored_under and checkpoint.manifest
            source = self._archives.at(checkpoint.stored_in)
            manifest = await source.manifest(checkpoint.stored_under, checkpoint.manifest)
            await disks.copy(source.chunks, archive.chunks, manifest)
        digest = await archive.put_manifest(checkpoint.box_id, manifest)
        # Before the commit, so that after a crash the listed manifest is known as this host's own.
        await self._catalog.update_checkpoint(checkpoint, manifest=digest)
        return digest

    async def _upload(
        self, archive: Archive, checkpoint: CheckpointRecord, parent: CheckpointRecord | None
    ) -> Manifest:
        assert checkpoint.snapshot
        earlier, since = None, None
        if parent and parent.snapshot and parent.manifest and self.is_durable(parent):
            with contextlib.suppress(Damaged):  # Damage to the past must not stop new work being stored.
                earlier, since = await archive.manifest(parent.box_id, parent.manifest), parent.snapshot
        async with self._volumes.read(checkpoint.box_id, checkpoint.snapshot, since) as reader:
            try:
                size, pages = reader.size, await disks.upload(archive.chunks, reader, earlier)
            except Damaged:
                if earlier is None:
                    raise
                return await self._upload(archive, checkpoint, None)
        return Manifest(
            id=checkpoint.id,
            parent=checkpoint.parent,
            kind=checkpoint.kind,
            comment=checkpoint.comment,
            created_at=checkpoint.created_at,
            size=size,
            pages=pages,
        )


def _has_diverged(owner: Owner, record: BoxRecord, history: History) -> bool:
    """Whether a copy of this BOX_HOME, with the same identity, has written history of its own."""
    if owner.next_version > record.next_version or owner.next_automatic > record.next_automatic:
        return True
    return any(
        name in history and history[name].manifest != digest for name, digest in owner.checkpoints.items()
    )
