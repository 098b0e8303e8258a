"""Content-addressed, compressed objects: the chunks of disks, their packs, and the pages that list them."""

import asyncio
from collections.abc import AsyncIterator

import zstandard

from box_storage.archive.encryption import Sealing
from box_storage.archive.uplink import Flow, Uplink
from box_storage.buckets.interface import Bucket
from box_storage.errors import Damaged

CHUNK_SIZE = 1 << 20
CHUNKS_PER_PACK = 8


class Blobs:
    def __init__(self, bucket: Bucket, folder: str, sealing: Sealing, max_size: int = CHUNK_SIZE) -> None:
        self.digest = sealing.digest
        # Seen to be missing or wrong. The next `put` of one replaces it.
        self.damaged: set[str] = set()
        self.uplink = Uplink()
        self._bucket = bucket
        self._folder = folder
        self._max_size = max_size
        self._sealing = sealing

    def key(self, digest: str) -> str:
        return f"{self._folder}/{digest[:2]}/{digest}"

    async def has(self, digest: str) -> bool:
        return digest not in self.damaged and await self._bucket.exists(self.key(digest))

    async def put(self, digest: str, data: bytes, flow: Flow | None = None) -> None:
        if not await self.has(digest):
            compressed = await asyncio.to_thread(self._encode, digest, data)
            async with self.uplink.turn(flow or Flow(), len(compressed)):
                await self._bucket.put(self.key(digest), compressed)
            self.damaged.discard(digest)

    async def get(self, digest: str) -> bytes:
        stored = await self._bucket.get(self.key(digest))
        try:
            if stored is None:
                raise Damaged(f"The bucket's {self.key(digest)} is missing.")
            data = await asyncio.to_thread(self._decode, digest, stored.data)
        except Damaged:
            self.damaged.add(digest)
            raise
        self.damaged.discard(digest)
        return data

    async def listed(self) -> AsyncIterator[tuple[str, int]]:
        """Each digest and its stored size. What is not named as a blob is someone else's."""
        async for key, size in self._bucket.objects(self._folder):
            if len(digest := key.rpartition("/")[2]) == 64 and key == self.key(digest):
                yield digest, size

    async def delete_if_spoilt(self, digest: str) -> None:
        """Reads it once more, since someone may have mended it."""
        if stored := await self._bucket.get(self.key(digest)):
            try:
                await asyncio.to_thread(self._decode, digest, stored.data)
            except Damaged:
                if digest in self.damaged:
                    await self._bucket.delete(self.key(digest))

    def _encode(self, digest: str, data: bytes) -> bytes:
        return self._sealing.seal(self.key(digest), zstandard.compress(data, 3))

    def _decode(self, digest: str, sealed: bytes) -> bytes:
        compressed = self._sealing.open(self.key(digest), sealed)
        try:
            # Read as a stream, so that a lying header cannot claim unbounded memory.
            data = zstandard.ZstdDecompressor().stream_reader(compressed).read(self._max_size + 1)
        except zstandard.ZstdError:
            data = b""
        if self.digest(data) != digest:
            raise Damaged(f"The bucket's {self.key(digest)} is damaged.")
        return data
