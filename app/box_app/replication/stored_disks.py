"""A disk in the bucket, as the VMs and readers of the volumes over it see it."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Iterable

from box_app.base.tasks import Tasks
from box_app.replication.chunk_cache import ChunkCache
from box_app.replication.downlink import Downlink
from box_app.replication.nearby import Nearby, holds
from box_storage.archive import disks, packs
from box_storage.archive.archive import Archive
from box_storage.archive.blobs import CHUNK_SIZE
from box_storage.archive.chunk_maps import ChunkMap
from box_storage.archive.disks import ZEROS
from box_storage.archive.documents import Packed
from box_storage.archive.uplink import IN_FLIGHT
from box_storage.errors import Damaged, StorageError
from box_storage.single_flight import SingleFlight
from box_storage.threads import to_the_end
from box_storage.volumes.interface import Editor, SnapshotReader

# After so many chunks in a row, as many again are fetched ahead, up to a limit.
RUN_BEFORE_READAHEAD = 3


class StoredDisk:
    def __init__(
        self,
        chunks: ChunkMap,
        archive: Callable[[], Awaitable[Archive]],
        bucket_id: str | None,
        nearby: Nearby,
        cache: ChunkCache,
        downlink: Downlink,
    ) -> None:
        self.size = chunks.content.size
        self.chunks = chunks
        self.archive = archive
        # The copy that is being downloaded, with the chunks that it may have, and the finished one.
        self.draft: tuple[Editor, Callable[[int], bool]] | None = None
        self.whole: SnapshotReader | None = None
        # What is wrong with each chunk that could not be read, by index.
        self.damage: dict[int, str] = {}
        self.read_at = time.monotonic()
        self._bucket_id = bucket_id
        self._nearby = nearby
        self._cache = cache
        self._downlink = downlink
        self._caching, self._downloading = SingleFlight[int, bytes](), SingleFlight[str, bytes]()
        self._runs: dict[int, int] = {}  # How many chunks in a row were read, by the last one's index.
        self._ahead = Tasks()

    def is_hole(self, start: int, end: int) -> bool:
        indexes = range(start // CHUNK_SIZE, -(-end // CHUNK_SIZE))
        return all(self.chunks.known(index) == ZEROS for index in indexes)

    async def find_holes(self) -> None:
        await self.chunks.read_all()

    async def stored_as(self, offset: int, length: int, bucket_id: str | None) -> bytes | None:
        index = offset // CHUNK_SIZE
        if self._is_chunk_in(bucket_id, offset, length) and index not in self.chunks.content.packed:
            return await self.chunks.entry(index)
        return None

    async def packed_as(self, offset: int, length: int, bucket_id: str | None) -> tuple[bytes, Packed] | None:
        index, content = offset // CHUNK_SIZE, self.chunks.content
        if self._is_chunk_in(bucket_id, offset, length) and index in content.packed:
            number, place = divmod(index, disks.CHUNKS_PER_PAGE)
            page = await disks.read_page(await self.archive(), content.pages.get(number))
            return page[place], content.packed[index]
        return None

    async def load(self, offset: int, length: int) -> bytes:
        if self.whole:
            return await self.whole.load(offset, length)
        self.read_at, end, parts = time.monotonic(), offset + length, []
        while offset < end:
            index, start = divmod(offset, CHUNK_SIZE)
            size = min(CHUNK_SIZE - start, end - offset)
            self._read_ahead(index)
            if (entry := await self._entry(index)) == ZEROS:
                parts.append(bytes(size))
            else:
                cached = await self._cache.read(entry, start, size)
                parts.append(cached or (await self._urgently(index))[start : start + size])
            offset += size
        self.read_at = time.monotonic()
        return b"".join(parts)

    def prefetch(self, indexes: Iterable[int]) -> None:
        """Whoever then needs one that has failed hears why."""

        async def fetch(index: int) -> None:
            if index * CHUNK_SIZE < self.size and not self.whole:
                self.read_at = time.monotonic()
                if (entry := await self._entry(index)) != ZEROS and entry not in self._cache:
                    await self._urgently(index)

        async def fetch_all() -> None:
            with contextlib.suppress(StorageError):
                await disks.each(indexes, fetch)

        self._ahead.spawn(fetch_all(), "prefetch")

    async def chunk(self, index: int) -> bytes:
        """For the download in the background."""
        entry, length = await self._entry(index), self.chunks.length_of(index)
        if found := await self._cache.read(entry, 0, length) or await self._find(index, entry):
            return found
        await self._downlink.give_way()
        return await self._cache.read(entry, 0, length) or await self._download(index, entry)

    async def close(self) -> None:
        await self._ahead.close()
        await asyncio.gather(self._caching.close(), self._downloading.close(), self.chunks.aclose())
        await self._nearby.close()

    def _is_chunk_in(self, bucket_id: str | None, offset: int, length: int) -> bool:
        index, rest = divmod(offset, CHUNK_SIZE)
        return bucket_id == self._bucket_id and not rest and length == self.chunks.length_of(index)

    def _read_ahead(self, index: int) -> None:
        if index not in self._runs:
            self._runs[index] = run = self._runs.get(index - 1, 0) + 1
            if len(self._runs) > 4 * IN_FLIGHT:
                del self._runs[next(iter(self._runs))]
            if run >= RUN_BEFORE_READAHEAD:
                self.prefetch(range(index + 1, index + min(run, IN_FLIGHT)))

    async def _entry(self, index: int) -> bytes:
        try:
            return await self.chunks.entry(index)
        except Damaged as error:
            self.damage[index] = str(error)
            raise

    async def _urgently(self, index: int) -> bytes:
        async def fetch() -> bytes:
            entry, archive = await self._entry(index), await self.archive()
            if self.draft and self.draft[1](index):
                length = self.chunks.length_of(index)
                if data := await to_the_end(holds, archive, self.draft[0], index, entry, length):
                    return data
            with self._downlink.urgent():
                data = await self._find(index, entry) or await self._download(index, entry)
            await self._cache.add(entry, data)
            return data

        return await self._caching.run(index, fetch)

    async def _find(self, index: int, entry: bytes) -> bytes | None:
        if data := await self._nearby.find(await self.archive(), index, entry):
            self.damage.pop(index, None)
        return data

    async def _download(self, index: int, entry: bytes) -> bytes:
        archive, packed = await self.archive(), self.chunks.content.packed.get(index)
        blobs, digest = (archive.packs, packed.pack) if packed else (archive.chunks, entry.hex())
        try:
            data = await self._downloading.run(digest, lambda: blobs.get(digest))
            if packed:
                for other in (each for each in self.chunks.content.packed.values() if each.pack == digest):
                    if (key := bytes.fromhex(other.digest)) not in self._cache:
                        await self._cache.add(key, await to_the_end(packs.unpack, archive, data, other))
                data = await to_the_end(packs.unpack, archive, data, packed)
            if len(data) != self.chunks.length_of(index):
                raise Damaged(f"The bucket's {blobs.key(digest)} does not fit where it is listed.")
        except Damaged as error:
            self.damage[index] = str(error)
            raise
        self.damage.pop(index, None)
        return data
