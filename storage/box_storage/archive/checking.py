"""Finds out whether checkpoints in the bucket are whole. What they share is checked once."""

from functools import partial

from box_storage.archive import disks
from box_storage.archive.archive import Archive
from box_storage.archive.blobs import Blobs
from box_storage.archive.documents import Content
from box_storage.errors import Damaged


class Checker:
    def __init__(self, archive: Archive, *, read_data: bool, only_known: bool = False) -> None:
        """With `only_known`, it asks only about the chunks that this host has found damaged."""
        self._archive = archive
        self._only_known = only_known
        self._read_data = read_data
        self._whole_pages: set[str] = set()
        # These go by key, since a pack of one chunk has that chunk's digest.
        self._listed: set[str] = set()
        self._whole_chunks: set[str] = set()
        self._faults: dict[str, str] = {}

    @property
    def chunks_checked(self) -> int:
        return len(self._whole_chunks) + len(self._faults)

    async def list_chunks(self) -> None:
        """For a whole bucket, this is far quicker than asking about each."""
        chunks = self._archive.chunks
        self._listed = {chunks.key(digest) async for digest, _ in chunks.listed()}

    async def fault_in(self, box_id: str, manifest_digest: str) -> str | None:
        """Says what is wrong, if anything is. Ask again after an upload has had the chance to mend it."""
        try:
            manifest = await self._archive.manifest(box_id, manifest_digest)
        except Damaged as error:
            return str(error)
        return await self.fault_in_contents(manifest.contents)

    async def fault_in_contents(self, contents: list[Content]) -> str | None:
        pages = [page for content in contents for page in content.pages.values()]
        faults = [fault for page in pages for fault in await self._faults_in_page(page)]
        packs = {pack for content in contents for pack in content.packs}
        faults += await self._faults_in_blobs(self._archive.packs, packs)
        more = f" There are {len(faults) - 1} more such objects." if len(faults) > 1 else ""
        return faults[0] + more if faults else None

    async def remove_damaged(self) -> None:
        """While a spoilt blob is there, every host takes it for stored and builds new checkpoints on it."""
        for blobs in (self._archive.pages, self._archive.chunks, self._archive.packs):
            for digest in list(blobs.damaged):
                await blobs.delete_if_spoilt(digest)

    async def _faults_in_page(self, page: str) -> list[str]:
        if page in self._whole_pages:
            return []
        try:
            chunks = await disks.chunks_of(self._archive, page)
        except Damaged as error:
            return [str(error)]
        faults = await self._faults_in_blobs(self._archive.chunks, chunks)
        if not faults:
            self._whole_pages.add(page)
        return faults

    async def _faults_in_blobs(self, blobs: Blobs, digests: set[str]) -> list[str]:
        doubtful = sorted(digest for digest in digests if blobs.key(digest) not in self._whole_chunks)
        await disks.each(doubtful, partial(self._check_blob, blobs))
        return [self._faults[key] for key in map(blobs.key, doubtful) if key not in self._whole_chunks]

    async def _check_blob(self, blobs: Blobs, digest: str) -> None:
        key = blobs.key(digest)
        if key in self._faults and digest in blobs.damaged:
            return
        try:
            if (
                self._read_data
                or digest in blobs.damaged
                or not (self._only_known or key in self._listed or await blobs.has(digest))
            ):
                await blobs.get(digest)
        except Damaged as error:
            self._faults[key] = str(error)
        else:
            self._faults.pop(key, None)
            self._whole_chunks.add(key)
