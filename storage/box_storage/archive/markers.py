"""`format.json`, which says that a bucket is Box's, which one it is, and how it is encrypted."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator

import msgspec
from msgspec.structs import replace

from box_storage.archive import documents, encryption
from box_storage.archive.documents import Encryption, Marker
from box_storage.buckets.folder import FolderBucket
from box_storage.buckets.interface import Bucket, Stored
from box_storage.buckets.versioning import Versioning, versioning_of
from box_storage.errors import Conflict, Damaged, WrongBucket

MARKER_KEY = "format.json"
# How long a bucket that has shown its identity is taken to be still there.
TRUSTED_FOR = 1.0
WAY_ON = (
    "Mount it or put it back, or check BOX_BUCKET. If it is lost for good, `box verify --adopt` takes what "
    "is there now, stores again what this host has, and lists the rest."
)


async def read(bucket: Bucket) -> Marker | None:
    stored = await bucket.get(MARKER_KEY)
    return documents.decode(stored.data, Marker, MARKER_KEY) if stored else None


def require(marker: Marker | None, expected: str | None) -> Marker:
    """Any bucket of Box's will do if no identity is expected."""
    if marker is None or expected not in (None, marker.id):
        raise refusal(marker)
    return marker


def refusal(found: Marker | None) -> WrongBucket:
    if found is None:
        return WrongBucket(f"The bucket is missing, or has been emptied: it has no {MARKER_KEY}. {WAY_ON}")
    return WrongBucket(f"The bucket is not the one that this host has been using. {WAY_ON}")


async def start(bucket: Bucket, passphrase: str | None, *, conditional: bool) -> Marker:
    """Starts the bucket if it is empty, and gives it an identity if it has none."""
    while True:
        if stored := await bucket.get(MARKER_KEY):
            marker = documents.decode(stored.data, Marker, MARKER_KEY)
        elif await bucket.folders("boxes"):  # A new key would make all that is there unreadable for good.
            raise Damaged(f"The bucket holds boxes but has lost its {MARKER_KEY}. Put it back.")
        elif passphrase:
            marker = Marker(encryption=await asyncio.to_thread(encryption.new_encryption, passphrase))
        else:
            marker = Marker()
        if marker.id:
            return marker
        try:
            await _write(bucket, marker := replace(marker, id=secrets.token_hex(16)), stored, conditional)
        except Conflict:
            continue
        return marker


async def set_encryption(bucket: Bucket, encryption: Encryption, *, conditional: bool) -> None:
    stored = await bucket.get(MARKER_KEY)
    marker = require(stored and documents.decode(stored.data, Marker, MARKER_KEY), None)
    try:
        await _write(bucket, changed := replace(marker, encryption=encryption), stored, conditional)
    except Conflict:
        if await read(bucket) != changed:  # The write may have met its own first try.
            raise


async def _write(bucket: Bucket, marker: Marker, present: Stored | None, conditional: bool) -> None:
    data = msgspec.json.encode(marker)
    if conditional:
        await bucket.put_if(MARKER_KEY, data, present.version if present else None)
    else:
        await bucket.put(MARKER_KEY, data)


class IdentifiedBucket:
    """Raises WrongBucket once another bucket, or none, stands where this one was.

    What a bucket lacks decides what is pruned and what is called damaged, so an answer of that kind counts
    only if the bucket shows its identity afterwards too.
    """

    def __init__(self, bucket: Bucket, expected: str | None) -> None:
        self._bucket = bucket
        self._expected = expected
        # A folder can be unmounted and mounted again within that time, and asking it costs little.
        self._trusted_for = 0 if isinstance(bucket, FolderBucket) else TRUSTED_FOR
        self._asked_at = float("-inf")
        self._asking = asyncio.Lock()

    async def get(self, key: str) -> Stored | None:
        await self.confirm(self._trusted_for)
        if (stored := await self._bucket.get(key)) is None:
            await self.confirm()
        return stored

    async def glance(self, key: str) -> str | None:
        """The object's version, in one request. It may be another bucket's, so it can only be a hint."""
        stored = await self._bucket.get(key)
        return stored.version if stored else None

    async def exists(self, key: str) -> bool:
        await self.confirm(self._trusted_for)
        return await self._bucket.exists(key)

    async def put(self, key: str, data: bytes) -> None:
        await self.confirm(self._trusted_for)
        await self._bucket.put(key, data)

    async def put_if(self, key: str, data: bytes, version: str | None) -> None:
        await self.confirm(self._trusted_for)
        await self._bucket.put_if(key, data, version)

    async def delete(self, key: str) -> None:
        await self.confirm(self._trusted_for)
        await self._bucket.delete(key)

    async def folders(self, prefix: str) -> list[str]:
        await self.confirm()
        found = await self._bucket.folders(prefix)
        await self.confirm()
        return found

    async def objects(self, prefix: str) -> AsyncIterator[tuple[str, int]]:
        await self.confirm(self._trusted_for)
        async for found in self._bucket.objects(prefix):
            yield found
        await self.confirm()

    async def versioning(self) -> Versioning | None:
        return await versioning_of(self._bucket)

    async def close(self) -> None:
        await self._bucket.close()

    async def confirm(self, within: float = 0) -> None:
        """Callers that come together share one request."""
        since = time.monotonic() - within
        if self._asked_at >= since:
            return
        async with self._asking:
            if self._asked_at < since:
                asked_at = time.monotonic()
                try:
                    require(await read(self._bucket), self._expected)
                except WrongBucket:
                    self._asked_at = float("-inf")
                    raise
                self._asked_at = asked_at
