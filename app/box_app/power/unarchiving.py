"""Brings an archived box back from the bucket."""

import structlog

from box_app.boxes import states
from box_app.boxes.box import Box
from box_app.catalog.catalog import Catalog
from box_app.checkpoints.history import History
from box_app.host.vm_files import VmFiles
from box_app.power.saved_vms import SavedVms
from box_app.replication.downloads import Downloads
from box_app.replication.uploads import Uploads
from box_storage.errors import Damaged
from box_storage.volumes.interface import Volumes

log = structlog.get_logger()


class Unarchiver:
    def __init__(
        self,
        catalog: Catalog,
        volumes: Volumes,
        vm_files: VmFiles,
        history: History,
        saved_vms: SavedVms,
        uploads: Uploads,
        downloads: Downloads,
    ) -> None:
        self._catalog = catalog
        self._volumes = volumes
        self._vm_files = vm_files
        self._history = history
        self._saved_vms = saved_vms
        self._uploads = uploads
        self._downloads = downloads

    async def bring_back(self, box: Box) -> None:
        """For operations. Leaves an archived box asleep or stopped, as it was before."""
        if box.record.state != "archived":
            return
        box.require_owned()
        checkpoint = await self._history.find(box, box.record.parent or "")
        machine, notice = box.record.machine, None
        async with self._uploads.reclaiming(box):
            snapshot = checkpoint.snapshot or await self._downloads.fetch_disk(checkpoint, box.id, box.name)
            await self._catalog.update_checkpoint(checkpoint, snapshot=snapshot)
            try:
                if machine and self._saved_vms.fits(machine):
                    await self._downloads.fetch_memory(checkpoint, box.folder, box.name)
            except Damaged as error:
                machine, notice = None, f"It came back without its processes. {error}"
                await self._vm_files.drop_ram(box.folder)
            head = await self._volumes.branch(box.id, snapshot)
            await box.apply(states.Unarchive(head, notice))
        if machine:
            await self._saved_vms.record(box, machine)
        box.note("unarchived", why=box.why)
        log.info("brought back", box=box.name)
