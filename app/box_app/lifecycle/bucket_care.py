"""Verifies, mends and prunes the bucket, for all the hosts that share it."""

import asyncio
import contextlib

import structlog

from box_app.catalog.catalog import Catalog
from box_app.lifecycle import recovery
from box_app.lifecycle.archives import Archives
from box_app.lifecycle.box import Box
from box_app.lifecycle.publishing import Publisher
from box_app.lifecycle.registry import Registry
from box_app.lifecycle.uploads import Uploads
from box_app.progress import Progress
from box_client.errors import Busy, NotFound
from box_client.types import Problem, Pruned, Verified
from box_storage.archive import leases, pruning
from box_storage.archive.archive import Archive, owner_key
from box_storage.archive.checking import Checker
from box_storage.archive.documents import Owner
from box_storage.errors import Conflict, Damaged, NotOwner

log = structlog.get_logger()


class BucketCare:
    def __init__(
        self,
        catalog: Catalog,
        registry: Registry,
        archives: Archives,
        publisher: Publisher,
        uploads: Uploads,
        progress: Progress,
    ) -> None:
        self._catalog = catalog
        self._registry = registry
        self._archives = archives
        self._publisher = publisher
        self._uploads = uploads
        self._progress = progress
        self._caring = asyncio.Lock()

    async def prune(self) -> Pruned:
        async with self._caring:
            archive = await self._archives.current()
            await self._uploads.wait_for_deletions()
            for box in self._own_boxes():  # So that what has just been forgotten goes too.
                with contextlib.suppress(NotOwner, NotFound):
                    await self._publisher.commit(box)
            with self._progress.reporting() as report:
                try:
                    freed = await pruning.prune(archive, report)
                except Conflict as error:
                    raise Busy(str(error)) from None
        log.info("pruned", objects=freed.objects, bytes=freed.size)
        return Pruned(freed.boxes, freed.objects, freed.size)

    async def purge_deleted(self, name: str) -> bool:
        """For boxes that were deleted earlier. Returns whether there were any of that name."""
        archive = await self._archives.current()
        await self._uploads.wait_for_deletions()
        owners = await recovery.read_owners(archive, [])
        doomed = {
            box_id: owner
            for box_id, owner in owners.items()
            if owner.deleted_at and owner.settings.name == name
        }
        for box_id, owner in doomed.items():
            await pruning.purge(archive, box_id, owner)
        return await self._registry.trails.purge(name) or bool(doomed)

    async def verify(self, *, read_data: bool) -> Verified:
        archive = await self._archives.current()
        checker, result = Checker(archive, read_data=read_data), Verified(0, 0, [], [])
        async with self._caring, leases.shared(archive):
            for box in self._own_boxes():
                await self._mend_owner(archive, box, result)
            owners = await recovery.read_owners(archive, result.damaged)
            await checker.list_chunks()
            await self._check(checker, owners, result)
            await checker.remove_damaged()
        for box in self._own_boxes():
            self._uploads.request(box)
        result.chunks = checker.chunks_checked
        return result

    async def _check(self, checker: Checker, owners: dict[str, Owner], result: Verified) -> None:
        own = {box.id for box in self._own_boxes()}
        faulty = []
        with self._progress.reporting() as report:
            for box_id, owner in owners.items():
                for name, entry in owner.checkpoints.items():
                    report(f"Checking {(label := f'{owner.settings.name}@{name}')}")
                    result.checkpoints += 1
                    if await checker.fault_in(box_id, entry.manifest):
                        faulty.append((box_id, name, entry.manifest, label))
            for box_id, name, manifest, label in faulty:
                local = await self._catalog.checkpoint(box_id, name) if box_id in own else None
                if local and await checker.fault_in(box_id, manifest):  # Mending another may have mended it.
                    report(f"Storing {label} again")
                    await self._publisher.mend(local)
        faults = {}
        for box_id, name, manifest, label in faulty:
            if box_id in own and not await self._catalog.checkpoint(box_id, name):
                continue  # It has been forgotten meanwhile.
            if fault := await checker.fault_in(box_id, manifest):
                faults[box_id, name] = fault
                result.damaged.append(Problem(label, fault))
            else:
                result.mended.append(label)
        for box_id in own:
            for checkpoint in await self._catalog.checkpoints(box_id):
                if checkpoint.damage != (fault := faults.get((box_id, checkpoint.id))):
                    await self._catalog.update_checkpoint(checkpoint, damage=fault)

    async def _mend_owner(self, archive: Archive, box: Box, result: Verified) -> None:
        try:
            is_lost = await archive.owner(box.id) is None
        except Damaged:
            await archive.bucket.delete(owner_key(box.id))
            is_lost = True
        with contextlib.suppress(NotOwner, NotFound):
            owner, _ = await self._publisher.commit(box)
            if is_lost and owner.checkpoints:
                result.mended.append(box.name)

    def _own_boxes(self) -> list[Box]:
        return [
            box for box in self._registry if not box.record.displaced_by and box.record.intent != "create"
        ]
