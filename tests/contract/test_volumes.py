"""What every volume backend must do. qemu-io stands in for the VM, as it writes through the same code."""

import random
import subprocess

import pytest

from box_storage.archive import disks
from box_storage.archive.archive import Archive
from box_storage.archive.documents import Manifest
from box_storage.buckets.folder import FolderBucket
from box_storage.volumes.qcow2 import Qcow2Volumes

KIB, MIB = 1 << 10, 1 << 20
SIZE = 16 * MIB
IMAGE = bytes([7]) * (3 * MIB) + bytes(SIZE - 3 * MIB)


class Disk:
    """A volume, beside a plain model of what it should hold."""

    def __init__(self, volumes, name):
        self.volumes, self.name = volumes, name
        self.snapshots = {}

    async def start_from(self, snapshot, content):
        self.head, self.content = await self.volumes.branch(self.name, snapshot), bytearray(content)
        self.snapshots[snapshot] = bytes(content)
        return self

    def write(self, offset, length, byte):
        self._io(f"write -P {byte} {offset} {length}")
        self.content[offset : offset + length] = bytes([byte]) * length

    def trim(self, offset, length):
        self._io(f"discard {offset} {length}")
        self.content[offset : offset + length] = bytes(length)

    async def snapshot(self):
        sealed, self.head = self.head, await self.volumes.next_head(self.name, self.head)
        snapshot = await self.volumes.seal(self.name, sealed)
        self.snapshots[snapshot] = bytes(self.content)
        await self.volumes.shorten(self.name, self.head)
        return snapshot

    async def read(self, snapshot):
        async with self.volumes.read(self.name, snapshot, None) as reader:
            content = bytearray(reader.size)
            for start, end in reader.ranges():
                content[start:end] = reader.read(start, end - start)
        return bytes(content)

    async def assert_snapshots_whole(self):
        for snapshot, content in self.snapshots.items():
            assert hash(await self.read(snapshot)) == hash(content)

    def _io(self, command):
        path, layout = self.volumes.device(self.name, self.head)
        argv = ["qemu-io", "-d", "unmap", "-f", layout, "-c", command, path]
        subprocess.run(argv, check=True, stdout=subprocess.DEVNULL)


@pytest.fixture
def volumes(tmp_path):
    return Qcow2Volumes(tmp_path / "volumes")


@pytest.fixture
async def disk(volumes, tmp_path):
    with (tmp_path / "image").open("wb") as image:
        image.write(IMAGE.rstrip(b"\0"))
        image.truncate(SIZE)
    return await Disk(volumes, "first").start_from(
        await volumes.add_image("first", tmp_path / "image"), IMAGE
    )


async def test_a_snapshot_keeps_what_was_there(disk):
    disk.write(MIB, 4 * KIB, 1)
    await disk.snapshot()
    disk.write(MIB, 8 * KIB, 2)
    disk.trim(2 * MIB, MIB)
    await disk.snapshot()
    await disk.assert_snapshots_whole()


async def test_only_what_changed_is_reported(disk):
    disk.write(0, 5 * MIB, 1)
    earlier = await disk.snapshot()
    disk.write(9 * MIB, 4 * KIB, 2)
    disk.trim(MIB, MIB)
    async with disk.volumes.read(disk.name, await disk.snapshot(), earlier) as reader:
        assert {start // MIB for start, _ in reader.ranges()} == {1, 9}
        assert sum(end - start for start, end in reader.ranges()) < 2 * MIB


async def test_a_copy_outlives_its_source(disk, volumes):
    disk.write(0, MIB, 1)
    shared = await volumes.add_copy("second", "first", await disk.snapshot())
    copy = await Disk(volumes, "second").start_from(shared, disk.content)
    disk.write(0, MIB, 2)
    for _ in range(2):
        await volumes.delete("first")
    copy.write(MIB, MIB, 3)
    await copy.snapshot()
    await copy.assert_snapshots_whole()
    assert await volumes.names() == ["second"]


async def test_a_write_that_fails_leaves_no_snapshot_and_tidying_spares_what_is_named(disk, volumes):
    disk.write(0, MIB, 1)
    await disk.snapshot()
    with pytest.raises(KeyError):
        async with volumes.add_written("first", SIZE) as writer:
            writer.write(0, b"half" * 1024)
            raise KeyError
    abandoned = volumes.device("first", await volumes.branch("first", next(iter(disk.snapshots)))).path
    await volumes.tidy("first", [disk.head, *disk.snapshots])
    assert not abandoned.exists()
    await disk.assert_snapshots_whole()


@pytest.mark.parametrize("seed", range(3))
async def test_random_histories_agree_with_the_model_here_and_through_the_bucket(
    disk, volumes, tmp_path, seed
):
    chance, chunks = random.Random(seed), Archive(FolderBucket(tmp_path / "bucket")).chunks
    parent, parents, manifests = None, {}, {}
    for _ in range(30):
        for _ in range(chance.randrange(3)):
            offset, length = chance.randrange(224) * 64 * KIB, chance.randrange(1, 32) * 64 * KIB
            if chance.random() < 0.3:
                disk.trim(offset, length)
            else:
                disk.write(offset + 4 * KIB, length - 8 * KIB, chance.randrange(4))
        snapshot = await disk.snapshot()
        parents[snapshot], parent = parent, snapshot
        if chance.random() < 0.1:
            parent = chance.choice(list(parents))
            await disk.start_from(parent, disk.snapshots[parent])
    await disk.assert_snapshots_whole()

    for snapshot, parent in parents.items():
        async with volumes.read("first", snapshot, parent) as reader:
            pages = await disks.upload(chunks, reader, manifests.get(parent))
        manifests[snapshot] = Manifest("v1", None, "manual", "", None, SIZE, pages)
    restored = Disk(volumes, "restored")
    for snapshot, manifest in manifests.items():
        async with volumes.add_written("restored", SIZE) as writer:
            await disks.download(chunks, manifest, writer, lambda written: None)
        restored.snapshots[writer.snapshot] = disk.snapshots[snapshot]
    await restored.assert_snapshots_whole()
