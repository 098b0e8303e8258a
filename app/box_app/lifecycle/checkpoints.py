"""Takes checkpoints of a box's disk, and goes back to them."""

import time
from datetime import UTC, datetime
from functools import partial
from typing import Any

import structlog

from box_app.catalog.catalog import Catalog
from box_app.catalog.records import CheckpointRecord
from box_app.failures import explain
from box_app.lifecycle import vms
from box_app.lifecycle.box import Box
from box_app.lifecycle.downloads import Downloads
from box_app.lifecycle.machines import Machines
from box_app.lifecycle.power import Power
from box_app.lifecycle.uploads import Uploads
from box_client.errors import Displaced, NotFound
from box_client.types import CheckpointInfo
from box_hypervisor.driver import Disk
from box_storage.archive.documents import Kind
from box_storage.volumes.interface import Volumes

log = structlog.get_logger()


class Checkpoints:
    def __init__(
        self,
        catalog: Catalog,
        volumes: Volumes,
        machines: Machines,
        power: Power,
        uploads: Uploads,
        downloads: Downloads,
    ) -> None:
        self._catalog = catalog
        self._volumes = volumes
        self._machines = machines
        self._power = power
        self._uploads = uploads
        self._downloads = downloads

    async def history(self, box: Box) -> list[CheckpointInfo]:
        return [self._describe(checkpoint) for checkpoint in await self._catalog.checkpoints(box.id)]

    async def find(self, box: Box, checkpoint_id: str) -> CheckpointRecord:
        if checkpoint := await self._catalog.checkpoint(box.id, checkpoint_id.lower()):
            return checkpoint
        raise NotFound(
            f"{box.name} has no checkpoint {checkpoint_id[:80]!r}. `box history {box.name}` lists them."
        )

    async def create(self, box: Box, comment: str, *, wait: bool) -> CheckpointInfo:
        _require_owned(box)
        checkpoint = await box.operate("checkpoint", partial(self.take, box, "manual", comment))
        if wait:
            checkpoint = await self._uploads.wait_until_durable(box, checkpoint)
        return self._describe(checkpoint)

    def take_if_changed(self, box: Box) -> None:
        """Queues an automatic checkpoint behind the operation in hand."""

        async def take() -> None:
            if box.disk_changed and box.record.intent != "create":
                box.checkpointed_at = time.monotonic()  # A failure is not retried before the next interval.
                await self.take(box, "automatic", "")

        if box.disk_changed:
            box.queue("automatic checkpoint", take)

    async def take(self, box: Box, kind: Kind, comment: str) -> CheckpointRecord:
        """The caller is an operation on the box."""
        await self._power.mend(box)
        async with vms.frozen(box):
            old_head = box.record.head
            # Recorded first: the new head reads through to the old one, wherever the VM is writing.
            await box.update(head=await self._volumes.next_head(box.id, old_head))
            if box.running:
                await box.running.vm.use_disk(self._power.vms.disk(box))
            snapshot = await self._volumes.seal(box.id, old_head)
        checkpoint, counter = _next_checkpoint(box, kind, comment, snapshot)
        await box.update([checkpoint], parent=checkpoint.id, changed=False, **counter)
        self._taken(box, checkpoint)
        return checkpoint

    async def restore(self, box: Box, checkpoint_id: str) -> tuple[CheckpointRecord, CheckpointRecord]:
        """Returns the checkpoint, and the one that holds what it replaced."""
        _require_owned(box)
        checkpoint = await self.find(box, checkpoint_id)
        snapshot = await self.local_snapshot(box, checkpoint)
        return checkpoint, await box.operate("restore", partial(self._swap_disk, box, checkpoint, snapshot))

    async def local_snapshot(self, box: Box, checkpoint: CheckpointRecord) -> str:
        """Fetches it from the bucket if this host lacks it. The box carries on meanwhile."""

        async def fetch() -> str:
            async with box.downloading:
                present = await self.find(box, checkpoint.id)
                if present.snapshot:
                    return present.snapshot
                snapshot = await self._downloads.fetch(present, box.id, box.name)
                await self._catalog.update_checkpoint(present, snapshot=snapshot)
                return snapshot

        return checkpoint.snapshot or await box.chore("download", fetch())

    async def _swap_disk(self, box: Box, checkpoint: CheckpointRecord, snapshot: str) -> CheckpointRecord:
        runs_again = box.record.state == "running" or box.record.idle_seconds is None
        new_head = await self._volumes.branch(box.id, snapshot)
        notice = await self._power.vms.flush(box, end_processes=False)
        if box.record.state == "running":
            await self._power.vms.kill(box)
        replaced = await self._volumes.seal(box.id, box.record.head)
        undo, counter = _next_checkpoint(box, "undo", f"before restoring {checkpoint.id}", replaced)
        # One transaction changes the disk, spends the saved RAM and keeps what was there.
        stopped = {
            "state": "stopped",
            "machine": None,
            "ram": None,
            "notice": notice,
            "intent": "restart" if runs_again else None,
        }
        await box.update([undo], head=new_head, parent=checkpoint.id, changed=False, **stopped, **counter)
        self._taken(box, undo)
        await self._power.vms.kill(box)
        await self._machines.drop_ram(box.folder)
        if runs_again:
            try:
                await self._power.ensure_running(box)
            except Exception as error:
                cause = explain(error)
                raise type(cause)(
                    f"{box.name} was restored to {checkpoint.id}, but did not start: {cause} "
                    f"To undo: box restore {box.name}@{undo.id}"
                ) from None
        return undo

    def _taken(self, box: Box, checkpoint: CheckpointRecord) -> None:
        box.disk_changed = False
        box.checkpointed_at = time.monotonic()
        log.info("checkpoint", box=box.name, id=checkpoint.id)
        self._uploads.request(box)
        # Only this head is known to rest on a layer that no VM writes.
        box.chores.spawn(self._shorten(box, box.record.head), "merging layers", box=box.name)

    async def _shorten(self, box: Box, head: str) -> None:
        async def reopen() -> None:
            if box.running:
                await box.running.vm.use_disk(self._power.vms.disk(box))
                await box.running.vm.use_base(Disk(*self._volumes.base(box.id, box.record.head)))

        async with box.shortening:
            if head == box.record.head and await self._volumes.shorten(box.id, head):
                await box.operate("reopening the disk", reopen)

    def _describe(self, checkpoint: CheckpointRecord) -> CheckpointInfo:
        return CheckpointInfo(
            id=checkpoint.id,
            parent=checkpoint.parent,
            comment=checkpoint.comment,
            created_at=checkpoint.created_at,
            automatic=checkpoint.kind != "manual",
            memory=False,
            durable=self._uploads.is_durable(checkpoint),
        )


def _next_checkpoint(
    box: Box, kind: Kind, comment: str, snapshot: str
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
        snapshot=snapshot,
    )
    return checkpoint, counter


def _require_owned(box: Box) -> None:
    if box.record.displaced_by:
        raise Displaced(f"{box.name} cannot be changed here. {box.record.notice}")
