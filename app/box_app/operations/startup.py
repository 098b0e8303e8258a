"""Undoes or finishes whatever the last service was doing."""

from functools import partial

from box_app.boxes import changes, states
from box_app.boxes.box import Box
from box_app.boxes.registry import Registry
from box_app.catalog.catalog import RECOVERING, Catalog
from box_app.checkpoints.compaction import Compactor
from box_app.checkpoints.snapshots import Snapshots
from box_app.host.vm_files import VmFiles
from box_app.identity.vault import Vault
from box_app.operations.deletion import Deleter
from box_app.power.power import Power
from box_app.replication.uploads import Uploads
from box_app.vms.control import Vms
from box_app.vms.scratch import SCRATCH_PREFIX
from box_app.vms.spares import Spares
from box_client.errors import BoxError
from box_hypervisor import process
from box_storage.archive.archive import ID as BOX_ID
from box_storage.volumes.interface import Volumes


class Startup:
    def __init__(
        self,
        catalog: Catalog,
        registry: Registry,
        volumes: Volumes,
        vm_files: VmFiles,
        spares: Spares,
        vault: Vault,
        vms: Vms,
        power: Power,
        snapshots: Snapshots,
        compactor: Compactor,
        uploads: Uploads,
        deleter: Deleter,
    ) -> None:
        self._catalog = catalog
        self._registry = registry
        self._volumes = volumes
        self._vm_files = vm_files
        self._spares = spares
        self._vault = vault
        self._vms = vms
        self._power = power
        self._snapshots = snapshots
        self._compactor = compactor
        self._uploads = uploads
        self._deleter = deleter

    async def run(self) -> None:
        """Leaves the work on each box queued, so that callers wait only for the box that they use."""
        for box in (boxes := await self._registry.load()):
            if box.record.intent == "create":
                await box.apply(states.Delete(purge=True))
            if box.is_deleted:
                await self._deleter.finish(box, may_linger=not (box.record.purge or box.record.displaced_by))
        await self._sweep({box.id for box in boxes})
        for box in self._registry:
            box.queue("adoption", partial(self._take_charge, box), "finishing what the last service began")
        # Only now: at any other time, a recovery may have stored values for a box still to come.
        await self._vault.release(self._vault.ids(), self._registry.configs())

    async def _sweep(self, known: set[str]) -> None:
        """Only what is known to be scratch goes. Any other disk may be someone's only copy."""
        await self._spares.sweep(self._vm_files.names() - known)
        volumes, half_recovered = set(await self._volumes.names()), await self._catalog.fact(RECOVERING)
        unknown = (volumes | self._vm_files.names()) - known - {half_recovered}
        if strangers := sorted(filter(BOX_ID.fullmatch, unknown)):
            raise BoxError(
                f"There are boxes that the catalog does not list: {', '.join(strangers)}. Put back the "
                "catalog.db that they belong to, or start with an empty BOX_HOME and run `box recover`."
            )
        await self._vm_files.sweep(known)
        for volume in volumes - known:
            if volume == half_recovered or volume.startswith(SCRATCH_PREFIX):
                await self._volumes.delete(volume)

    async def _take_charge(self, box: Box) -> None:
        try:
            if box.record.state == "running":
                await self._vms.adopt(box)
            elif box.record.state == "archived":
                await self._vm_files.remove(box.folder)
            else:
                # It was loaded or saved, and has not run since.
                await process.kill_recorded(box.folder.process)
                if box.record.state == "stopped":
                    await self._vm_files.drop_ram(box.folder)
            if not box.disk_lock.locked():  # Its holder may be waiting for this operation.
                async with box.disk_lock:
                    if box.record.state == "archived":
                        await box.apply(changes.DropLocalCopies())
                    await self._compactor.tidy(box)
        finally:
            self._uploads.request(box)
        await self._power.reconcile(box)
        if box.record.intent == "stop" or (
            box.record.displaced_by and box.record.state in ("running", "asleep")
        ):
            await self._power.stop(box)
        elif box.record.intent == "restart" and box.running:
            await self._power.restart(box)
        if box.running is None:
            self._snapshots.take_if_changed(box)
