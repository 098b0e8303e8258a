"""Puts a box back to a checkpoint."""

import contextlib
from functools import partial

from box_app.base.error_mapping import explain
from box_app.boxes import states
from box_app.boxes.box import Box
from box_app.catalog.catalog import Catalog
from box_app.catalog.records import CheckpointRecord
from box_app.checkpoints.history import History
from box_app.checkpoints.snapshots import Snapshots
from box_app.host.memory_snapshots import MemorySnapshots
from box_app.host.vm_files import VmFiles
from box_app.power.power import Power
from box_app.power.saved_vms import SavedVms
from box_app.replication.bases import Source
from box_app.replication.downloads import Downloads
from box_app.replication.fetch_states import FetchStates
from box_app.replication.fills import Fills
from box_app.replication.origins import lineage_at
from box_app.replication.uploads import Uploads
from box_app.vms.control import Vms
from box_client.errors import Busy
from box_storage.volumes.interface import Volumes


class Restorer:
    def __init__(
        self,
        volumes: Volumes,
        vm_files: VmFiles,
        memory_snapshots: MemorySnapshots,
        saved_vms: SavedVms,
        vms: Vms,
        power: Power,
        history: History,
        snapshots: Snapshots,
        uploads: Uploads,
        downloads: Downloads,
        catalog: Catalog,
        fills: Fills,
        fetch_states: FetchStates,
    ) -> None:
        self._volumes = volumes
        self._vm_files = vm_files
        self._memory_snapshots = memory_snapshots
        self._saved_vms = saved_vms
        self._vms = vms
        self._power = power
        self._history = history
        self._snapshots = snapshots
        self._uploads = uploads
        self._downloads = downloads
        self._catalog = catalog
        self._fills = fills
        self._fetch_states = fetch_states

    async def restore(self, box: Box, checkpoint_id: str, *, disk_only: bool) -> tuple[str, str]:
        """Returns the ids of the checkpoint, and of the one that holds what it replaced."""
        box.require_owned()
        checkpoint = await self._history.find(box, checkpoint_id)
        source = await self.locate(box, checkpoint, memory=not disk_only)
        await self._fills.check(box, checkpoint, source)  # Worth it, since a restore ends the processes.
        return checkpoint.id, await self._power.operate(
            box, "restore", partial(self._restore, box, checkpoint.id, source, disk_only)
        )

    async def locate(self, box: Box, checkpoint: CheckpointRecord, *, memory: bool = False) -> Source | None:
        """Does what needs the bucket, before an operation. Returns where its disk is, unless that is here."""
        source = None if checkpoint.snapshot else await self._fills.locate(box, checkpoint)
        if memory and checkpoint.machine and self._saved_vms.fits(checkpoint.machine):
            await self._downloads.ensure_memory(box, checkpoint)
        return source

    async def snapshot_of(self, box: Box, checkpoint_id: str, source: Source | None) -> str:
        """For operations. One that is only in the bucket gets a snapshot that is fetched as it is read."""
        checkpoint = await self._history.find(box, checkpoint_id)
        if checkpoint.snapshot:
            return checkpoint.snapshot
        self._downloads.note_holder(box)
        snapshot = await self._attach(box, source, box.id)
        self._fetch_states.follow(box)
        await self._catalog.update_checkpoint(checkpoint, snapshot=snapshot)
        return snapshot

    async def copy_disk(self, box: Box, checkpoint_id: str, source: Source | None, volume: str) -> str:
        """For operations. Gives another volume a head that starts as the checkpoint."""
        if snapshot := (await self._history.find(box, checkpoint_id)).snapshot:
            return await self._volumes.fork(volume, box.id, snapshot)
        return await self._volumes.branch(volume, await self._attach(box, source, volume))

    async def clone(self, box: Box, checkpoint_id: str, volume: str) -> str:
        """As `copy_disk`, in an operation of its own."""
        source = await self.locate(box, await self._history.find(box, checkpoint_id))
        head = await box.operate("clone", partial(self.copy_disk, box, checkpoint_id, source, volume))
        if fill := self._fills.under(volume, head):
            self._fetch_states.prefetch(box, fill, is_fresh=True)
        return head

    async def give_memory(self, box: Box, checkpoint: CheckpointRecord) -> None:
        """Turns a stopped box, whose disk is the checkpoint's, into one that sleeps with its processes."""
        if checkpoint.machine:
            if checkpoint.memory and self._saved_vms.fits(checkpoint.machine):
                await self._memory_snapshots.share(
                    self._memory_snapshots.folder(checkpoint.box_id, checkpoint.memory), box.folder
                )
            await self._saved_vms.record(box, checkpoint.machine)

    async def _attach(self, box: Box, source: Source | None, volume: str) -> str:
        if source is None:
            raise Busy(f"{box.name} was archived meanwhile. Try again.")
        return await self._fills.attach(source, volume)

    async def _restore(self, box: Box, checkpoint_id: str, source: Source | None, disk_only: bool) -> str:
        snapshot = await self.snapshot_of(box, checkpoint_id, source)
        checkpoint = await self._history.find(box, checkpoint_id)
        runs_again = box.record.state == "running" or box.record.idle_seconds is None
        is_archived = box.record.state == "archived"
        async with self._uploads.reclaiming(box) if is_archived else contextlib.nullcontext():
            undo = await self._swap_disk(box, checkpoint.id, snapshot, runs_again)
        try:
            await self._vms.kill(box)
            await self._vm_files.drop_ram(box.folder)
            if not disk_only:
                await self.give_memory(box, checkpoint)
            if runs_again:
                await self._power.ensure_running(box)
        except Exception as error:
            cause = explain(error)
            raise type(cause)(
                f"{box.name} has the disk of {checkpoint.id}, but did not start: {cause} "
                f"To undo: box restore {box.name}@{undo}"
            ) from None
        return undo

    async def _swap_disk(self, box: Box, checkpoint_id: str, snapshot: str, runs_again: bool) -> str:
        new_head = await self._volumes.branch(box.id, snapshot)
        notice = await self._power.flush(box, end_processes=False)
        if box.record.state == "running":
            await self._vms.kill(box)
        comment = f"before restoring {checkpoint_id}"
        if box.record.state == "archived":  # All that it replaces is in the bucket already.
            last = await self._history.find(box, box.record.parent or "")
            undo = await self._snapshots.next_record(box, "undo", comment, None, same_as=last)
        else:
            replaced = await self._volumes.seal(box.id, box.record.head)
            undo = await self._snapshots.next_record(box, "undo", comment, replaced)
        lineage = lineage_at(box.record, await self._catalog.checkpoints(box.id), checkpoint_id)
        await box.apply(
            states.Restore(checkpoint_id, new_head, lineage, undo, "restart" if runs_again else None, notice)
        )
        box.note("restored", checkpoint=checkpoint_id, undo=undo.id)
        self._snapshots.follow_up(box)
        return undo.id
