"""Moves a box off this host into the bucket. `power/unarchiving.py` brings it back."""

import contextlib
from functools import partial

import structlog

from box_app.base.progress import Progress
from box_app.boxes import states
from box_app.boxes.box import Box
from box_app.catalog.catalog import Catalog
from box_app.catalog.records import CheckpointRecord
from box_app.checkpoints.compaction import Compactor
from box_app.host.vm_files import VmFiles
from box_app.operations.checkpointing import Checkpointer
from box_app.power.power import Power
from box_app.power.saved_vms import SavedVms
from box_app.replication.archives import Archives
from box_app.replication.uploads import Uploads
from box_app.vms.control import Vms
from box_client.errors import BucketFailed, Busy, NotFound
from box_storage.archive.checking import Checker

log = structlog.get_logger()


class WholenessCheck:
    """This host's copies of a box are about to go, so the bucket is asked for every chunk of them."""

    def __init__(self, box: Box, catalog: Catalog, uploads: Uploads, checker: Checker) -> None:
        self._box = box
        self._catalog = catalog
        self._uploads = uploads
        self._checker = checker
        self._whole: dict[str, CheckpointRecord] = {}

    async def wait_until_carried(self) -> None:
        """For a box whose rows are to go too. Only they lead to what is still in an earlier bucket."""
        for each in await self._catalog.checkpoints(self._box.id):
            if not (each.snapshot or each.damage or self._uploads.is_durable(each)):
                self._uploads.request(self._box)
                with contextlib.suppress(NotFound):
                    await self._uploads.wait_until_durable(self._box, each)

    async def wait_until_whole(self) -> dict[str, CheckpointRecord]:
        """By id, those that are. Another call checks only what is new."""
        box, stored = self._box, []
        for each in await self._catalog.checkpoints(box.id):
            if each.snapshot and each.id not in self._whole:
                with contextlib.suppress(NotFound):  # Retention or the user may forget one meanwhile.
                    stored.append(await self._uploads.wait_until_durable(box, each))
        for each in stored:
            if not (fault := await self._checker.fault_in(box.id, each.manifest or "")):
                self._whole[each.id] = each
            elif await self._catalog.checkpoint(box.id, each.id):
                raise BucketFailed(
                    f"{box.name} stays on this host: {each.id} is not whole. {fault} Run `box verify`."
                )
        return self._whole


class Archiver:
    def __init__(
        self,
        catalog: Catalog,
        vm_files: VmFiles,
        saved_vms: SavedVms,
        vms: Vms,
        power: Power,
        checkpointer: Checkpointer,
        compactor: Compactor,
        archives: Archives,
        uploads: Uploads,
        progress: Progress,
    ) -> None:
        self._catalog = catalog
        self._vm_files = vm_files
        self._saved_vms = saved_vms
        self._vms = vms
        self._power = power
        self._checkpointer = checkpointer
        self._compactor = compactor
        self._archives = archives
        self._uploads = uploads
        self._progress = progress

    async def archive(self, box: Box) -> None:
        """For a box that is not running. It can be used meanwhile, and then stays."""
        box.require_owned()
        kept_until = box.record.kept_until
        last = await box.operate("archive", partial(self._save, box))
        as_saved = (box.record.rested_at, last.id, kept_until)
        with self._progress.reporting() as report:
            report(f"Storing {box.name} in the bucket")
            checked = await (await self.new_check(box)).wait_until_whole()

        async def leave() -> None:
            history = await self._catalog.checkpoints(box.id)
            record = box.record
            is_unused = record.state != "running" and as_saved == (
                record.rested_at,
                record.parent,
                record.kept_until,
            )
            if not (is_unused and all(each.id in checked or not each.snapshot for each in history)):
                raise Busy(f"{box.name} was used while it was being archived, so it stays on this host.")
            await self._leave(box)

        async with box.disk_lock:
            await box.operate("archive", leave)
        await self._uploads.wait_until_idle(box.id)  # Then another host can have it.

    async def _save(self, box: Box) -> CheckpointRecord:
        if box.record.state == "running":
            raise Busy(f"{box.name} was woken, so it stays on this host.")
        if box.record.state == "asleep" and self._saved_vms.why_not_resumable(box):
            await self._power.stop(box)
        return await self._checkpointer.current(box, "archived", memory=box.record.machine is not None)

    async def new_check(self, box: Box) -> WholenessCheck:
        # A folder's disk can rot unnoticed, and costs nothing to read. An object store checks its own.
        checker = Checker(
            await self._archives.current(), read_data=self._archives.location.folder is not None
        )
        return WholenessCheck(box, self._catalog, self._uploads, checker)

    async def drop_local_copies(self, box: Box) -> None:
        """For a box that the catalog says is archived."""
        await self._vms.kill(box)
        await self._vm_files.remove(box.folder)
        await self._compactor.tidy(box)

    async def _leave(self, box: Box) -> None:
        await box.apply(states.Archive())
        await self.drop_local_copies(box)
        box.note("archived")
        log.info("archived", box=box.name)
        self._uploads.request(box)
