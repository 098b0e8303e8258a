"""Checks the bucket against its own records and the catalog, and stores again what this host can mend."""

import contextlib
from typing import NamedTuple

from box_app.base.progress import Progress
from box_app.boxes.box import Box
from box_app.boxes.registry import Registry
from box_app.catalog.catalog import Catalog
from box_app.catalog.records import CheckpointRecord
from box_app.replication.archives import Archives
from box_app.replication.image_backup import ImageBackup
from box_app.replication.owners import read_owners
from box_app.replication.publishing import Publisher
from box_app.replication.transfers import Transfers
from box_app.replication.uploads import Uploads
from box_client.errors import NotFound
from box_client.types import Problem, Verified
from box_storage.archive import leases
from box_storage.archive.archive import Archive, owner_key
from box_storage.archive.checking import Checker
from box_storage.archive.documents import POINT, Owner
from box_storage.buckets.location import Location
from box_storage.errors import Damaged, NotOwner, StorageError


class _Stored(NamedTuple):
    """A checkpoint, and where its manifest should be."""

    box_id: str
    id: str
    box_name: str
    bucket: Location
    under: str
    manifest: str

    @property
    def label(self) -> str:
        return f"{self.box_name}@{self.id}"


class _Checkers:
    """One for each bucket that holds history."""

    def __init__(self, archives: Archives, current: Checker, read_data: bool) -> None:
        self._archives = archives
        self._read_data = read_data
        self._checkers = {archives.location: current}

    async def fault_in(self, stored: _Stored) -> str | None:
        if stored.bucket not in self._checkers:
            try:
                archive = await self._archives.at(stored.bucket)
            except StorageError as error:
                return f"It is only in {stored.bucket.url}. {error}"
            self._checkers[stored.bucket] = Checker(archive, read_data=self._read_data)
        return await self._checkers[stored.bucket].fault_in(stored.under, stored.manifest)


class Verifier:
    def __init__(
        self,
        catalog: Catalog,
        registry: Registry,
        archives: Archives,
        publisher: Publisher,
        transfers: Transfers,
        uploads: Uploads,
        images: ImageBackup,
        progress: Progress,
    ) -> None:
        self._catalog = catalog
        self._registry = registry
        self._archives = archives
        self._publisher = publisher
        self._transfers = transfers
        self._uploads = uploads
        self._images = images
        self._progress = progress

    async def verify(self, *, read_data: bool, adopt: bool = False) -> Verified:
        """Checks all that the bucket lists, and all that the catalog believes to be in a bucket."""
        result = Verified(0, 0, [], [])
        if adopt:
            await self._archives.adopt()
            self._uploads.request_credentials()
        archive = await self._archives.current()
        checker = Checker(archive, read_data=read_data)
        were_faulty = {
            (box.id, name)
            for box in self._registry.owned()
            for name in await self._mend_records(archive, box, checker, result, with_trail=adopt)
        }
        await self._images.publish()
        async with leases.shared(archive, between_prunes=True):
            stored = await self._stored(await read_owners(archive, result.damaged))
            await checker.list_chunks()
            await self._check(_Checkers(self._archives, checker, read_data), stored, were_faulty, result)
            await self._images.verify(archive, checker, result)
            await checker.remove_damaged()
        for box in self._registry.owned():
            self._uploads.request(box)
        result.chunks = checker.chunks_checked
        return result

    async def _stored(self, owners: dict[str, Owner]) -> list[_Stored]:
        here = self._archives.location
        found = {
            (box_id, name): _Stored(box_id, name, owner.settings.name, here, box_id, entry.manifest)
            for box_id, owner in owners.items()
            for name, entry in owner.checkpoints.items()
        }
        for box in self._registry.owned():
            if box.id in owners and owners[box.id].host.id != self._publisher.host.id:
                continue  # Another host has it now.
            for each in await self._catalog.checkpoints(box.id):
                # One that is on its way here from this host's own copy is believed to be nowhere yet.
                is_believed = self._archives.is_durable(each) or not each.is_local
                if is_believed and each.stored_in and each.stored_under and each.manifest:
                    believed = _Stored(
                        box.id, each.id, box.name, each.stored_in, each.stored_under, each.manifest
                    )
                    found.setdefault((box.id, each.id), believed)
        return list(found.values())

    async def _check(
        self, checkers: _Checkers, stored: list[_Stored], were_faulty: set[tuple[str, str]], result: Verified
    ) -> None:
        own = {box.id for box in self._registry.owned()}
        faulty = []
        with self._progress.reporting() as report:
            for each in stored:
                report(f"Checking {each.label}")
                result.checkpoints += not each.id.startswith(POINT)
                if (each.box_id, each.id) in were_faulty or await checkers.fault_in(each):
                    faulty.append(each)
            for place, each in enumerate(faulty):
                local = await self._catalog.checkpoint(each.box_id, each.id) if each.box_id in own else None
                if local and await checkers.fault_in(each):  # Mending another may have mended it.
                    report(f"Storing {each.label} again")
                    if await self._transfers.mend(local) not in (None, each.manifest):
                        faulty[place] = await self._store_anew(each, local)
        faults = {}
        for each in faulty:
            if each.box_id in own and not await self._catalog.checkpoint(each.box_id, each.id):
                continue  # It has been forgotten meanwhile.
            if fault := await checkers.fault_in(each):
                faults[each.box_id, each.id] = fault
                result.damaged.append(Problem(each.label, fault))
            else:
                result.mended.append(each.label)
        for box_id in own:
            for checkpoint in await self._catalog.checkpoints(box_id):
                if checkpoint.damage != (fault := faults.get((box_id, checkpoint.id))):
                    await self._catalog.update_checkpoint(checkpoint, damage=fault)

    async def _store_anew(self, stored: _Stored, checkpoint: CheckpointRecord) -> _Stored:
        """For what was stored as a recovery point, whose packs cannot be made again."""
        if box := self._registry.with_id(stored.box_id):
            await self._catalog.update_checkpoint(checkpoint, stored_in=None, damage=None)
            self._uploads.request(box)
            with contextlib.suppress(NotFound):
                now = await self._uploads.wait_until_durable(box, checkpoint)
                return stored._replace(
                    bucket=self._archives.location, under=box.id, manifest=now.manifest or ""
                )
        return stored

    async def _mend_records(
        self, archive: Archive, box: Box, checker: Checker, result: Verified, *, with_trail: bool
    ) -> list[str]:
        """Writes its owner record again, and stores again the checkpoints that had gone with it.

        Returns those, and the others that were faulty until then, since storing one may mend the next.
        """
        try:
            before = await archive.owner(box.id)
        except Damaged:
            before = None
            await archive.bucket.delete(owner_key(box.id))
        believed = [
            each.id for each in await self._catalog.checkpoints(box.id) if self._archives.is_durable(each)
        ]
        faulty = []
        with contextlib.suppress(NotOwner, NotFound):
            owner, history = await self._publisher.commit(box)
            if with_trail:
                await self._publisher.publish_trails([box], whole=True)
            if before is None and owner.checkpoints:
                result.mended.append(box.name)
            # A spoilt manifest is listed again, but its checkpoint no longer counts as durable.
            kept = {name for name in owner.checkpoints if self._archives.is_durable(history[name])}
            local = {name for name, each in history.items() if each.is_local}
            if gone := [name for name in believed if name in local and name not in kept]:
                listed = owner.checkpoints.items()
                faulty = [name for name, entry in listed if await checker.fault_in(box.id, entry.manifest)]
            self._uploads.request(box)
            for name in gone:
                await self._uploads.wait_until_durable(box, history[name])
                faulty.append(name)
        return faulty
