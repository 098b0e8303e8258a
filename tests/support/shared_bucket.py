"""Hosts that share a bucket in memory, each of whose requests a test can hold, fail or delay."""

import asyncio
import contextlib
import itertools
from datetime import UTC, datetime
from typing import NamedTuple

from msgspec.structs import replace

from box_storage.archive import disks, leases
from box_storage.archive.archive import Archive, manifest_key
from box_storage.archive.documents import Content, Entry, Host, Manifest, Owner, Packed, Settings
from box_storage.archive.encryption import Sealing
from box_storage.buckets.interface import Stored
from box_storage.errors import Conflict

NOW = datetime(2030, 1, 1, tzinfo=UTC)
NEW_OWNER = Owner(host=Host("0" * 32, "host"), settings=Settings("box", "debian", 1, 1, 1, None, NOW))
serials = itertools.count(1)


class Hold:
    """Stops the requests that match, until the test lets them go."""

    def __init__(self, verb, part, skip=0):
        self.verb, self.part, self.skip = verb, part, skip
        self._reached, self._released = asyncio.Event(), asyncio.Event()

    async def __call__(self, verb, key):
        if verb == self.verb and self.part in key:
            self.skip -= 1
            if self.skip < 0:
                self._reached.set()
                await self._released.wait()

    async def reached(self):
        async with asyncio.timeout(30):
            await self._reached.wait()

    def release(self):
        self._released.set()


class Link:
    """One host's way to the objects. Its hooks are awaited before a request takes effect, and after."""

    def __init__(self, objects):
        self._objects = objects
        self.before, self.after, self.requests = [], [], []

    def hold(self, verb, part, skip=0):
        self.before.append(hold := Hold(verb, part, skip))
        return hold

    async def _ask(self, verb, key, effect):
        self.requests.append((verb, key))
        for hook in self.before:
            await hook(verb, key)
        answer = effect()
        for hook in self.after:
            await hook(verb, key)
        return answer

    async def get(self, key):
        return await self._ask("get", key, lambda: self._objects.get(key))

    async def exists(self, key):
        return await self._ask("exists", key, lambda: key in self._objects)

    async def put(self, key, data):
        await self._ask("put", key, lambda: self._objects.update({key: Stored(data, str(next(serials)))}))

    async def put_if(self, key, data, version):
        def swap():
            if self._objects.get(key, Stored(b"", None)).version != version:
                raise Conflict(key)
            self._objects[key] = Stored(data, str(next(serials)))

        await self._ask("put", key, swap)

    async def delete(self, key):
        await self._ask("delete", key, lambda: self._objects.pop(key, None))

    async def folders(self, prefix):
        return await self._ask(
            "folders", prefix, lambda: sorted({key.split("/")[1] for key, _ in self._below(prefix)})
        )

    async def objects(self, prefix):
        for found in await self._ask("objects", prefix, lambda: self._below(prefix)):
            yield found

    async def confirm(self):
        pass

    def _below(self, prefix):
        return sorted(
            (key, len(each.data)) for key, each in self._objects.items() if key.startswith(f"{prefix}/")
        )


class Checkpoint(NamedTuple):
    box: str
    digest: str
    manifest: Manifest
    # Of its pages, chunks and packs.
    blob_keys: frozenset

    @property
    def keys(self):
        return {manifest_key(self.box, self.digest), *self.blob_keys}


class Writer:
    """A host that uploads as the service does, with chunks of a few bytes."""

    def __init__(self, objects):
        self.id = f"{next(serials):032x}"
        self.link = Link(objects)
        self.archive = Archive(self.link, Sealing(), fences_hosts=True)

    async def new_box(self):
        await self.archive.update_owner(box := f"{next(serials):032x}", lambda _: NEW_OWNER)
        return box

    async def store_disk(self, chunks, pack=None):
        """Returns its content, and the keys of all that it needs."""
        archive, packed = self.archive, {}
        digests = [archive.chunks.digest(chunk) for chunk in chunks]
        for digest, chunk in zip(digests, chunks, strict=True):
            await archive.chunks.put(digest, chunk)
        entries = [*map(bytes.fromhex, digests), *[disks.ZEROS] * (disks.CHUNKS_PER_PAGE - len(chunks))]
        page = await disks.write_page(archive, entries)
        keys = {archive.pages.key(page), *map(archive.chunks.key, digests)}
        if pack:
            await archive.packs.put(digest := archive.packs.digest(pack), pack)
            packed[0] = Packed(digest, digest, 0)
            keys.add(archive.packs.key(digest))
        return Content(disks.PAGE_SPAN, {0: page}, packed), frozenset(keys)

    async def store(self, box, chunks, pack=None, name=None):
        return await self.store_manifest(box, *await self.store_disk(chunks, pack), name)

    async def store_manifest(self, box, disk, keys, name=None):
        manifest = Manifest(name or f"v{next(serials)}", "manual", "", 0, disk)
        return Checkpoint(box, await self.archive.put_manifest(box, manifest), manifest, keys)

    async def copy(self, original, box):
        """As a fork does, it trusts a manifest that is there to have its chunks."""
        manifest = await self.archive.manifest(original.box, original.digest)
        return await self.store_manifest(box, manifest.disk, original.blob_keys, f"v{int(box, 16)}")

    async def commit(self, lease, checkpoint):
        """Returns whether it is durable."""
        if await lease.admits(manifests=[(checkpoint.box, checkpoint.digest)]):
            entry = {checkpoint.manifest.id: Entry(checkpoint.digest, None, NOW)}
            await self.archive.update_owner(
                checkpoint.box, lambda owner: replace(owner, checkpoints=owner.checkpoints | entry)
            )
        return await lease.is_undisturbed()

    async def until_durable(self, store):
        while True:
            async with leases.shared(self.archive) as lease:
                if await self.commit(lease, checkpoint := await store()):
                    return checkpoint

    async def upload(self, box, chunks, pack=None, name=None):
        name = name or f"v{next(serials)}"
        return await self.until_durable(lambda: self.store(box, chunks, pack, name))

    async def forget(self, checkpoint):
        def without(owner):
            kept = {name: each for name, each in owner.checkpoints.items() if name != checkpoint.manifest.id}
            return replace(owner, checkpoints=kept)

        await self.archive.update_owner(checkpoint.box, without)


def lose_leases(objects):
    """As when their hosts are paused, or their clocks are far behind."""
    for key in [key for key in objects if key.startswith(f"{leases.LEASES}/")]:
        del objects[key]


@contextlib.asynccontextmanager
async def running(work, until):
    """Runs the work as far as that hold, and to its end after the block."""
    task = asyncio.create_task(work)
    try:
        await until.reached()
        yield task
        until.release()
        await task
    finally:
        task.cancel()
