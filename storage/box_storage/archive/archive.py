"""The documents of one bucket, and who may write them."""

import asyncio
import re
import secrets
from collections.abc import Callable

import msgspec

from box_storage.archive import documents, sealing
from box_storage.archive.blobs import Blobs
from box_storage.archive.documents import Access, D, Document, Manifest, Marker, Owner
from box_storage.archive.sealing import Encrypted, Sealing
from box_storage.buckets.interface import Bucket
from box_storage.errors import Conflict, Damaged, WrongPassphrase

MARKER_KEY = "format.json"
ID = re.compile(r"[0-9a-f]{32}")
MAX_CONFLICTS = 20


class Archive:
    def __init__(self, bucket: Bucket, sealing: Sealing, fences_hosts: bool) -> None:
        self.bucket = bucket
        self.chunks = Blobs(bucket, "chunks", sealing)
        self.pages = Blobs(bucket, "pages", sealing)
        self.is_encrypted = sealing.is_encrypted
        # Without conditional writes, two hosts cannot safely share the bucket.
        self.fences_hosts = fences_hosts
        self._sealing = sealing

    @classmethod
    async def for_writing(cls, bucket: Bucket, passphrase: str | None) -> "Archive":
        """Starts the bucket if it is empty. It is encrypted, for good, if there is a passphrase then."""
        marker = await _read_marker(bucket)
        fences_hosts = await _honours_conditions(bucket)
        if marker is None:
            if await bucket.folders("boxes"):  # A new key would make all that is there unreadable for good.
                raise Damaged(f"The bucket holds boxes but has lost its {MARKER_KEY}. Put it back.")
            encryption = await asyncio.to_thread(sealing.new_encryption, passphrase) if passphrase else None
            marker = Marker(encryption=encryption)
            try:
                data = msgspec.json.encode(marker)
                await (
                    bucket.put_if(MARKER_KEY, data, None) if fences_hosts else bucket.put(MARKER_KEY, data)
                )
            except Conflict:
                return await cls.for_writing(bucket, passphrase)
        if passphrase and marker.encryption is None:
            raise WrongPassphrase(
                "The bucket was started without a passphrase. Leave BOX_PASSPHRASE out, or also set a new "
                "BOX_BUCKET: all history is then carried there, encrypted."
            )
        return cls(bucket, await _unlock(marker, passphrase), fences_hosts)

    @classmethod
    async def for_reading(cls, bucket: Bucket, passphrase: str | None) -> "Archive":
        marker = await _read_marker(bucket)
        if marker is None:
            raise Damaged(f"The earlier bucket has gone, or has lost its {MARKER_KEY}.")
        return cls(bucket, await _unlock(marker, passphrase), fences_hosts=True)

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

        return await self.update(owner_key(box_id), Owner, storable)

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
        return (await self.read(_access_key(host_id), Access))[0]

    async def put_access(self, host_id: str, access: Access) -> None:
        if not self.is_encrypted:
            access = Access(written_at=access.written_at, keys=access.keys)
        await self.write(_access_key(host_id), access)

    async def read(self, key: str, kind: type[D]) -> tuple[D | None, str | None]:
        """The document, and its version."""
        stored = await self.bucket.get(key)
        if stored is None:
            return None, None
        return documents.decode(self._sealing.open(key, stored.data), kind, key), stored.version

    async def write(self, key: str, document: Document) -> None:
        await self.bucket.put(key, self._sealing.seal(key, msgspec.json.encode(document)))

    async def update(self, key: str, kind: type[D], change: Callable[[D | None], D]) -> D:
        """Compare-and-swap. `change` sees the present document, perhaps several times, and may raise."""
        for _ in range(MAX_CONFLICTS):
            present, version = await self.read(key, kind)
            changed = change(present)
            try:
                if changed != present and self.fences_hosts:
                    await self.bucket.put_if(
                        key, self._sealing.seal(key, msgspec.json.encode(changed)), version
                    )
                elif changed != present:
                    await self.write(key, changed)
            except Conflict:
                continue
            return changed
        raise Conflict(f"The bucket's {key} keeps changing. Try again.")


async def examine(bucket: Bucket, passphrase: str | None) -> bool:
    """Raises if the bucket cannot be used, but starts none. Returns whether it fences hosts."""
    if await _read_marker(bucket) is None:
        return await _honours_conditions(bucket)
    return (await Archive.for_writing(bucket, passphrase)).fences_hosts


def owner_key(box_id: str) -> str:
    return f"boxes/{box_id}/owner.json"


def manifest_key(box_id: str, digest: str) -> str:
    return f"boxes/{box_id}/manifests/{digest}.json"


def _access_key(host_id: str) -> str:
    return f"hosts/{host_id}/access.json"


async def _read_marker(bucket: Bucket) -> Marker | None:
    stored = await bucket.get(MARKER_KEY)
    return documents.decode(stored.data, Marker, MARKER_KEY) if stored else None


async def _unlock(marker: Marker, passphrase: str | None) -> Sealing:
    if marker.encryption is None:
        return Sealing()
    if not passphrase:
        raise WrongPassphrase("The bucket is encrypted. Set BOX_PASSPHRASE.")
    return await asyncio.to_thread(Encrypted.unlock, marker.encryption, passphrase)


async def _honours_conditions(bucket: Bucket) -> bool:
    key = f"probes/{secrets.token_hex(8)}"
    await bucket.put(key, b"first")
    refusals = 0
    for wrong_version in (None, '"0123456789abcdef0123456789abcdef"'):
        try:
            await bucket.put_if(key, b"second", wrong_version)
        except Conflict:
            refusals += 1
        except NotImplementedError:
            break
    await bucket.delete(key)
    return refusals == 2
