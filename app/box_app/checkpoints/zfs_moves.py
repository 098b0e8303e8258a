"""Copies the layers that a box wrote while it was fetching its disk onto the zvol that the disk went into.

They become snapshots of one clone, in order. The catalog changes only at the end, so a crash costs no data.
"""

import contextlib

from box_app.base.error_mapping import HOST_DISK_FULL
from box_app.boxes import changes
from box_app.boxes.box import Box
from box_app.catalog.catalog import Catalog
from box_app.host.capacity import DISK_RESERVE
from box_app.replication.fill import Fill
from box_app.vms.control import Vms, reads_answered
from box_client.errors import DiskFull
from box_hypervisor.errors import HypervisorError
from box_storage.threads import to_the_end
from box_storage.volumes.extents import pieces
from box_storage.volumes.lazy import LazyVolumes

# The guest stands still for the last of what it has written. Rounds before that bring it down to this.
SHORT_COPY, MAX_ROUNDS = 8 << 20, 4


class ZfsMove:
    """Its caller holds the box's disk lock, so that no layer is merged or removed meanwhile."""

    def __init__(self, catalog: Catalog, volumes: LazyVolumes, vms: Vms, box: Box, fill: Fill) -> None:
        self._catalog = catalog
        self._volumes = volumes
        self._vms = vms
        self._box = box
        self._fill = fill
        self._snapshots: dict[str, str] = {}  # By the layer that each is a copy of.
        # The clone, and the layer that it is the same as.
        self._zvol, self._same_as, self._size = "", fill.stub, 0

    async def run(self) -> None:
        if (await self._volumes.space()).free < await self._volumes.used_by_layers(
            self._box.id
        ) + DISK_RESERVE:
            raise DiskFull(HOST_DISK_FULL)  # Filling the pool, even for a moment, would halt other boxes.
        for _ in range(MAX_ROUNDS):
            sealed = await self._box.operate("settling", self._seal_head)
            await self._copy_checkpoints()
            if sealed is None or await self._copy(sealed) <= SHORT_COPY:
                break
        await self._box.operate("settling", self._switch)

    def _is_to_move(self, name: str) -> bool:
        return self._volumes.stub_under(self._box.id, name) == self._fill.stub

    async def _seal_head(self) -> str | None:
        await self._vms.require_in_hand(self._box)
        is_written = self._box.running and self._is_to_move(self._box.record.head)
        return await self._vms.seal_head(self._box) if is_written else None

    async def _switch(self) -> None:
        box = self._box
        await self._vms.require_in_hand(box)
        snapshots = await self._copy_checkpoints()
        if not self._is_to_move(box.record.head):
            return await box.apply(changes.MoveDisk(box.record.head, snapshots))
        try:
            if box.running:
                await reads_answered(box)
                await box.running.vm.halt()
            await self._copy(box.record.head)
            await box.apply(changes.MoveDisk(self._zvol, snapshots))
        finally:
            if running := box.running:
                try:
                    await self._vms.use_head(box)
                except BaseException:  # It must not write on where the catalog no longer looks.
                    await self._vms.kill(box)
                    raise
                with contextlib.suppress(HypervisorError):  # Its link then breaks, which is acted on.
                    await running.vm.run()

    async def _copy_checkpoints(self) -> dict[str, str]:
        """Returns the new snapshot of each, by its id."""
        moved = {}
        for each in await self._catalog.checkpoints(self._box.id):
            if each.snapshot and self._is_to_move(each.snapshot):
                if each.snapshot not in self._snapshots:
                    await self._copy(each.snapshot)
                    self._snapshots[each.snapshot] = await self._volumes.seal(self._box.id, self._zvol)
                moved[each.id] = self._snapshots[each.snapshot]
        return moved

    async def _copy(self, layer: str) -> int:
        """Makes the clone the same as the layer. Returns how many bytes that took."""
        volumes, volume, fill, copied = self._volumes, self._box.id, self._fill, 0
        async with volumes.peek(volume, layer) as disk:
            if not self._zvol or disk.size < self._size:  # A zvol is never shrunk.
                assert fill.record.snapshot
                self._zvol = await volumes.fork(volume, fill.volume, fill.record.snapshot)
                self._same_as = fill.stub
            self._size = disk.size
        async with (
            volumes.read(volume, layer, self._same_as) as reader,
            volumes.edit(volume, self._zvol, reader.size) as editor,
        ):
            for start, end, is_hole in pieces(reader):
                if is_hole:
                    await to_the_end(editor.zero, start, end)
                else:
                    await to_the_end(editor.write, start, await reader.load(start, end - start))
                    copied += end - start
        self._same_as = layer
        return copied
