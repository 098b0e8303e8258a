"""One box's checkpoint, for use beside another box. In a fleet the two may be on different hosts."""

from functools import partial

from msgspec.structs import replace

from box_app.boxes.box import Box
from box_app.checkpoints.history import History
from box_app.checkpoints.loans import Lent, Loan
from box_app.operations.checkpointing import Checkpointer
from box_app.operations.restoring import Restorer
from box_app.replication.archives import Archives
from box_app.replication.bases import Source
from box_app.replication.fills import Fills
from box_app.replication.pins import Pins
from box_app.replication.uploads import Uploads
from box_storage.volumes.interface import Volumes


class Lender:
    def __init__(
        self,
        volumes: Volumes,
        archives: Archives,
        history: History,
        checkpointer: Checkpointer,
        restorer: Restorer,
        uploads: Uploads,
        fills: Fills,
        pins: Pins,
    ) -> None:
        self._volumes = volumes
        self._archives = archives
        self._history = history
        self._checkpointer = checkpointer
        self._restorer = restorer
        self._uploads = uploads
        self._fills = fills
        self._pins = pins

    async def lend(self, box: Box, checkpoint_id: str | None) -> Loan:
        """With no id, the box as it is now."""
        if checkpoint_id is None:
            checkpoint = await box.operate("checkpoint", partial(self._checkpointer.current, box, ""))
        else:
            checkpoint = await self._history.find(box, checkpoint_id)
        await self._fills.check(box.name, checkpoint, await self._restorer.locate(box, checkpoint))
        record, lineage = box.record, await self._history.lineage_of_a_fork(box, checkpoint)
        lent = Lent(box.name, checkpoint, record.disk, record.config.user, record.config.workdir, lineage)
        return Loan(lent, partial(self._restorer.clone, box, checkpoint.id))

    async def lend_through_bucket(self, box: Box, checkpoint_id: str | None) -> Lent:
        """For another host, which gives the answer to `borrow`."""
        lent = (await self.lend(box, checkpoint_id)).lent
        stored = await self._uploads.wait_until_durable(box, lent.checkpoint)
        return replace(lent, checkpoint=replace(stored, snapshot=None, memory=None, stored_in=None))

    async def borrow(self, lent: Lent) -> Loan:
        async def clone(volume: str) -> str:
            head = await self._volumes.branch(volume, await self._fills.attach(source, volume))
            await self._pins.store(archive)  # Or the lender could be purged, and a prune free the disk.
            return head

        # Hosts may reach one bucket at different addresses.
        checkpoint = replace(lent.checkpoint, stored_in=self._archives.location)
        archive, manifest = await self._archives.manifest_of(lent.box, checkpoint)
        source = Source(self._archives.location, archive.id, manifest.disk, checkpoint.box_id, lent.lineage)
        await self._fills.check(lent.box, checkpoint, source)
        return Loan(replace(lent, checkpoint=checkpoint), clone)
