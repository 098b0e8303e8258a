"""Brings an archived box back from the bucket."""

import structlog

from box_app.boxes import states
from box_app.boxes.box import Box
from box_app.catalog.catalog import Catalog
from box_app.checkpoints.history import History
from box_app.host.vm_files import VmFiles
from box_app.power.saved_vms import SavedVms
from box_app.replication.downloads import Downloads
from box_app.replication.fetch_states import FetchStates
from box_app.replication.fills import Fills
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
        fills: Fills,
        fetch_states: FetchStates,
    ) -> None:
        self._catalog = catalog
        self._volumes = volumes
        self._vm_files = vm_files
        self._history = history
        self._saved_vms = saved_vms
        self._uploads = uploads
        self._downloads = downloads
        self._fills = fills
        self._fetch_states = fetch_states

    async def bring_back(self, box: Box) -> None:
        """For operations. Leaves an archived box asleep or stopped, as it was. Its disk follows later."""
        if box.record.state != "archived":
            return
        box.require_owned()
        checkpoint = await self._history.find(box, box.record.parent or "")
        machine, notice = box.record.machine, box.record.notice
        can_resume = machine is not None and self._saved_vms.fits(machine)
        async with self._uploads.reclaiming(box):
            self._downloads.note_holder(box)
            if (snapshot := checkpoint.snapshot) is None:
                snapshot = await self._fills.attach(await self._fills.locate(box, checkpoint), box.id)
                await self._catalog.update_checkpoint(checkpoint, snapshot=snapshot)
            if fill := self._fills.under(box.id, snapshot):
                self._fetch_states.prefetch(box, fill, is_fresh=not can_resume)
            try:
                if can_resume:
                    await self._downloads.fetch_memory(checkpoint, box.folder, box.name)
            except Damaged as error:
                machine, notice = None, f"It came back without its processes. {error}"
                await self._vm_files.drop_ram(box.folder)
            head = await self._volumes.branch(box.id, snapshot)
            await box.apply(states.Unarchive(head, notice))
        self._fetch_states.follow(box)
        if machine:
            await self._saved_vms.record(box, machine)
        box.note("unarchived", why=box.why)
        log.info("brought back", box=box.name)
