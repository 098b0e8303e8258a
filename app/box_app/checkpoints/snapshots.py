"""Turns a box's disk, as it is now, into a checkpoint. Callers are operations on the box."""

import math
from typing import NamedTuple
from weakref import WeakKeyDictionary

import structlog
from msgspec.structs import replace

from box_app.audit.actor import SERVICE, acting_as
from box_app.boxes import changes
from box_app.boxes.box import Box
from box_app.catalog.catalog import Catalog
from box_app.catalog.records import CheckpointRecord, Machine
from box_app.checkpoints.compaction import Compactor
from box_app.replication.uploads import Uploads
from box_app.vms.control import Vms, frozen
from box_storage.archive.documents import POINT, Kind
from box_storage.volumes.interface import Volumes

log = structlog.get_logger()


class SavedMemory(NamedTuple):
    """A copy of the box's sleeping VM, to go with the disk."""

    machine: Machine
    folder: str
    size: int


class Snapshots:
    def __init__(
        self,
        catalog: Catalog,
        volumes: Volumes,
        vms: Vms,
        uploads: Uploads,
        compactor: Compactor,
        interval: float,
    ) -> None:
        self._catalog = catalog
        self._volumes = volumes
        self._vms = vms
        self._uploads = uploads
        self._compactor = compactor
        self._interval = interval
        self._tried_at: WeakKeyDictionary[Box, float] = WeakKeyDictionary()

    async def take(
        self,
        box: Box,
        kind: Kind,
        comment: str,
        *,
        memory: SavedMemory | None = None,
        same_as: CheckpointRecord | None = None,
        name: str | None = None,
    ) -> CheckpointRecord:
        """`same_as` is a checkpoint in the bucket with the same content, so that nothing need be uploaded."""
        async with frozen(box):
            snapshot = await self._vms.seal_head(box)
            since = box.running and box.running.writes.since
            if box.running:
                box.running.writes.since = box.running.writes.unflushed_since = None
        checkpoint = replace(await self.next_record(box, kind, comment, snapshot, same_as), name=name)
        if memory:
            written = checkpoint.written + memory.size
            checkpoint = replace(checkpoint, machine=memory.machine, memory=memory.folder, written=written)
        await box.apply(changes.AddCheckpoint(checkpoint))
        if since:
            box.oldest_writes[checkpoint.id] = since
        log.info("checkpoint", box=box.name, id=checkpoint.id)
        box.note(
            "checkpoint", id=checkpoint.id, name=name, comment=comment or None, memory=bool(memory) or None
        )
        self.follow_up(box)
        return checkpoint

    def take_if_changed(self, box: Box) -> None:
        """Queues an automatic checkpoint behind the operation in hand."""

        async def take() -> None:
            self._tried_at[box] = box.clock.monotonic()  # A failure is not retried before the next interval.
            # The disk of a VM that is out of reach cannot be frozen.
            can_hold_still = box.record.state in ("asleep", "stopped") or (
                box.is_answering and not box.is_waiting_for_bucket
            )
            if box.disk_changed and can_hold_still and box.record.intent != "create":
                await self.take(box, "automatic", "")

        if box.disk_changed:
            with acting_as(SERVICE):
                box.queue("automatic checkpoint", take)

    def take_if_due(self, box: Box) -> None:
        last = max(box.checkpointed_at, self._tried_at.get(box, -math.inf))
        if box.clock.monotonic() - last >= self._interval:
            self.take_if_changed(box)

    async def next_record(
        self,
        box: Box,
        kind: Kind,
        comment: str,
        snapshot: str | None,
        same_as: CheckpointRecord | None = None,
    ) -> CheckpointRecord:
        """Its id is used up when a change adds it to the box."""
        record = box.record
        last = await self._catalog.last_checkpoint(box.id)
        written = await self._volumes.written(box.id, snapshot) if snapshot else 0
        return CheckpointRecord(
            box_id=box.id,
            id=f"v{record.next_version}" if kind == "manual" else f"auto-{record.next_automatic}",
            position=record.next_version + record.next_automatic + record.next_point,
            parent=record.parent,
            kind=kind,
            comment=comment,
            created_at=box.clock.now(),
            written=written
            + (last.written if last and last.is_point else 0),  # Since the last that users see.
            snapshot=snapshot,
            manifest=same_as.manifest if same_as else None,
            stored_in=same_as.stored_in if same_as else None,
            stored_under=same_as.stored_under if same_as else None,
        )

    async def record_after(
        self, box: Box, undo: CheckpointRecord, comment: str, snapshot: str, same_as: CheckpointRecord | None
    ) -> CheckpointRecord:
        """For another box's disk, which is added together with `undo`. It follows none of this box's."""
        record = await self.next_record(box, "automatic", comment, snapshot, same_as)
        return replace(
            record,
            id=f"auto-{box.record.next_automatic + 1}",
            position=undo.position + 1,
            parent=None,
            written=0,
        )

    async def next_point(self, box: Box, snapshot: str) -> CheckpointRecord:
        return replace(
            await self.next_record(box, "automatic", "", snapshot), id=f"{POINT}{box.record.next_point}"
        )

    def follow_up(self, box: Box) -> None:
        """For when the box has just gained a checkpoint."""
        self._uploads.request(box)
        box.spawn("merging layers", self._compactor.compact(box))
