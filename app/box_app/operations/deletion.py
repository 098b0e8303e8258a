"""Deletes boxes. One that is not purged lingers, unseen, until its last checkpoints are in the bucket."""

import asyncio
import contextlib
from collections.abc import Callable
from functools import partial

import structlog

from box_app.boxes import changes, states
from box_app.boxes.box import Box
from box_app.boxes.registry import Registry
from box_app.catalog.catalog import Catalog
from box_app.catalog.records import BoxRecord
from box_app.checkpoints.snapshots import Snapshots
from box_app.host.capacity import Capacity
from box_app.host.memory_snapshots import MemorySnapshots
from box_app.host.vm_files import VmFiles
from box_app.identity.vault import Vault, ids
from box_app.operations.checkpointing import Checkpointer
from box_app.replication.uploads import Lingering, Uploads
from box_app.vms.control import Vms
from box_storage.volumes.interface import Volumes

# Delete must work on a box that is hung, or deep in another operation.
LAST_CHECKPOINT_DEADLINE = 10
LAST_COMMENT = "before deletion"

log = structlog.get_logger()


class Deleter:
    def __init__(
        self,
        catalog: Catalog,
        registry: Registry,
        volumes: Volumes,
        vm_files: VmFiles,
        memory_snapshots: MemorySnapshots,
        vault: Vault,
        capacity: Capacity,
        vms: Vms,
        snapshots: Snapshots,
        checkpointer: Checkpointer,
        uploads: Uploads,
    ) -> None:
        self._catalog = catalog
        self._registry = registry
        self._volumes = volumes
        self._vm_files = vm_files
        self._memory_snapshots = memory_snapshots
        self._vault = vault
        self._capacity = capacity
        self._vms = vms
        self._snapshots = snapshots
        self._checkpointer = checkpointer
        self._uploads = uploads
        # Boxes whose names have gone, but that neither linger nor are on their way to the bucket yet.
        self._going: dict[asyncio.Event, str] = {}

    async def delete(
        self,
        box: Box,
        *,
        purge: bool,
        only_if: Callable[[BoxRecord], bool] | None = None,
        why: str | None = None,
    ) -> None:
        may_linger = not (purge or box.record.displaced_by)
        is_saved = not may_linger or box.record.intent == "create" or await self._save(box)
        if self._capacity.is_disk_full():
            self._capacity.drop_ballast(for_deletion=True)
        deletion = partial(states.DeleteIf, condition=only_if) if only_if else states.Delete
        await box.apply(deletion(purge, disk_changed=not is_saved))
        has_only_moved = box.is_leased and box.is_lost  # Its trail goes on, and may come back here.
        if not has_only_moved:
            box.note("deleted", why=why, purged=purge or None)
        await self.finish(box, may_linger=may_linger)
        log.info("cleared away" if has_only_moved else "deleted", box=box.name)

    async def finish(self, box: Box, *, may_linger: bool) -> None:
        """For a box that the catalog says is deleted."""
        self._going[gone := asyncio.Event()] = box.name
        try:
            await self._finish(box, may_linger=may_linger)
        finally:
            del self._going[gone]
            gone.set()

    async def wait_for_all(self) -> None:
        """Until the bucket knows of every box that has gone from the list."""
        for gone in list(self._going):
            await gone.wait()
        await self._uploads.wait_for_deletions()

    async def purge_lingering(self, name: str) -> bool:
        for gone in [gone for gone, going in self._going.items() if going == name]:
            await gone.wait()
        boxes = [box for box in self._registry.lingering if box.name == name]
        for box in boxes:
            await self.delete(box, purge=True)
        return bool(boxes)

    async def _save(self, box: Box) -> bool:
        """Whether its last checkpoint has all that it has written."""
        if self._capacity.disk_left() >= 0 and not await self._capacity.is_out_of_room():
            last = box.queue("last checkpoint", partial(self._checkpointer.current, box, LAST_COMMENT))
            with contextlib.suppress(TimeoutError):
                async with box.clock.timeout(LAST_CHECKPOINT_DEADLINE):
                    await asyncio.wait([last])
            if last.done() and not last.cancelled() and not last.exception():
                return True
        record = box.record
        is_at_rest = record.state != "running" and record.parent is not None and not box.disk_changed
        return record.state == "archived" or is_at_rest

    async def _seal(self, box: Box) -> None:
        """Makes a checkpoint of the disk as its VM left it, which needs neither the guest nor room."""
        if box.record.changed and box.id in await self._volumes.names():
            with contextlib.suppress(FileNotFoundError):  # Its earlier checkpoints must still be stored.
                snapshot = await self._volumes.seal(box.id, box.record.head)
                last = await self._snapshots.next_record(box, "automatic", LAST_COMMENT, snapshot)
                await box.apply(changes.AddLastCheckpoint(last))

    async def _finish(self, box: Box, *, may_linger: bool) -> None:
        self._registry.discard(box)
        await self._uploads.cancel(box)
        await box.end_chores()
        await box.end_operations()
        await self._vms.kill(box)
        await self._registry.trails.retire(box.trail, box.id, box.name, purge=box.record.purge)
        await self._vm_files.remove(box.folder)
        history = await self._catalog.checkpoints(box.id)
        is_stored = all(self._uploads.is_durable(each) or each.damage for each in history)
        if may_linger and (box.record.changed or not is_stored):
            self._registry.start_lingering(box)
            self._uploads.request_deletion(
                box, Lingering(partial(self._seal, box), partial(self._remove_disks, box))
            )
        else:
            await self._remove_disks(box)
            self._uploads.request_deletion(box)

    async def _remove_disks(self, box: Box) -> None:
        await self._catalog.drop_local_copies(box.id)
        await self._memory_snapshots.tidy(box.id, ())
        await self._volumes.delete(box.id)
        self._registry.stop_lingering(box)
        await self._vault.release(ids([box.record.config]), self._registry.configs_with_secrets())
