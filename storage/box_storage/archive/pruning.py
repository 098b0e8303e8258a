"""Frees what no checkpoint needs. Deletion goes in the reverse of the order of writing."""

import contextlib
import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from msgspec.structs import replace

from box_storage.archive import disks, leases, trails
from box_storage.archive.archive import ORIGINS, Archive, manifest_key, owner_key
from box_storage.archive.blobs import Blobs
from box_storage.archive.documents import Origin, Owner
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
    report("Waiting for uploads to finish")
    async with leases.exclusive(archive) as require_held:
        run = _Run(archive, require_held)
        report("Finding what is in use")
        try:
            await disks.each(await archive.box_ids(), run.mark_box)
            # After the boxes, since a host pins a disk before it takes the checkpoint out of its record.
            hosts = await archive.host_ids()
            await disks.each(hosts, run.mark_images)
            await disks.each(run.pages, run.mark_page)
            await disks.each(hosts, run.mark_pins)
            await disks.each([found async for found in archive.bucket.objects(ORIGINS)], run.mark_origin)
        except Damaged as error:
            raise Damaged(
                f"Nothing was pruned, since what is in use cannot be known. {error} `box verify` mends what "
                "it can, and names the checkpoints to forget."
            ) from None
        report("Deleting what is not in use")
        await run.sweep()
        return run.freed


class _Run:
    def __init__(self, archive: Archive, require_held: Callable[[], None]) -> None:
        self.freed = Freed()
        self.pages: set[str] = set()
        self._chunks: set[str] = set()
        self._packs: set[str] = set()
        self._origins: set[str] = set()
        self._dead_origins: list[tuple[str, int]] = []
        self._dead_manifests: list[tuple[str, int]] = []
        self._dead_trails: list[tuple[str, int]] = []
        self._dead_owners: list[tuple[str, int]] = []
        self._archive = archive
        self._require_held = require_held

    async def mark_box(self, box_id: str) -> None:
        archive = self._archive
        stored = await archive.manifest_digests(box_id)
        owner = await archive.owner(box_id)
        if owner and _has_expired(owner):
            owner = await purge(archive, box_id, owner)
        # With its owner record lost, all of a box's manifests may matter.
        live = {entry.manifest for entry in owner.checkpoints.values()} if owner else set(stored)
        for digest in live:
            for content in (await archive.manifest(box_id, digest)).contents:
                self.pages.update(content.pages.values())
                self._packs.update(content.packs)
        self._dead_manifests += [
            (manifest_key(box_id, each), size) for each, size in stored.items() if each not in live
        ]
        if owner and not owner.purged:
            self._origins.update(map(archive.origin_key, owner.settings.lineage))
        if owner and owner.purged:
            self._dead_trails.extend(await trails.objects(archive, box_id))
            self._dead_owners.append((owner_key(box_id), 0))

    async def mark_images(self, host_id: str) -> None:
        for image in (await self._archive.images(host_id)).images.values():
            self.pages.update(image.disk.pages.values() if image.disk else ())

    async def mark_pins(self, host_id: str) -> None:
        pins = await self._archive.pins(host_id)
        if pins is None or pins.until < datetime.now(UTC):
            return
        self._packs.update(pins.packs)
        for page in pins.pages:
            if page not in self.pages:
                with contextlib.suppress(Damaged):  # Its host cannot find those chunks either.
                    await self.mark_page(page)
                self.pages.add(page)

    async def mark_origin(self, found: tuple[str, int]) -> None:
        """Last, so that no other mark takes its pages for ones whose chunks are marked."""
        origin = None
        with contextlib.suppress(Damaged):
            origin = (await self._archive.read(found[0], Origin))[0] if found[0] in self._origins else None
        if origin:
            self.pages.update(origin.disk.pages.values())
        elif ORIGIN_KEY.fullmatch(found[0]):
            self._dead_origins.append(found)

    async def mark_page(self, page: str) -> None:
        self._chunks.update(await disks.chunks_of(self._archive, page))

    async def sweep(self) -> None:
        await disks.each(self._dead_manifests + self._dead_trails + self._dead_origins, self._delete)
        await disks.each(self._dead_owners, self._delete)
        self.freed.boxes = len(self._dead_owners)
        await self._sweep_blobs(self._archive.pages, self.pages)
        await self._sweep_blobs(self._archive.chunks, self._chunks)
        await self._sweep_blobs(self._archive.packs, self._packs)

    async def _sweep_blobs(self, blobs: Blobs, live: set[str]) -> None:
        dead = [(blobs.key(digest), size) async for digest, size in blobs.listed() if digest not in live]
        await disks.each(dead, self._delete)
        blobs.damaged &= live

    async def _delete(self, item: tuple[str, int]) -> None:
        self._require_held()
        await self._archive.bucket.delete(item[0])
        self.freed.objects += 1
        self.freed.size += item[1]


def _has_expired(owner: Owner) -> bool:
    return owner.deleted_at is not None and datetime.now(UTC) - owner.deleted_at > RECOVERABLE_FOR
