"""Takes checkpoints of a box, and lists them."""

import time
from datetime import UTC, datetime
from functools import partial
from typing import Any

import structlog
from msgspec.structs import replace

from box_app.boxes.box import Box
from box_app.catalog.catalog import Catalog
from box_app.catalog.records import CheckpointRecord
from box_app.checkpoints.compaction import Compactor
from box_app.host.memory_snapshots import MemorySnapshots
from box_app.identity.callers import unasked
from box_app.power.power import Power
from box_app.replication.uploads import Uploads
from box_app.vms import control
from box_client.errors import Invalid, NotFound
from box_client.types import CheckpointInfo
from box_hypervisor import ram
from box_storage.archive.documents import Kind
from box_storage.volumes.interface import Volumes

log = structlog.get_logger()


class Checkpoints:
    def __init__(
        self,
        catalog: Catalog,
        volumes: Volumes,
        memory_snapshots: MemorySnapshots,
        power: Power,
        uploads: Uploads,
        compactor: Compactor,
    ) -> None:
        self._catalog = catalog
        self._volumes = volumes
        self._memory_snapshots = memory_snapshots
        self._power = power
        self._uploads = uploads
        self._compactor = compactor

    async def history(self, box: Box) -> list[CheckpointInfo]:
        return [self._describe(checkpoint) for checkpoint in await self._catalog.checkpoints(box.id)]

    async def find(self, box: Box, checkpoint_id: str) -> CheckpointRecord:
        if checkpoint := await self._catalog.checkpoint(box.id, checkpoint_id.lower()):
            return checkpoint
        raise NotFound(
            f"{box.name} has no checkpoint {checkpoint_id[:80]!r}. `box history {box.name}` lists them."
        )

    async def create(self, box: Box, comment: str, *, memory: bool, wait: bool) -> CheckpointInfo:
        box.require_owned()
        checkpoint = await box.operate(
            "checkpoint", partial(self.take, box, "manual", comment, memory=memory)
        )
        if wait:
            checkpoint = await self._uploads.wait_until_durable(box, checkpoint)
        return self._describe(checkpoint)

    async def present(self, box: Box, comment: str, *, memory: bool = False) -> CheckpointRecord:
        """A checkpoint of the box as it is now, made only if the last will not do. For operations."""
        record = box.record
        last = await self._catalog.checkpoint(box.id, record.parent) if record.parent else None
        if last and record.state != "running" and not box.disk_changed:
            has_present_memory = (
                last.machine is not None and last.created_at >= record.rested_at and record.machine
            )
            if has_present_memory or not memory:
                return last
        return await self.take(box, "automatic", comment, memory=memory)

    def take_if_changed(self, box: Box) -> None:
        """Queues an automatic checkpoint behind the operation in hand."""

        async def take() -> None:
            if box.disk_changed and box.record.intent != "create":
                box.checkpointed_at = time.monotonic()  # A failure is not retried before the next interval.
                await self.take(box, "automatic", "")

        if box.disk_changed:
            with unasked():
                box.queue("automatic checkpoint", take)

    async def take(
        self, box: Box, kind: Kind, comment: str, *, memory: bool = False, **known: Any
    ) -> CheckpointRecord:
        """For operations. `known` are further fields of the record."""
        await self._power.bring_back(box)
        await self._power.mend(box)
        if not memory:
            return await self._take_disk(box, kind, comment, known)
        was_running = box.running is not None
        if was_running:
            await self._power.sleep(box, "restart")
        try:
            if box.record.state != "asleep" or self._power.why_not_resumable(box):
                raise Invalid(f"{box.name} has no processes to save. Start it, or leave out --memory.")
            await self._memory_snapshots.copy(box.folder, saved := self._memory_snapshots.new_folder(box.id))
            known |= {"machine": box.record.machine, "memory": saved.path.name, "written": ram.size(saved)}
            return await self._take_disk(box, kind, comment, known)
        finally:
            if was_running:
                await self._power.ensure_running(box)

    async def next_record(
        self, box: Box, kind: Kind, comment: str, snapshot: str | None
    ) -> tuple[CheckpointRecord, dict[str, Any]]:
        """Also returns the change to the box's counters that uses its id up."""
        record = box.record
        if kind == "manual":
            name, counter = f"v{record.next_version}", {"next_version": record.next_version + 1}
        else:
            name, counter = f"auto-{record.next_automatic}", {"next_automatic": record.next_automatic + 1}
        checkpoint = CheckpointRecord(
            box_id=box.id,
            id=name,
            position=record.next_version + record.next_automatic,
            parent=record.parent,
            kind=kind,
            comment=comment,
            created_at=datetime.now(UTC),
            written=await self._volumes.written(box.id, snapshot) if snapshot else 0,
            snapshot=snapshot,
        )
        return checkpoint, counter

    def follow_up(self, box: Box) -> None:
        """For when the box's disk has just become the same as its parent checkpoint."""
        box.disk_changed = False
        box.checkpointed_at = time.monotonic()
        self._uploads.request(box)
        box.chores.spawn(self._compactor.shorten(box), "merging layers", box=box.name)

    async def _take_disk(self, box: Box, kind: Kind, comment: str, known: dict[str, Any]) -> CheckpointRecord:
        async with control.frozen(box):
            old_head = box.record.head
            if (head := await self._volumes.next_head(box.id, old_head)) != old_head:
                # Recorded first: the new head reads through to the old one, wherever the VM is writing.
                await box.update(head=head)
                await self._power.vms.use_head(box)
            snapshot = await self._volumes.seal(box.id, old_head)
        checkpoint, counter = await self.next_record(box, kind, comment, snapshot)
        checkpoint = replace(checkpoint, **{**known, "written": checkpoint.written + known.get("written", 0)})
        await box.update([checkpoint], parent=checkpoint.id, changed=False, **counter)
        log.info("checkpoint", box=box.name, id=checkpoint.id)
        box.note("checkpoint", id=checkpoint.id, comment=comment or None, memory="memory" in known or None)
        self.follow_up(box)
        return checkpoint

    def _describe(self, checkpoint: CheckpointRecord) -> CheckpointInfo:
        return CheckpointInfo(
            id=checkpoint.id,
            parent=checkpoint.parent,
            comment=checkpoint.comment,
            created_at=checkpoint.created_at,
            automatic=checkpoint.kind != "manual",
            memory=checkpoint.machine is not None,
            size=checkpoint.written,
            durable=self._uploads.is_durable(checkpoint),
            damage=checkpoint.damage,
        )
