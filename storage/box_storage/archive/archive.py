"""The documents of one bucket, and who may write them."""

import re
import secrets
from collections.abc import Callable

import msgspec

from box_storage.archive import documents
from box_storage.archive.chunks import Chunks, digest_of
from box_storage.archive.documents import Keys, Manifest, Marker, Owner
from box_storage.buckets.interface import Bucket
from box_storage.errors import Conflict, Damaged

MARKER_KEY = "format.json"
ID = re.compile(r"[0-9a-f]{32}")
MAX_CONFLICTS = 10


class Archive:
    def __init__(self, bucket: Bucket) -> None:
        self.chunks = Chunks(bucket)
        # Unknown until `prepare`. Without conditional writes, two hosts cannot safely share the bucket.
        self.fences_hosts: bool | None = None
        self._bucket = bucket

    async def prepare(self) -> None:
        """Checks that the bucket can be used, before the first write."""
        if stored := await self._bucket.get(MARKER_KEY):
            documents.decode(stored.data, Marker, MARKER_KEY)
        else:
            await self._bucket.put(MARKER_KEY, msgspec.json.encode(Marker()))
        if self.fences_hosts is None:
            self.fences_hosts = await self._honours_conditions()

    async def close(self) -> None:
        await self._bucket.close()

    async def box_ids(self) -> list[str]:
        return list(filter(ID.fullmatch, await self._bucket.folders("boxes")))

    async def host_ids(self) -> list[str]:
        return list(filter(ID.fullmatch, await self._bucket.folders("hosts")))

    async def owner(self, box_id: str) -> Owner | None:
        return (await self._read_owner(box_id))[0]

    async def update_owner(self, box_id: str, change: Callable[[Owner | None], Owner]) -> Owner:
        """Compare-and-swap. `change` sees the present record, perhaps several times, and may raise."""
        for _ in range(MAX_CONFLICTS):
            present, version = await self._read_owner(box_id)
            changed = change(present)
            try:
                if changed == present:
                    pass
                elif self.fences_hosts is False:
                    await self._bucket.put(_owner_key(box_id), msgspec.json.encode(changed))
                else:
                    await self._bucket.put_if(_owner_key(box_id), msgspec.json.encode(changed), version)
            except Conflict:
                continue
            return changed
        raise Conflict(f"The bucket's {_owner_key(box_id)} keeps changing. Try again.")

    async def put_manifest(self, box_id: str, manifest: Manifest) -> str:
        """Named by content, so it replaces nothing. It counts only once the owner record lists it."""
        data = msgspec.json.encode(manifest)
        await self._bucket.put(_manifest_key(box_id, digest_of(data)), data)
        return digest_of(data)

    async def manifest(self, box_id: str, digest: str) -> Manifest:
        key = _manifest_key(box_id, digest)
        stored = await self._bucket.get(key)
        if stored is None or digest_of(stored.data) != digest:
            raise Damaged(f"The bucket's {key} is {'damaged' if stored else 'missing'}.")
        return documents.decode(stored.data, Manifest, key)

    async def keys(self, host_id: str) -> Keys | None:
        stored = await self._bucket.get(_keys_key(host_id))
        return documents.decode(stored.data, Keys, _keys_key(host_id)) if stored else None

    async def put_keys(self, host_id: str, keys: Keys) -> None:
        await self._bucket.put(_keys_key(host_id), msgspec.json.encode(keys))

    async def _read_owner(self, box_id: str) -> tuple[Owner | None, str | None]:
        stored = await self._bucket.get(_owner_key(box_id))
        if stored is None:
            return None, None
        return documents.decode(stored.data, Owner, _owner_key(box_id)), stored.version

    async def _honours_conditions(self) -> bool:
        key = f"probes/{secrets.token_hex(8)}"
        await self._bucket.put(key, b"first")
        refusals = 0
        for wrong_version in (None, '"0123456789abcdef0123456789abcdef"'):
            try:
                await self._bucket.put_if(key, b"second", wrong_version)
            except Conflict:
                refusals += 1
            except NotImplementedError:
                break
        await self._bucket.delete(key)
        return refusals == 2


def _owner_key(box_id: str) -> str:
    return f"boxes/{box_id}/owner.json"


def _manifest_key(box_id: str, digest: str) -> str:
    return f"boxes/{box_id}/manifests/{digest}.json"


def _keys_key(host_id: str) -> str:
    return f"hosts/{host_id}/keys.json"
