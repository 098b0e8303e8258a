"""Puts a box back to a checkpoint of its own, or gives it the disk of another box."""

import asyncio
import contextlib
import itertools
import secrets
from functools import partial

from msgspec.structs import replace

from box_app.base.error_mapping import explain
from box_app.boxes import states
from box_app.boxes.box import Box
from box_app.catalog.catalog import Catalog
from box_app.catalog.records import CheckpointRecord, Intent
from box_app.checkpoints.history import History
from box_app.checkpoints.loans import Lent, Loan
from box_app.checkpoints.snapshots import Snapshots
from box_app.host.memory_snapshots import MemorySnapshots
from box_app.host.vm_files import VmFiles
from box_app.identity.callers import Caller
from box_app.identity.quotas import Quotas
from box_app.power.power import Power
from box_app.power.saved_vms import SavedVms
from box_app.replication.bases import Source
from box_app.replication.downloads import Downloads
from box_app.replication.fetch_states import FetchStates
from box_app.replication.fills import Fills
from box_app.replication.origins import lineage_at
from box_app.replication.uploads import Uploads
from box_app.vms.control import Vms
from box_app.vms.scratch import SCRATCH_PREFIX
from box_client.errors import Busy, Invalid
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
        quotas: Quotas,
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
        self._quotas = quotas

    async def restore(self, box: Box, checkpoint_id: str, *, disk_only: bool) -> tuple[str, str]:
        """Returns the ids of the checkpoint, and of the one that holds what it replaced."""
        box.require_owned()
        checkpoint = await self._history.find(box, checkpoint_id)
        source = await self.locate(box, checkpoint, memory=not disk_only)
        await self._fills.check(box.name, checkpoint, source)  # Worth it, since a restore ends the processes.
        return await self._power.operate(
            box, "restore", partial(self._restore, box, checkpoint.id, source, disk_only)
        )

    async def restore_from(self, caller: Caller, box: Box, loan: Loan) -> tuple[str, str]:
        """As `restore`. The disk becomes a checkpoint of the box, which then needs nothing of the other."""

        async def restore() -> tuple[str, str]:
            resources = replace(box.record.resources, disk=max(box.record.disk, lent.disk))
            async with self._quotas.resizing(caller, box, resources):
                own = await self._volumes.seal(box.id, await self._volumes.fork(box.id, scratch, snapshot))
                self._fetch_states.follow(box)
                return await self._replace_disk(box, own, lent)

        box.require_owned()
        lent, config = loan.lent, box.record.config
        if (lent.user, lent.workdir) != (config.user, config.workdir):
            raise Invalid(
                f"The images of {box.name} and {lent.box} have different users or working folders, so "
                f"commands could not run on that disk. Make a box of it instead: box fork {lent.label} NEW"
            )
        # By way of a volume of its own, so that neither box's operation waits for the other's.
        scratch = SCRATCH_PREFIX + secrets.token_hex(8)
        try:
            snapshot = await self._volumes.seal(scratch, await loan.clone(scratch))
            return await self._power.operate(box, "restore", restore)
        finally:
            await asyncio.shield(self._volumes.delete(scratch))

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
        source = await self.locate(box, checkpoint := await self._history.find(box, checkpoint_id))
        head = await box.operate("clone", partial(self.copy_disk, box, checkpoint.id, source, volume))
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

    async def _restore(
        self, box: Box, checkpoint_id: str, source: Source | None, disk_only: bool
    ) -> tuple[str, str]:
        snapshot = await self.snapshot_of(box, checkpoint_id, source)
        checkpoint = await self._history.find(box, checkpoint_id)
        return await self._replace_disk(
            box, snapshot, replace(checkpoint, machine=None) if disk_only else checkpoint
        )

    async def _replace_disk(
        self, box: Box, snapshot: str, wanted: CheckpointRecord | Lent
    ) -> tuple[str, str]:
        runs_again = box.record.state == "running" or box.record.idle_seconds is None
        is_archived = box.record.state == "archived"
        label = wanted.label if isinstance(wanted, Lent) else wanted.id
        async with self._uploads.reclaiming(box) if is_archived else contextlib.nullcontext():
            checkpoint, undo = await self._swap_disk(box, snapshot, wanted, label, runs_again)
        try:
            await self._vms.kill(box)
            await self._vm_files.drop_ram(box.folder)
            await self.give_memory(box, checkpoint)
            if runs_again:
                await self._power.ensure_running(box)
        except Exception as error:
            cause = explain(error)
            raise type(cause)(
                f"{box.name} has the disk of {label}, but did not start: {cause} "
                f"To undo: box restore {box.name}@{undo}"
            ) from None
        return checkpoint.id, undo

    async def _swap_disk(
        self, box: Box, snapshot: str, wanted: CheckpointRecord | Lent, label: str, runs_again: bool
    ) -> tuple[CheckpointRecord, str]:
        new_head = await self._volumes.branch(box.id, snapshot)
        notice = await self._power.flush(box, end_processes=False)
        if box.record.state == "running":
            await self._vms.kill(box)
        undo = await self._undo_record(box, f"before restoring {label}")
        intent: Intent | None = "restart" if runs_again else None
        if isinstance(wanted, Lent):
            same_as = wanted.checkpoint if self._uploads.is_durable(wanted.checkpoint) else None
            checkpoint = await self._snapshots.record_after(
                box, undo, f"copied from {label}", snapshot, same_as
            )
            # Both the old checkpoints and the new descend from only these.
            lineage = list(itertools.takewhile(wanted.lineage.__contains__, box.record.lineage))
            await box.apply(
                states.Restore(
                    checkpoint.id, new_head, lineage, undo, intent, notice, checkpoint, wanted.disk
                )
            )
            self._uploads.forks.note(box, checkpoint, wanted.checkpoint)
        else:
            checkpoint = wanted
            lineage = lineage_at(box.record, await self._catalog.checkpoints(box.id), checkpoint.id)
            await box.apply(states.Restore(checkpoint.id, new_head, lineage, undo, intent, notice))
        box.note("restored", checkpoint=label, undo=undo.id)
        self._snapshots.follow_up(box)
        return checkpoint, undo.id

    async def _undo_record(self, box: Box, comment: str) -> CheckpointRecord:
        if box.record.state == "archived":  # All that it replaces is in the bucket already.
            last = await self._history.find(box, box.record.parent or "")
            return await self._snapshots.next_record(box, "undo", comment, None, same_as=last)
        replaced = await self._volumes.seal(box.id, box.record.head)
        return await self._snapshots.next_record(box, "undo", comment, replaced)
