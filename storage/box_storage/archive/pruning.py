"""Frees what no checkpoint needs. Deletion goes in the reverse of the order of writing."""

import itertools
import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from msgspec.structs import replace

from box_storage.archive import disks, doomed, leases, trails
from box_storage.archive.archive import ORIGINS, Archive, manifest_key, owner_key
from box_storage.archive.documents import Owner
from box_storage.archive.marking import Marks
from box_storage.errors import Damaged

RECOVERABLE_FOR = timedelta(days=7)
ORIGIN_KEY = re.compile(ORIGINS + r"/[0-9a-f]{64}\.json")


@dataclass
class Freed:
    boxes: int = 0
    objects: int = 0
    size: int = 0


def purged(owner: Owner) -> Owner:
    return replace(owner, purged=True, current=None, asleep=False, checkpoints={}, unstored={}, secrets={})


async def purge(archive: Archive, box_id: str, read: Owner) -> Owner:
    """Unless the record has changed since it was read: a recovery at this moment either wins or fails."""
    return await archive.update_owner(box_id, lambda now: now if now and now != read else purged(read))


async def prune(archive: Archive, report: Callable[[str], None] = lambda line: None) -> Freed:
    freed = Freed()
    while True:
        before = freed.objects
        async with leases.exclusive(archive) as lock:
            was_full = await _Round(archive, lock, freed).run(report)
        if not was_full or freed.objects == before:
            return freed


class _Round:
    """Deletes as much as one list can name."""

    def __init__(self, archive: Archive, lock: leases.PruneLock, freed: Freed) -> None:
        self._archive = archive
        self._lock = lock
        self._freed = freed
        self._marks = Marks(archive)
        # Keys and sizes, in the order of deletion.
        self._doomed: dict[str, int] = {}
        self._dead_trails: dict[str, int] = {}
        self._dead_owners: dict[str, int] = {}

    async def run(self, report: Callable[[str], None]) -> bool:
        """Returns whether its list was full."""
        report("Listing what is stored")
        stored = await self._stored()
        # What they have stored so far would look unused.
        report("Waiting for uploads to finish")
        await self._lock.outlast_uploads()
        report("Finding what is in use")
        try:
            await disks.each(await self._archive.box_ids(), self._mark_box)
            await self._marks.mark_the_rest()
            unused = (item for item in stored.items() if item[0] not in self._marks.live)
            self._doomed = dict(itertools.islice(unused, doomed.MAX_DOOMED))
            await self._lock.announce(self._doomed)
            # Until now, an upload could come to rely on any of those.
            await disks.each(await self._archive.box_ids(), self._mark_box_again)
            await self._marks.mark_the_rest()
        except Damaged as error:
            raise Damaged(
                f"Nothing was pruned, since what is in use cannot be known. {error} `box verify` mends what "
                "it can, and names the checkpoints to forget."
            ) from None
        report("Deleting what is not in use")
        await self._sweep()
        return len(self._doomed) == doomed.MAX_DOOMED

    async def _stored(self) -> dict[str, int]:
        archive, stored = self._archive, {}

        async def list_manifests(box_id: str) -> None:
            for digest, size in (await archive.manifest_digests(box_id)).items():
                stored[manifest_key(box_id, digest)] = size

        await disks.each(await archive.box_ids(), list_manifests)
        async for key, size in archive.bucket.objects(ORIGINS):
            if ORIGIN_KEY.fullmatch(key):
                stored[key] = size
        for blobs in (archive.pages, archive.chunks, archive.packs):
            async for digest, size in blobs.listed():
                stored[blobs.key(digest)] = size
        return stored

    async def _owner(self, box_id: str) -> Owner | None:
        owner = await self._archive.owner(box_id)
        return await purge(self._archive, box_id, owner) if owner and _has_expired(owner) else owner

    async def _mark_box(self, box_id: str) -> None:
        await self._marks.mark_box(box_id, await self._owner(box_id))

    async def _mark_box_again(self, box_id: str) -> None:
        await self._marks.mark_box(box_id, owner := await self._owner(box_id))
        # A manifest that outlasted its owner record would never be freed.
        if not await self._marks.mark_unlisted(box_id, self._doomed) and owner and owner.purged:
            self._dead_trails.update(await trails.objects(self._archive, box_id))
            self._dead_owners[owner_key(box_id)] = 0

    async def _sweep(self) -> None:
        archive, live = self._archive, self._marks.live
        dead = (item for item in self._doomed.items() if item[0] not in live)
        for _, of_one_kind in itertools.groupby(dead, lambda item: item[0].partition("/")[0]):
            await disks.each(of_one_kind, self._delete)
        await disks.each(self._dead_trails.items(), self._delete)
        await disks.each(self._dead_owners.items(), self._delete)
        self._freed.boxes += len(self._dead_owners)
        for blobs in (archive.pages, archive.chunks, archive.packs):
            blobs.damaged -= {digest for digest in blobs.damaged if blobs.key(digest) not in live}

    async def _delete(self, item: tuple[str, int]) -> None:
        await self._lock.delete(item[0])
        self._freed.objects += 1
        self._freed.size += item[1]


def _has_expired(owner: Owner) -> bool:
    return owner.deleted_at is not None and datetime.now(UTC) - owner.deleted_at > RECOVERABLE_FOR
