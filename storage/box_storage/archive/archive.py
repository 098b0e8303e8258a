"""The documents of one bucket, and who may write them."""

import asyncio
import re
from collections.abc import Awaitable, Callable

import msgspec

from box_storage.archive import documents, markers
from box_storage.archive.access import Access
from box_storage.archive.blobs import CHUNK_SIZE, CHUNKS_PER_PACK, Blobs
from box_storage.archive.documents import D, Document, Images, Manifest, Marker, Owner, Pins
from box_storage.archive.encryption import Encrypted, Sealing
from box_storage.archive.markers import MARKER_KEY, IdentifiedBucket
from box_storage.buckets.conditions import honours_conditions
from box_storage.buckets.interface import Bucket
from box_storage.errors import Conflict, Damaged, WrongPassphrase

ID = re.compile(r"[0-9a-f]{32}")
MAX_CONFLICTS = 20
ORIGINS = "origins"

# Called before each change to a host's own records. It raises if the host may make none.
Guard = Callable[["Archive"], Awaitable[None]]


class Archive:
    def __init__(
        self,
        bucket: IdentifiedBucket,
        sealing: Sealing,
        fences_hosts: bool,
        bucket_id: str | None = None,
        guard: Guard | None = None,
    ) -> None:
        self.bucket = bucket
        self.id = bucket_id
        self.chunks = Blobs(bucket, "chunks", sealing)
        self.packs = Blobs(bucket, "packs", sealing, CHUNKS_PER_PACK * CHUNK_SIZE)
        self.packs.uplink = self.chunks.uplink
        self.pages = Blobs(bucket, "pages", sealing)
        self.is_encrypted = sealing.is_encrypted
        # Without conditional writes, two hosts cannot safely share the bucket.
        self.fences_hosts = fences_hosts
        self._sealing = sealing
        self._guard = guard

    @classmethod
    async def for_writing(
        cls, bucket: Bucket, passphrase: str | None, expected: str | None = None, guard: Guard | None = None
    ) -> "Archive":
        """Starts the bucket unless an identity is `expected`. A passphrase then encrypts it for good."""
        found = await markers.read(bucket)
        marker = markers.require(found, expected) if expected else None
        sealing = await unlock(found, passphrase) if found else None  # Before the probe, which can be slow.
        fences_hosts = await honours_conditions(bucket)
        marker = marker or await markers.start(bucket, passphrase, conditional=fences_hosts)
        if sealing is None or found is None or found.encryption != marker.encryption:
            sealing = await unlock(marker, passphrase)
        return cls(IdentifiedBucket(bucket, marker.id), sealing, fences_hosts, marker.id, guard)

    @classmethod
    async def for_reading(cls, bucket: Bucket, passphrase: str | None) -> "Archive":
        marker = await markers.read(bucket)
        if marker is None:
            raise Damaged(f"The earlier bucket has gone, or has lost its {MARKER_KEY}.")
        sealing = await unlock(marker, passphrase if marker.encryption else None)
        return cls(IdentifiedBucket(bucket, marker.id), sealing, True, marker.id)

    async def change_passphrase(self, passphrase: str) -> None:
        """Only the master key's wrapping changes, so nothing is stored again."""
        assert isinstance(self._sealing, Encrypted)
        encryption = await asyncio.to_thread(self._sealing.wrap, passphrase)
        await self.bucket.confirm()
        await markers.set_encryption(self.bucket, encryption, conditional=self.fences_hosts)

    async def box_ids(self) -> list[str]:
        return list(filter(ID.fullmatch, await self.bucket.folders("boxes")))

    async def host_ids(self) -> list[str]:
        return list(filter(ID.fullmatch, await self.bucket.folders("hosts")))

    async def owner(self, box_id: str) -> Owner | None:
        return (await self.read(owner_key(box_id), Owner))[0]

    async def update_owner(self, box_id: str, change: Callable[[Owner | None], Owner]) -> Owner:
        def storable(present: Owner | None) -> Owner:
            owner = change(present)
            return owner if self.is_encrypted else msgspec.structs.replace(owner, secrets={})

        return await self.update(owner_key(box_id), Owner, storable, guarded=True)

    async def put_manifest(self, box_id: str, manifest: Manifest) -> str:
        """Named by content, so it replaces nothing. It counts only once the owner record lists it."""
        digest = self._sealing.digest(msgspec.json.encode(manifest))
        await self.write(manifest_key(box_id, digest), manifest)
        return digest

    async def manifest(self, box_id: str, digest: str) -> Manifest:
        key = manifest_key(box_id, digest)
        stored = await self.bucket.get(key)
        if stored is None or self._sealing.digest(data := self._sealing.open(key, stored.data)) != digest:
            raise Damaged(f"The bucket's {key} is {'damaged' if stored else 'missing'}.")
        return documents.decode(data, Manifest, key)

    async def manifest_digests(self, box_id: str) -> dict[str, int]:
        """Those stored, listed or not, with their sizes."""
        return {
            digest: size
            async for key, size in self.bucket.objects(f"boxes/{box_id}/manifests")
            if key == manifest_key(box_id, digest := key.rpartition("/")[2][:64])
        }

    async def access(self, host_id: str) -> Access | None:
        return (await self.read(access_key(host_id), Access))[0]

    async def put_access(self, host_id: str, access: Access) -> None:
        if not self.is_encrypted:
            access = Access(written_at=access.written_at, keys=access.keys)
        await self.put_own(access_key(host_id), msgspec.json.encode(access))

    async def images(self, host_id: str) -> Images:
        return (await self.read(images_key(host_id), Images))[0] or Images()

    async def put_images(self, host_id: str, images: Images) -> None:
        await self.put_own(images_key(host_id), msgspec.json.encode(images))

    async def pins(self, host_id: str) -> Pins | None:
        return (await self.read(pins_key(host_id), Pins))[0]

    async def put_pins(self, host_id: str, pins: Pins) -> None:
        await self.put_own(pins_key(host_id), msgspec.json.encode(pins))

    def origin_key(self, name: str) -> str:
        return f"{ORIGINS}/{self._sealing.digest(name.encode())}.json"

    async def get(self, key: str) -> bytes | None:
        stored = await self.bucket.get(key)
        return self._sealing.open(key, stored.data) if stored else None

    async def put_own(self, key: str, data: bytes) -> None:
        if self._guard:
            await self._guard(self)
        await self.bucket.put(key, self._sealing.seal(key, data))
        await self.bucket.confirm()  # Nothing later would notice.

    async def read(self, key: str, kind: type[D]) -> tuple[D | None, str | None]:
        """The document, and its version."""
        stored = await self.bucket.get(key)
        if stored is None:
            return None, None
        return documents.decode(self._sealing.open(key, stored.data), kind, key), stored.version

    async def write(self, key: str, document: Document) -> None:
        await self.bucket.put(key, self._sealing.seal(key, msgspec.json.encode(document)))

    async def swap(self, key: str, document: Document, version: str | None) -> None:
        """Raises Conflict unless that version is there, if the bucket can tell."""
        if self.fences_hosts:
            await self.bucket.put_if(key, self._sealing.seal(key, msgspec.json.encode(document)), version)
        else:
            await self.write(key, document)

    async def update(
        self, key: str, kind: type[D], change: Callable[[D | None], D], *, guarded: bool = False
    ) -> D:
        """Compare-and-swap. `change` sees the present document, perhaps several times, and may raise."""
        for _ in range(MAX_CONFLICTS):
            present, version = await self.read(key, kind)
            if (changed := change(present)) != present:
                if guarded and self._guard:
                    await self._guard(self)
                try:
                    await self.swap(key, changed, version)
                except Conflict:
                    continue
            return changed
        raise Conflict(f"The bucket's {key} keeps changing. Try again.")


def owner_key(box_id: str) -> str:
    return f"boxes/{box_id}/owner.json"


def manifest_key(box_id: str, digest: str) -> str:
    return f"boxes/{box_id}/manifests/{digest}.json"


def access_key(host_id: str) -> str:
    return f"hosts/{host_id}/access.json"


def images_key(host_id: str) -> str:
    return f"hosts/{host_id}/images.json"


def pins_key(host_id: str) -> str:
    return f"hosts/{host_id}/pins.json"


async def unlock(marker: Marker, passphrase: str | None) -> Sealing:
    if marker.encryption is None:
        if passphrase:
            raise WrongPassphrase(
                "The bucket was started without a passphrase. Leave BOX_PASSPHRASE out, or also set a new "
                "BOX_BUCKET: all history is then carried there, encrypted."
            )
        return Sealing()
    if not passphrase:
        raise WrongPassphrase("The bucket is encrypted. Set BOX_PASSPHRASE.")
    return await asyncio.to_thread(Encrypted.unlock, marker.encryption, passphrase)
