"""Deletes boxes. One that is not purged lingers, unseen, until its last checkpoints are in the bucket."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial

import structlog

from box_app.catalog.catalog import Catalog
from box_app.lifecycle.box import Box
from box_app.lifecycle.capacity import Capacity
from box_app.lifecycle.checkpoints import Checkpoints
from box_app.lifecycle.machines import Machines
from box_app.lifecycle.memories import Memories
from box_app.lifecycle.registry import Registry
from box_app.lifecycle.uploads import Uploads
from box_app.lifecycle.vms import Vms
from box_storage.volumes.interface import Volumes

# Delete must work on a box that is hung, or deep in another operation.
LAST_CHECKPOINT_DEADLINE = 10

log = structlog.get_logger()


class Deleter:
    def __init__(
        self,
        catalog: Catalog,
        registry: Registry,
        volumes: Volumes,
        machines: Machines,
        memories: Memories,
        capacity: Capacity,
        vms: Vms,
        checkpoints: Checkpoints,
        uploads: Uploads,
    ) -> None:
        self.lingering: dict[str, Box] = {}
        self.on_removed: Callable[[Box], Awaitable[None]]
        # Boxes whose names have gone, but that neither linger nor are on their way to the bucket yet.
        self._going: dict[asyncio.Event, str] = {}
        self._catalog = catalog
        self._registry = registry
        self._volumes = volumes
        self._machines = machines
        self._memories = memories
        self._capacity = capacity
        self._vms = vms
        self._checkpoints = checkpoints
        self._uploads = uploads

    async def delete(self, box: Box, *, purge: bool) -> None:
        needs_room = self._capacity.disk_left() < 0 or await self._capacity.is_out_of_room()
        may_linger = not (purge or needs_room or box.record.displaced_by)
        if may_linger and box.record.intent != "create":
            last = box.queue("last checkpoint", partial(self._checkpoints.present, box, "before deletion"))
            await asyncio.wait([last], timeout=LAST_CHECKPOINT_DEADLINE)
        if self._capacity.is_disk_full():
            self._capacity.drop_ballast(for_deletion=True)
        await box.mark_deleted(purge=purge)
        box.note("deleted")
        await self.finish(box, may_linger=may_linger)
        log.info("deleted", box=box.name)

    async def finish(self, box: Box, *, may_linger: bool) -> None:
        """For a box that the catalog says is deleted."""
        self._going[gone := asyncio.Event()] = box.name
        try:
            await self._finish(box, may_linger=may_linger)
        finally:
            del self._going[gone]
            gone.set()

    async def purge_lingering(self, name: str) -> bool:
        for gone in [gone for gone, going in self._going.items() if going == name]:
            await gone.wait()
        boxes = [box for box in self.lingering.values() if box.name == name]
        for box in boxes:
            await self.delete(box, purge=True)
        return bool(boxes)

    async def make_room(self) -> None:
        for box in list(self.lingering.values()):
            log.warning("dropping a deleted box's last checkpoints, for room", box=box.name)
            await self.finish(box, may_linger=False)

    async def _finish(self, box: Box, *, may_linger: bool) -> None:
        self._registry.discard(box)
        await self._uploads.cancel(box)
        await box.chores.close()
        await box.operations.close()
        await self._vms.kill(box)
        await self._registry.trails.retire(box.trail, box.id, box.name, purge=box.record.purge)
        await self._machines.remove(box.folder)
        history = await self._catalog.checkpoints(box.id)
        if may_linger and any(each.is_local and not self._uploads.is_durable(each) for each in history):
            self.lingering[box.id] = box
            self._uploads.request_deletion(box, once_stored=partial(self._remove_disks, box))
        else:
            await self._remove_disks(box)
            self._uploads.request_deletion(box)

    async def _remove_disks(self, box: Box) -> None:
        await self._catalog.disown_local_copies(box.id, {})
        await self._memories.tidy(box.id, ())
        await self._volumes.delete(box.id)
        self.lingering.pop(box.id, None)
        await self.on_removed(box)
