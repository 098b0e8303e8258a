"""Prunes, purges and verifies the bucket, for all the hosts that share it."""

import asyncio
import contextlib

import structlog

from box_app.base.progress import Progress
from box_app.boxes.registry import Registry
from box_app.replication.archives import Archives
from box_app.replication.image_backup import ImageBackup
from box_app.replication.owners import read_owners
from box_app.replication.publishing import Publisher
from box_app.replication.uploads import Uploads
from box_app.replication.verification import Verifier
from box_client.errors import Busy, NotFound
from box_client.types import Pruned, Verified
from box_storage.archive import pruning
from box_storage.buckets.versioning import versioning_of
from box_storage.errors import Conflict, NotOwner

log = structlog.get_logger()


class Maintenance:
    def __init__(
        self,
        registry: Registry,
        archives: Archives,
        publisher: Publisher,
        uploads: Uploads,
        images: ImageBackup,
        verifier: Verifier,
        progress: Progress,
    ) -> None:
        self._registry = registry
        self._trail = registry.service_trail
        self._archives = archives
        self._publisher = publisher
        self._uploads = uploads
        self._images = images
        self._progress = progress
        self._verifier = verifier
        self._turn = asyncio.Lock()

    async def prune(self) -> Pruned:
        async with self._turn:
            archive = await self._archives.current()
            await self._uploads.wait_for_deletions()
            for box in self._registry.owned():  # So that what has just been forgotten goes too.
                with contextlib.suppress(NotOwner, NotFound):
                    await self._publisher.commit(box)
            await self._images.unlist_removed()
            with self._progress.reporting() as report:
                try:
                    freed = await pruning.prune(archive, report)
                except Conflict as error:
                    raise Busy(str(error)) from None
        self._uploads.request_images()
        log.info("pruned", objects=freed.objects, bytes=freed.size)
        await self._trail.record("pruned", boxes=freed.boxes, objects=freed.objects, size=freed.size)
        versioning = await versioning_of(archive.bucket)
        return Pruned(freed.boxes, freed.objects, freed.size, versioning.notice if versioning else None)

    async def purge_deleted(self, name: str) -> bool:
        """For boxes that were deleted earlier. Returns whether there were any of that name."""
        archive = await self._archives.current()
        await self._uploads.wait_for_deletions()
        owners = await read_owners(archive, [])
        doomed = {
            box_id: owner
            for box_id, owner in owners.items()
            if owner.deleted_at and owner.settings.name == name
        }
        for box_id, owner in doomed.items():
            await pruning.purge(archive, box_id, owner)
        if found := await self._registry.trails.purge(name) or bool(doomed):
            await self._trail.record("deleted", box=name, purged=True)
        return found

    async def verify(self, *, read_data: bool, adopt: bool = False) -> Verified:
        async with self._turn:
            done = await self._verifier.verify(read_data=read_data, adopt=adopt)
        await self._trail.record(
            "verified",
            checkpoints=done.checkpoints,
            mended=len(done.mended),
            damaged=len(done.damaged),
            adopted=adopt or None,
        )
        return done
