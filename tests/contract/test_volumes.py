"""What every volume backend must do."""

import asyncio
import os
import tempfile

import pytest

from box_storage.archive import disks
from box_storage.archive.archive import Archive
from box_storage.archive.uploading import upload
from box_storage.buckets.folder import FolderBucket
from box_storage.errors import VolumeError
from box_storage.volumes import qemu_img
from box_storage.volumes.extents import FileWriter
from box_storage.volumes.qcow2 import Qcow2Volumes
from tests.support.disks import KIB, MIB, SIZE, Disk, collect_until, new_disk, new_volumes


@pytest.fixture
def volumes(tmp_path):
    return new_volumes(tmp_path)


@pytest.fixture
async def disk(volumes, tmp_path):
    return await new_disk(volumes, tmp_path)


async def wait_until_it_uses_less(volumes, name, limit):
    async def is_within_it():
        return await volumes.used(name) < limit

    await collect_until(volumes, is_within_it)


async def with_noise(volumes, name):
    """A disk whose first 8 MiB no compression shrinks."""
    noise = os.urandom(8 * MIB)
    async with volumes.edit(name, head := await volumes.blank(name, SIZE), SIZE) as editor:
        editor.write(0, noise)
    disk = Disk(volumes, name).starting_as(head, noise + bytes(SIZE - len(noise)))
    await disk.snapshot()
    return disk


async def test_a_snapshot_keeps_what_was_there(disk):
    await disk.write(MIB, 4 * KIB, 1)
    await disk.snapshot()
    await disk.write(MIB, 8 * KIB, 2)
    await disk.trim(2 * MIB, MIB)
    await disk.snapshot()
    await disk.assert_snapshots_whole()


async def test_only_what_changed_is_read(disk):
    await disk.write(0, 5 * MIB, 1)
    earlier = await disk.snapshot()
    await disk.write(9 * MIB, 4 * KIB, 2)
    await disk.trim(MIB, MIB)
    async with disk.volumes.read(disk.name, await disk.snapshot(), earlier) as reader:
        ranges = list(reader.ranges())
        assert [start // MIB for start, end in ranges if not reader.is_hole(start, end)] == [9]
        assert any(start <= MIB and end >= 2 * MIB for start, end in ranges)


async def test_writes_trims_and_overwrites_come_back_the_same_from_increments(disk, volumes, tmp_path):
    archive = await Archive.for_writing(FolderBucket(tmp_path / "bucket"), None)
    since, content = None, None
    for step in (
        lambda: disk.write(MIB + 4 * KIB, 9 * MIB, 1),
        lambda: disk.trim(0, 6 * MIB + 64 * KIB),
        lambda: disk.write(2 * MIB, 4 * KIB, 2),
        lambda: disk.write(7 * MIB, 2 * MIB, 0),
        lambda: disk.trim(0, SIZE),
    ):
        await step()
        async with volumes.read("first", snapshot := await disk.snapshot(), since) as reader:
            content, since = await upload(archive, reader, content), snapshot
        with tempfile.TemporaryFile(buffering=0) as restored:
            restored.truncate(SIZE)
            await disks.download(archive, content, FileWriter(restored.fileno()))
            assert hash(restored.read()) == hash(disk.snapshots[snapshot])


async def test_an_edit_grows_a_head_and_changes_only_what_it_is_told_to(disk, volumes):
    before = await disk.snapshot()
    async with volumes.edit("first", disk.head, 2 * SIZE) as editor:
        assert editor.size == 2 * SIZE and editor.read(3 * MIB - 1, 2) == b"\7\0"
        editor.write(SIZE + 512, b"\1" * 512)
        editor.zero(4 * KIB, MIB + 8 * KIB)
    disk.content += bytes(512) + b"\1" * 512 + bytes(SIZE - 1024)
    disk.content[4 * KIB : MIB + 8 * KIB] = bytes(MIB + 4 * KIB)
    assert await disk.snapshot() != before
    await disk.assert_snapshots_whole()


async def test_snapshots_that_are_not_related_can_still_be_compared(volumes, tmp_path):
    archive = await Archive.for_writing(FolderBucket(tmp_path / "bucket"), None)
    noisy, plain = await with_noise(volumes, "first"), await new_disk(volumes, tmp_path)
    async with volumes.read("first", since := await noisy.snapshot(), None) as reader:
        earlier = await upload(archive, reader, None)
    snapshot = await plain.snapshot()
    async with (
        volumes.read("first", snapshot, since) as relative,
        volumes.read("first", snapshot, None) as whole,
    ):
        assert await upload(archive, relative, earlier) == await upload(archive, whole, None)


async def test_many_forks_at_once_each_get_their_own_disk_and_outlive_their_source(disk, volumes):
    await disk.write(0, MIB, 1)
    snapshot = await disk.snapshot()
    heads = await asyncio.gather(*(volumes.fork(f"fork{number}", "first", snapshot) for number in range(8)))
    forks = [
        Disk(volumes, f"fork{number}").starting_as(head, disk.content) for number, head in enumerate(heads)
    ]
    await asyncio.gather(*(fork.write(MIB, 4 * KIB, 10 + number) for number, fork in enumerate(forks)))
    for _ in range(2):
        await volumes.delete("first")
    for fork in forks:
        await fork.snapshot()
        await fork.assert_snapshots_whole()
    assert sorted(await volumes.names()) == [fork.name for fork in forks]


async def test_tidying_removes_an_edit_that_failed_and_spares_what_is_named(disk, volumes):
    await disk.write(0, MIB, 1)
    await disk.snapshot()
    before = await volumes.used("first")
    with pytest.raises(KeyError):
        async with volumes.edit("first", await volumes.blank("first", SIZE), SIZE) as editor:
            editor.write(0, os.urandom(4 * MIB))
            raise KeyError
    await with_noise(volumes, "first")
    assert await volumes.used("first") > before + 7 * MIB
    await volumes.tidy("first", [disk.head, *disk.snapshots])
    await wait_until_it_uses_less(volumes, "first", before + MIB)
    await disk.assert_snapshots_whole()


async def test_room_comes_back_when_the_only_snapshot_that_needs_it_goes(disk, volumes):
    await disk.snapshot()
    await disk.write_noise(4 * MIB, 8 * MIB)
    unwanted = await disk.snapshot()
    assert 8 * MIB <= await volumes.written("first", unwanted) < 10 * MIB
    await disk.trim(4 * MIB, 7 * MIB)
    await disk.snapshot()
    assert await volumes.used("first") > 8 * MIB
    del disk.snapshots[unwanted]
    await volumes.compact("first", disk.head, list(disk.snapshots))
    await volumes.tidy("first", [disk.head, *disk.snapshots])
    await wait_until_it_uses_less(volumes, "first", 4 * MIB)
    await disk.assert_snapshots_whole()


async def test_a_layer_that_goes_while_it_is_being_mapped_gives_a_clear_error(tmp_path, monkeypatch):
    def map_and_remove(folder, *arguments):
        yield from map_layers(folder, *arguments)
        (folder / snapshot).unlink()

    volumes, map_layers = Qcow2Volumes(tmp_path / "layers"), qemu_img.lines
    snapshot = await (await new_disk(volumes, tmp_path)).snapshot()
    monkeypatch.setattr(qemu_img, "lines", map_and_remove)
    with pytest.raises(VolumeError, match="missing"):
        async with volumes.read("first", snapshot, None):
            pass
