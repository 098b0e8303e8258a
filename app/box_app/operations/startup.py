"""Undoes or finishes whatever the last service was doing."""

from box_app.boxes import states
from box_app.boxes.registry import Registry
from box_app.catalog.catalog import RECOVERING, Catalog
from box_app.host.vm_files import VmFiles
from box_app.identity.vault import Vault
from box_app.operations.adoption import Adopter
from box_app.operations.deletion import Deleter
from box_app.replication.fetch_states import FetchStates
from box_app.replication.fills import Fills
from box_app.vms.scratch import SCRATCH_PREFIX
from box_app.vms.spares import Spares
from box_client.errors import BoxError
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
        adopter: Adopter,
        deleter: Deleter,
        fills: Fills,
        fetch_states: FetchStates,
    ) -> None:
        self._catalog = catalog
        self._registry = registry
        self._volumes = volumes
        self._vm_files = vm_files
        self._spares = spares
        self._vault = vault
        self._adopter = adopter
        self._deleter = deleter
        self._fills = fills
        self._fetch_states = fetch_states

    async def load(self) -> None:
        """Lets no VM run."""
        boxes = await self._registry.load()
        await self._fills.load()
        self._fetch_states.follow_all()
        await self._adopter.recall()
        for box in boxes:
            if box.record.intent == "create":
                await box.apply(states.Delete(purge=True))
            if box.is_deleted:
                await self._deleter.finish(box, may_linger=not (box.record.purge or box.record.displaced_by))
        await self._sweep({*self._registry.ids, *(box.id for box in boxes)})

    async def adopt(self) -> None:
        await self._adopter.start()
        # Only now: at any other time, a recovery may have stored values for a box still to come.
        await self._vault.release(self._vault.ids(), self._registry.configs_with_secrets())

    async def _sweep(self, known: set[str]) -> None:
        """Only what is known to be scratch goes. Any other disk may be someone's only copy."""
        await self._spares.sweep(known)
        volumes, half_recovered = set(await self._volumes.names()), await self._catalog.fact(RECOVERING)
        unknown = (volumes | self._vm_files.names()) - known - {half_recovered}
        if strangers := sorted(filter(BOX_ID.fullmatch, unknown)):
            raise BoxError(
                f"There are boxes that the catalog does not list: {', '.join(strangers)}. Put back the "
                "catalog.db that they belong to, or start with an empty BOX_HOME and run `box recover`."
            )
        await self._vm_files.sweep(known)
        for volume in volumes - known:
            if volume == half_recovered or volume.startswith(SCRATCH_PREFIX) or self._fills.is_stray(volume):
                await self._volumes.delete(volume)
