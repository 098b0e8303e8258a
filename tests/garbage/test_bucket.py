"""Whatever a bucket holds, reading it gives what was stored or names the damage."""

import asyncio
import contextlib
from datetime import UTC, datetime, timedelta

import msgspec
import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from box_storage.archive import disks, documents
from box_storage.archive.access import Access
from box_storage.archive.archive import Archive, manifest_key, owner_key
from box_storage.archive.blobs import CHUNK_SIZE
from box_storage.archive.documents import Content, Manifest, Owner
from box_storage.archive.encryption import Encrypted, Sealing
from box_storage.buckets.folder import FolderBucket
from box_storage.buckets.interface import MAX_OBJECT_SIZE, Stored
from box_storage.errors import Damaged, NewerFormat, WrongPassphrase
from tests.support.garbage import MIB, mutated, mutated_json, seeded, within

NOW, DIGEST, BOX_ID = datetime(2030, 1, 31, tzinfo=UTC), "ab" * 32, "c" * 32
CONFIG = documents.Config(
    services=[documents.Service("web", ["serve"], None, None, {"A": "b"}, [], 80)],
    wakes=[documents.Wake("a", NOW, "0 9 * * *", "UTC", "true")],
    http_port=80,
)
OWNER = Owner(
    host=documents.Host("a" * 32, "host"),
    settings=documents.Settings("dev", "debian", 1 << 30, 2, 1 << 31, 120, NOW, CONFIG),
    deleted_at=NOW,
    current="v1",
    checkpoints={"v1": documents.Entry(DIGEST, None, NOW)},
)
MARKER = documents.Marker(encryption=documents.Encryption(b"salt", 2, bytes(60)))
OTHERS = [
    Access(written_at=NOW, keys=[], tokens=[]),
    documents.Pruning(generation=3, holder="a", beat=1, stage="deleting", doomed_by="a"),
    documents.Doomed(prune="a", fingerprints=bytes(16)),
    documents.UploadLease(until=NOW),
]
CHUNK = bytes(range(256)) * 8
SEALINGS = {"plain": Sealing(), "encrypted": Encrypted(bytes(32))}


class MemoryBucket(dict):
    async def get(self, key):
        return Stored(self[key], "1") if key in self else None

    async def exists(self, key):
        return key in self

    async def put(self, key, data):
        self[key] = data


class Disk:
    def __init__(self, size):
        self.size, self.written = size, []

    def write(self, offset, data):
        assert 0 <= offset <= offset + len(data) <= self.size
        self.written.append((offset, data))

    def is_hole(self, start, end):
        assert 0 <= start < end
        return True


def page_of(*digests):
    return b"".join(map(bytes.fromhex, digests)).ljust(disks.CHUNKS_PER_PAGE * disks.DIGEST_SIZE, b"\0")


async def store(blobs, data):
    await blobs.put(digest := blobs.digest(data), data)
    return digest


async def download(archive, content):
    await disks.download(archive, content, disk := Disk(content.size), nearby=[disk])
    return disk.written


async def test_the_valid_record_and_disk_are_understood():
    archive = Archive(MemoryBucket({owner_key(BOX_ID): msgspec.json.encode(OWNER)}), Sealing(), True)
    assert await archive.owner(BOX_ID) == OWNER
    page = await store(archive.pages, page_of(await store(archive.chunks, CHUNK)))
    assert await download(archive, Content(len(CHUNK), {0: page})) == [(0, CHUNK)]


@seeded(200)
@given(data=mutated_json(msgspec.json.encode(OWNER)))
def test_an_owner_record_that_is_accepted_fits_the_catalog(data):
    archive = Archive(MemoryBucket({owner_key(BOX_ID): data}), Sealing(), True)
    with within(2 * MIB), contextlib.suppress(Damaged, NewerFormat):
        owner = asyncio.run(archive.owner(BOX_ID))
        settings, config = owner.settings, owner.settings.config
        assert 0 < owner.next_version + owner.next_automatic < 2**62
        assert settings.idle_seconds is None or settings.idle_seconds > 0
        assert all(0 < (each.http_port or 1) < 65536 for each in (config, *config.services))
        moments = [settings.created_at, owner.deleted_at or NOW, *(each.next_at for each in config.wakes)]
        for moment in [*moments, *(each.created_at for each in owner.checkpoints.values())]:
            assert moment.astimezone(UTC) + timedelta(days=7)


@pytest.mark.parametrize("document", OTHERS, ids=lambda document: type(document).__name__)
@seeded(40)
@given(data=st.data())
def test_other_documents(document, data):
    damaged = data.draw(mutated_json(msgspec.json.encode(document)))
    with within(2 * MIB), contextlib.suppress(Damaged, NewerFormat):
        found = documents.decode(damaged, type(document), "key")
        assert documents.decode(msgspec.json.encode(found), type(document), "key") == found


@seeded(60)
@given(data=mutated_json(msgspec.json.encode(MARKER)))
def test_a_marker_never_unlocks_by_accident(data):
    with within(2 * MIB), contextlib.suppress(Damaged, NewerFormat, WrongPassphrase):
        archive = asyncio.run(Archive.for_reading(MemoryBucket({"format.json": data}), "passphrase"))
        assert not archive.is_encrypted


@seeded(120)
@given(data=st.data())
def test_a_manifest_under_its_right_name_writes_only_inside_its_disk(data):
    async def check():
        archive = Archive(bucket := MemoryBucket(), Sealing(), True)
        page = await store(archive.pages, page_of(await store(archive.chunks, CHUNK * 512)))
        valid = Manifest(id="v1", kind="manual", comment="", written=1, disk=Content(CHUNK_SIZE, {0: page}))
        damaged = data.draw(mutated_json(msgspec.json.encode(valid)))
        bucket[manifest_key(BOX_ID, digest := Sealing().digest(damaged))] = damaged
        with within(4 * MIB), contextlib.suppress(Damaged, NewerFormat):
            manifest = await archive.manifest(BOX_ID, digest)
            assert 0 <= manifest.written < 2**63
            await download(archive, manifest.disk)

    asyncio.run(check())


@seeded(80)
@given(page=mutated(page_of(Sealing().digest(CHUNK)), places=range(0, 96, 8)) | st.integers(1, 3))
def test_a_page_under_its_right_name(page):
    async def check():
        archive = Archive(MemoryBucket(), Sealing(), True)
        chunk = await store(archive.chunks, CHUNK)
        listed = page_of(*[chunk] * page) if isinstance(page, int) else page
        content = Content(len(CHUNK), {0: await store(archive.pages, listed)})
        with within(4 * MIB), contextlib.suppress(Damaged):
            assert await download(archive, content) in ([], [(0, CHUNK)])

    asyncio.run(check())


@pytest.mark.parametrize("sealing", SEALINGS)
@seeded(100)
@given(packed=mutated(zstandard.compress(CHUNK)), is_resealed=st.booleans())
def test_a_chunk_is_right_or_damaged(sealing, packed, is_resealed):
    archive = Archive(bucket := MemoryBucket(), SEALINGS[sealing], True)
    key = archive.chunks.key(digest := archive.chunks.digest(CHUNK))
    bucket[key] = SEALINGS[sealing].seal(key, packed) if is_resealed else packed
    with within(3 * MIB), contextlib.suppress(Damaged):
        assert asyncio.run(archive.chunks.get(digest)) == CHUNK


async def test_a_chunk_that_unpacks_to_a_gibibyte_is_not_unpacked():
    packer = zstandard.ZstdCompressor(1).compressobj()
    bomb = b"".join(packer.compress(bytes(8 * MIB)) for _ in range(128)) + packer.flush()
    archive = Archive(bucket := MemoryBucket(), Sealing(), True)
    bucket[archive.chunks.key(DIGEST)] = bomb
    with within(3 * MIB), pytest.raises(Damaged):
        await archive.chunks.get(DIGEST)


async def test_a_huge_object_is_not_read_whole(tmp_path):
    (path := tmp_path / owner_key(BOX_ID)).parent.mkdir(parents=True)
    with path.open("wb") as file:
        file.truncate(8 * MAX_OBJECT_SIZE)
    bucket = FolderBucket(tmp_path)
    with within(MIB), pytest.raises(Damaged):
        await Archive(bucket, Sealing(), True).owner(BOX_ID)
    await bucket.close()
