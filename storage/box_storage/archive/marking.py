"""Finds what is in use. Marks only accumulate, so a second pass reads no manifest or page again."""

import contextlib
from collections.abc import Container
from datetime import UTC, datetime

from box_storage.archive import disks
from box_storage.archive.archive import Archive, manifest_key
from box_storage.archive.documents import Content, Origin, Owner
from box_storage.errors import Damaged


class Marks:
    def __init__(self, archive: Archive) -> None:
        # The keys of the manifests, origins, pages, chunks and packs that must stay.
        self.live: set[str] = set()
        self._archive = archive
        self._origins: set[str] = set()
        # Manifests and pages that have been read. A page can be live and not read, as an origin's is.
        self._read_manifests: dict[str, list[Content]] = {}
        self._read_pages: set[str] = set()
        # Pages whose chunks must be known, and those that are read only if they can be.
        self._needed: set[str] = set()
        self._wanted: set[str] = set()

    async def mark_box(self, box_id: str, owner: Owner | None) -> None:
        archive = self._archive
        # With its owner record lost, all of a box's manifests may matter.
        listed = (
            [entry.manifest for entry in owner.checkpoints.values()]
            if owner
            else list(await archive.manifest_digests(box_id))
        )
        for digest in listed:
            await self._mark_manifest(box_id, digest, self._needed)
        if owner and not owner.purged:
            self._origins.update(map(archive.origin_key, owner.settings.lineage))

    async def mark_unlisted(self, box_id: str, doomed: Container[str]) -> bool:
        """A manifest that stays keeps its chunks, since it may yet be committed or copied.

        Returns whether any stays.
        """
        stored = await self._archive.manifest_digests(box_id)
        staying = [digest for digest in stored if manifest_key(box_id, digest) not in doomed]
        for digest in staying:
            with contextlib.suppress(Damaged):  # Then nobody can use it.
                await self._mark_manifest(box_id, digest, self._wanted)
        return bool(staying)

    async def mark_the_rest(self) -> None:
        """After the boxes, since a host pins a disk before it takes the checkpoint out of its record."""
        await disks.each(await self._archive.host_ids(), self._mark_host)
        await disks.each(sorted((self._needed | self._wanted) - self._read_pages), self._mark_page)
        await disks.each(self._origins - self.live, self._mark_origin)

    async def _mark_manifest(self, box_id: str, digest: str, pages: set[str]) -> None:
        if (key := manifest_key(box_id, digest)) not in self._read_manifests:
            self._read_manifests[key] = (await self._archive.manifest(box_id, digest)).contents
        self.live.add(key)
        for content in self._read_manifests[key]:
            self._mark_content(content, pages)

    def _mark_content(self, content: Content, pages: set[str]) -> None:
        pages.update(content.pages.values())
        self.live.update(map(self._archive.packs.key, content.packs))

    async def _mark_host(self, host_id: str) -> None:
        for image in (await self._archive.images(host_id)).images.values():
            if image.disk:
                self._mark_content(image.disk, self._needed)
        if (pins := await self._archive.pins(host_id)) and pins.until >= datetime.now(UTC):
            self._wanted.update(pins.pages)  # If one is damaged, its host cannot find those chunks either.
            self.live.update(map(self._archive.packs.key, pins.packs))

    async def _mark_page(self, page: str) -> None:
        archive = self._archive
        self.live.add(archive.pages.key(page))
        with contextlib.suppress(*([] if page in self._needed else [Damaged])):
            self.live.update(map(archive.chunks.key, await disks.chunks_of(archive, page)))
            self._read_pages.add(page)

    async def _mark_origin(self, key: str) -> None:
        with contextlib.suppress(Damaged):
            if origin := (await self._archive.read(key, Origin))[0]:
                self.live.update([key, *map(self._archive.pages.key, origin.disk.pages.values())])
