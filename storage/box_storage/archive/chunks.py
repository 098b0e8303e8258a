"""Content-addressed, compressed blobs."""

import asyncio

import zstandard
from blake3 import blake3

from box_storage.buckets.interface import Bucket
from box_storage.errors import Damaged

CHUNK_SIZE = 1 << 20


def digest_of(data: bytes) -> str:
    return blake3(data).hexdigest()


def key_of(digest: str) -> str:
    return f"chunks/{digest[:2]}/{digest}"


class Chunks:
    def __init__(self, bucket: Bucket) -> None:
        self._bucket = bucket

    async def has(self, digest: str) -> bool:
        return await self._bucket.exists(key_of(digest))

    async def put(self, digest: str, data: bytes) -> None:
        if not await self.has(digest):
            await self._bucket.put(key_of(digest), await asyncio.to_thread(zstandard.compress, data, 3))

    async def get(self, digest: str) -> bytes:
        stored = await self._bucket.get(key_of(digest))
        if stored is None:
            raise Damaged(f"The bucket has lost {key_of(digest)}.")
        return await asyncio.to_thread(_unpack, digest, stored.data)


def _unpack(digest: str, packed: bytes) -> bytes:
    try:
        # Read as a stream, so that a lying header cannot claim unbounded memory.
        data = zstandard.ZstdDecompressor().stream_reader(packed).read(CHUNK_SIZE + 1)
    except zstandard.ZstdError:
        data = b""
    if digest_of(data) != digest:
        raise Damaged(f"The bucket's {key_of(digest)} is damaged.")
    return data
