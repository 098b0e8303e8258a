"""Stores a disk's chunks and pages."""

import asyncio
import contextlib
import heapq
import itertools
from collections.abc import Iterable

from box_storage.archive import disks
from box_storage.archive.archive import Archive
from box_storage.archive.blobs import CHUNK_SIZE
from box_storage.archive.disks import CHUNKS_PER_PAGE, PAGE_SPAN, ZEROS
from box_storage.archive.documents import Content
from box_storage.archive.packs import Packer
from box_storage.archive.uplink import Flow
from box_storage.errors import Damaged
from box_storage.volumes.interface import SnapshotReader


async def upload(
    archive: Archive,
    reader: SnapshotReader,
    earlier: Content | None,
    seen: dict[int, bytes] | None = None,
    *,
    may_pack: bool = False,
) -> Content:
    """Stores what may differ from `earlier`, and any of the rest that is known to be damaged.

    `seen` gets the digest of each chunk that was read, by index.
    """
    with archive.chunks.uplink.flow() as flow:
        return await _Upload(archive, reader, earlier, flow, {} if seen is None else seen, may_pack).run()


class _Upload:
    def __init__(
        self,
        archive: Archive,
        reader: SnapshotReader,
        earlier: Content | None,
        flow: Flow,
        seen: dict[int, bytes],
        may_pack: bool,
    ) -> None:
        self._archive = archive
        self._reader = reader
        self._flow = flow
        self._seen = seen
        self._may_pack = may_pack
        self._pages = dict(earlier.pages) if earlier else {}
        self._persevere = disks.Perseverance()
        self._unchanged: set[int] = set()  # Of those in packs.
        self._packer = Packer(archive, earlier.packed if earlier else {}, self._put_pack)

    async def run(self) -> Content:
        archive, size, packed = self._archive, self._reader.size, self._packer.packed
        to_unpack = sorted(
            (index * CHUNK_SIZE, (index + 1) * CHUNK_SIZE)
            for index, each in packed.items()
            if not self._may_pack or each.pack in archive.packs.damaged
        )
        if to_unpack:
            self._unchanged = set(packed).difference(disks.touched_chunks(self._reader.ranges(), size))
        touched = disks.touched_chunks(heapq.merge(self._reader.ranges(), to_unpack), size)
        for number, indexes in itertools.groupby(touched, lambda index: index // CHUNKS_PER_PAGE):
            await self._store_page(number, indexes)
        await self._packer.flush()
        if archive.chunks.damaged or archive.pages.damaged:
            self._may_pack = False
            for number, page in list(self._pages.items()):
                stored = disks.stored_chunks(number, await disks.read_page(archive, page))
                if damaged := [at // CHUNK_SIZE for at, digest in stored if digest in archive.chunks.damaged]:
                    await self._store_page(number, damaged)
        pages = {number: page for number, page in sorted(self._pages.items()) if number * PAGE_SPAN < size}
        return Content(
            size, pages, {at: each for at, each in sorted(packed.items()) if at * CHUNK_SIZE < size}
        )

    async def _store_page(self, number: int, indexes: Iterable[int]) -> None:
        async def store(index: int) -> None:
            entries[index % CHUNKS_PER_PAGE] = await self._store_chunk(
                index, entries[index % CHUNKS_PER_PAGE]
            )

        archive, reader, earlier = self._archive, self._reader, self._pages.pop(number, None)
        if reader.is_hole(number * PAGE_SPAN, min((number + 1) * PAGE_SPAN, reader.size)):
            for index in [index for index in self._packer.packed if index // CHUNKS_PER_PAGE == number]:
                del self._packer.packed[index]
            return
        before = await disks.read_page(archive, earlier)
        entries = list(before)
        await disks.each(indexes, store, archive.chunks.uplink.share)
        if earlier and entries == before:
            self._pages[number] = earlier
        elif any(entry != ZEROS for entry in entries):
            self._pages[number] = await disks.write_page(archive, entries)

    async def _store_chunk(self, index: int, listed: bytes) -> bytes:
        """Returns what its page is to list. For a chunk that is in a pack, that stays as it was."""
        archive, reader, offset = self._archive, self._reader, index * CHUNK_SIZE
        length = min(CHUNK_SIZE, reader.size - offset)
        entry = (
            ZEROS
            if reader.is_hole(offset, offset + length)
            else await reader.stored_as(offset, length, archive.id)
        )
        if entry is None:
            try:
                data = await self._persevere(lambda: reader.load(offset, length), counts=False)
            except Damaged:
                # It stays in its lost pack, which may come back. The rest still counts.
                if packed := await reader.packed_as(offset, length, archive.id):
                    listed, self._packer.packed[index] = packed
                elif index not in self._unchanged:
                    raise
                return listed
            entry = await asyncio.to_thread(disks.entry_of, archive, data)
            if entry != ZEROS:
                self._seen[index] = entry
            is_rewritten = listed != ZEROS and entry not in (ZEROS, listed)
            if self._may_pack and is_rewritten and await self._packer.take(index, entry, data):
                return listed
            if entry not in (ZEROS, listed) or entry.hex() in archive.chunks.damaged:
                await self._put_chunk(entry, data)
        elif entry.hex() in archive.chunks.damaged:
            with contextlib.suppress(Damaged):  # This host may have it by now. If not, the rest still counts.
                await self._put_chunk(entry, await reader.load(offset, length))
        self._packer.packed.pop(index, None)
        return entry

    async def _put_chunk(self, entry: bytes, data: bytes) -> None:
        await self._persevere(lambda: self._archive.chunks.put(entry.hex(), data, self._flow))

    async def _put_pack(self, digest: str, data: bytes) -> None:
        await self._persevere(lambda: self._archive.packs.put(digest, data, self._flow))
