"""Clears away a box that is now another host's, and keeps what it had written here and not stored.

That goes to the bucket as a deleted box of its own, where a prune spares it. The box's present host then
makes it a checkpoint of the box.
"""

import contextlib
import hashlib
from functools import partial

import structlog
from msgspec.structs import asdict, replace

from box_app.base.tasks import try_each
from box_app.boxes import changes
from box_app.boxes.box import Box
from box_app.boxes.registry import Registry
from box_app.catalog.catalog import Catalog
from box_app.catalog.records import CheckpointRecord
from box_app.fleet.placement import Unsuitable
from box_app.fleet.tables import Tables
from box_app.operations.checkpointing import Checkpointer
from box_app.operations.deletion import Deleter
from box_app.power.power import Power
from box_app.replication.archives import Archives
from box_app.replication.transfers import Transfers
from box_app.replication.uploads import Uploads
from box_client.errors import NotFound
from box_client.types import MAX_COMMENT
from box_storage.archive import leases, pruning
from box_storage.archive.archive import Archive
from box_storage.archive.documents import Entry, Host, Owner, Settings, Summary
from box_storage.single_flight import SingleFlight

LOST = "The fleet took this host for dead, and gave the box to another. Its last work is being kept."

log = structlog.get_logger()


class Leftovers:
    def __init__(
        self,
        host: Host,
        tables: Tables,
        catalog: Catalog,
        registry: Registry,
        archives: Archives,
        transfers: Transfers,
        uploads: Uploads,
        power: Power,
        checkpointer: Checkpointer,
        deleter: Deleter,
    ) -> None:
        self._host = host
        self._handovers, self._directory = tables.handovers, tables.directory
        self._catalog = catalog
        self._registry = registry
        self._archives = archives
        self._transfers = transfers
        self._uploads = uploads
        self._power = power
        self._checkpointer = checkpointer
        self._deleter = deleter
        self._clearing = SingleFlight[str, None]()

    async def give_up(self, box: Box) -> None:
        if not (box.record.displaced_by or box.is_deleted):
            await box.apply(changes.Displace("another host", LOST))

    async def may_clear_away(self, box: Box) -> bool:
        """One that went to a host outside the fleet keeps its unsaved work here, as on a single host."""
        if self._registry.lease.has_lost(box.id, box.record.epoch) or box.record.state == "archived":
            return True
        return await self._directory.entry(box.id) is not None

    async def clear_away(self, box: Box) -> None:
        await self._clearing.run(box.id, partial(self._clear_away, box))

    async def make_way(self, box_id: str, name: str) -> None:
        """For a box that is about to arrive. Nothing may be left here of its last stay, or under its name."""
        for twin in {self._registry.with_id(box_id), self._registry.find(name)}:
            if twin and twin.is_lost and await self.may_clear_away(twin):
                await self.clear_away(twin)
        await self._clearing.run(box_id, partial(self._uploads.wait_until_idle, box_id))
        if self._registry.find(name) or await self._catalog.has_box(box_id):
            raise Unsuitable(f"The host {self._host.name} still has an earlier box named {name}.")

    async def close(self) -> None:
        await self._clearing.close()

    async def adopt_waiting(self) -> None:
        """Those that other hosts have left for this host's boxes."""

        async def adopt(stored_under: str) -> None:
            if (box := self._registry.with_id(waiting[stored_under])) and box.may_run():
                await box.chore("keeping unsaved work", self._adopt(box, stored_under))

        await try_each(waiting := await self._handovers.leftovers_for(self._host.id), adopt)

    async def _clear_away(self, box: Box) -> None:
        async def come_to_rest() -> None:
            if box.record.state != "archived":
                await self._power.stop(box)
                await self._checkpointer.current(box, "")

        if not box.is_deleted:
            await self.give_up(box)
            await self._uploads.cancel(box)
            # Its move may still be sending its trail.
            await box.end_chores(grace=10 if box.record.state == "archived" else 0)
            await box.operate("stop", come_to_rest, "another host has it")
            async with box.disk_lock:
                await self._store(box)
            await self._deleter.delete(box, purge=False)
        await self._uploads.wait_until_idle(box.id)
        await self._handovers.cleared(self._host.id, box.id, box.record.epoch)

    async def _store(self, box: Box) -> None:
        """Its last state, and each checkpoint that a user took."""
        # One with no snapshot may be in a bucket that this host had earlier.
        history = [
            each for each in await self._catalog.checkpoints(box.id) if each.snapshot or not each.damage
        ]
        unsaved = [
            each
            for each in history
            if not self._archives.is_durable(each)
            and (each.kind != "automatic" or each.id == box.record.parent)
        ]
        if not unsaved:
            return
        base = next(
            (each for each in history[::-1] if each.snapshot and self._archives.is_durable(each)), None
        )
        # The same at each try, so that it is kept only once.
        stored_under = hashlib.sha256(f"{box.id} {box.record.epoch} {self._host.id}".encode()).hexdigest()[
            :32
        ]
        archive = await self._archives.current()
        # Its record comes first, since a prune never frees the manifests of a box that has none.
        if (await archive.update_owner(stored_under, lambda now: now or self._owner(box, {}))).purged:
            return
        while True:
            async with leases.shared(archive) as lease:
                entries = {
                    f"v{number}": await self._upload(archive, box, each, base, stored_under, f"v{number}")
                    for number, each in enumerate(unsaved, 1)
                }
                if await lease.admits(manifests=[(stored_under, each.manifest) for each in entries.values()]):
                    await archive.update_owner(
                        stored_under, partial(_unless_purged, self._owner(box, entries))
                    )
                if await lease.is_undisturbed():
                    break
        await self._handovers.add_leftover(stored_under, box.id)
        log.info("unsaved work kept", box=box.name, checkpoints=len(entries))

    async def _upload(
        self,
        archive: Archive,
        box: Box,
        checkpoint: CheckpointRecord,
        base: CheckpointRecord | None,
        stored_under: str,
        new_id: str,
    ) -> Entry:
        where = f"on {self._host.name}, which had not reached the bucket"
        comment = f"its last writes {where}"
        if checkpoint.kind != "automatic":
            comment = f"{checkpoint.name or checkpoint.id} {where}: {checkpoint.comment}".removesuffix(": ")[
                :MAX_COMMENT
            ]
        disk_only = replace(checkpoint, id=new_id, kind="manual", comment=comment, machine=None, memory=None)
        manifest = await self._transfers.store_contents(archive, disk_only, base, {})
        digest = await archive.put_manifest(stored_under, manifest)
        return Entry(digest, None, checkpoint.created_at, Summary("manual", checkpoint.written, comment))

    def _owner(self, box: Box, entries: dict[str, Entry]) -> Owner:
        settings = Settings(**{name: getattr(box.record, name) for name in Settings.__struct_fields__})
        return Owner(
            host=self._host,
            settings=replace(settings, name=f"{box.name[:55]}-unsaved", config=settings.config.for_a_copy()),
            released=True,
            deleted_at=box.clock.now(),
            leftover_of=box.id,
            current=next(reversed(entries), None),
            next_version=len(entries) + 1,
            checkpoints=entries,
        )

    async def _adopt(self, box: Box, stored_under: str) -> None:
        archive = await self._archives.current()
        if owner := await archive.owner(stored_under):
            for entry in owner.checkpoints.values():
                added = await box.operate("checkpoint", partial(self._add, box, owner, stored_under, entry))
                self._uploads.request(box)
                with contextlib.suppress(NotFound):  # A user has forgotten it already.
                    await self._uploads.wait_until_durable(box, added)
            await pruning.purge(archive, stored_under, owner)
        await self._handovers.remove_leftover(stored_under)

    async def _add(self, box: Box, owner: Owner, stored_under: str, entry: Entry) -> CheckpointRecord:
        assert entry.summary
        history = await self._catalog.checkpoints(box.id)
        for each in history:
            if (each.created_at, each.comment) == (entry.created_at, entry.summary.comment):
                return each
        settled = [each.position for each in history if self._archives.is_durable(each) and not each.is_point]
        checkpoint = CheckpointRecord(
            box_id=box.id,
            id=f"v{box.record.next_version}",
            # Any later, and it would pass for the successor of the box's recovery points.
            position=max(settled, default=-1),
            parent=None,
            created_at=entry.created_at,
            snapshot=None,
            manifest=entry.manifest,
            stored_in=self._archives.location,
            stored_under=stored_under,
            **asdict(entry.summary),
        )
        kept = (
            f"The host {owner.host.name} has returned, and what was lost with it is kept as {checkpoint.id}. "
            f"To go back to that: box restore {box.name}@{checkpoint.id}"
        )
        earlier = (
            (box.record.notice or "").partition(f"If {owner.host.name} returns")[0].partition("The host ")[0]
        )
        await box.apply(changes.AddLeftover(checkpoint, f"{earlier.strip()} {kept}".strip()))
        box.note("checkpoint", id=checkpoint.id, comment=checkpoint.comment)
        return checkpoint


def _unless_purged(new: Owner, present: Owner | None) -> Owner:
    """A purged one has been made a checkpoint already."""
    return present if present and present.purged else new
