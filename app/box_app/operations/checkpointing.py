"""Takes checkpoints of a box in any state, with or without its processes.

It gets the box ready, and `checkpoints/snapshots.py` then takes the snapshot.
"""

import asyncio
from functools import partial

from box_app.boxes import validation
from box_app.boxes.box import Box
from box_app.boxes.running import Running
from box_app.catalog.records import CheckpointRecord
from box_app.checkpoints.history import History
from box_app.checkpoints.snapshots import SavedMemory, Snapshots
from box_app.host.capacity import Capacity
from box_app.host.memory_snapshots import MemorySnapshots
from box_app.power.power import Power
from box_app.power.saved_vms import SavedVms
from box_app.replication.uploads import Uploads
from box_client.errors import DiskFull, Invalid
from box_client.types import CheckpointInfo
from box_client.units import format_size
from box_hypervisor import ram
from box_storage.archive.documents import Kind


class Checkpointer:
    def __init__(
        self,
        history: History,
        snapshots: Snapshots,
        memory_snapshots: MemorySnapshots,
        capacity: Capacity,
        saved_vms: SavedVms,
        power: Power,
        uploads: Uploads,
    ) -> None:
        self._history = history
        self._snapshots = snapshots
        self._memory_snapshots = memory_snapshots
        self._capacity = capacity
        self._saved_vms = saved_vms
        self._power = power
        self._uploads = uploads

    async def create(
        self, box: Box, comment: str, *, memory: bool, wait: bool, name: str | None = None
    ) -> CheckpointInfo:
        box.require_owned()
        name = None if name is None else validation.valid_checkpoint_name(name)
        checkpoint = await box.operate(
            "checkpoint", partial(self._take, box, "manual", comment, memory, name)
        )
        if wait:
            checkpoint = await self._uploads.wait_until_durable(box, checkpoint)
        return self._history.describe(checkpoint)

    async def current(self, box: Box, comment: str, *, memory: bool = False) -> CheckpointRecord:
        """A checkpoint of the box as it is now, made only if the last will not do. For operations."""
        record, last = box.record, await self._history.parent(box)
        is_unchanged = record.state != "running" and not box.disk_changed
        if last and is_unchanged and (not memory or await self._has_present_memory(box, last)):
            return last
        return await self._take(box, "automatic", comment, memory)

    async def _has_present_memory(self, box: Box, checkpoint: CheckpointRecord) -> bool:
        """Not by their times, which may be from the clocks of two hosts."""
        if not (checkpoint.machine and box.record.machine):
            return False
        if box.record.state == "archived" or checkpoint.memory is None:
            return box.record.state == "archived"
        folder = self._memory_snapshots.folder(box.id, checkpoint.memory)
        return await asyncio.to_thread(ram.identity, folder) == box.record.ram

    async def _sleep_briefly(self, box: Box, running: Running) -> None:
        running.is_copying_ahead = True
        try:
            async with running.vm.copied_ahead():
                running.is_copying_ahead = False
                await self._power.sleep(box, "restart", insist=True)
        finally:
            running.is_copying_ahead = False

    async def _take(
        self, box: Box, kind: Kind, comment: str, with_memory: bool, name: str | None = None
    ) -> CheckpointRecord:
        if name:
            await self._history.require_unused(box, name)
        await self._power.make_reachable(box)
        if not with_memory:
            return await self._snapshots.take(box, kind, comment, name=name)
        was_running = box.running is not None
        if box.running:
            if (short := -self._capacity.disk_left_once_shared(box)) > 0:  # It would not be let wake.
                raise DiskFull(
                    f"The host's disk is too full for a copy of {box.name}'s memory. "
                    f"Free at least {format_size(short)} there, or leave out --memory."
                )
            await self._sleep_briefly(box, box.running)
        try:
            machine = box.record.machine
            if box.record.state != "asleep" or machine is None or self._saved_vms.why_not_resumable(box):
                raise Invalid(f"{box.name} has no processes to save. Start it, or leave out --memory.")
            await self._memory_snapshots.share(box.folder, copy := self._memory_snapshots.new_folder(box.id))
            memory = SavedMemory(machine, copy.path.name, ram.size(copy))
            return await self._snapshots.take(box, kind, comment, memory=memory, name=name)
        finally:
            if was_running:
                await self._power.ensure_running(box)
