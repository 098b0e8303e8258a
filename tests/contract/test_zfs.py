"""What only ZFS can get wrong."""

import asyncio
import errno
import os
import subprocess
import threading

import pytest

from box_storage.errors import VolumeError
from box_storage.volumes import zfs, zfs_calls
from tests.support.disks import MIB, SIZE, ZFS_DATASET, Disk, collect_until, new_disk
from tests.support.waiting import until

pytestmark = pytest.mark.skipif(not ZFS_DATASET, reason="needs ZFS: tests/run --lab runs these")


@pytest.fixture
def root(request):
    return f"{ZFS_DATASET}/{request.node.name[5:40]}"


@pytest.fixture
def volumes(root):
    return zfs.ZfsVolumes(*root.rsplit("/", 1))


def zvols(root):
    return [name for (name,) in zfs_calls.command("list", "-Hro", "name", "-t", "volume", root)]


def used(root):
    subprocess.run(["zpool", "wait", "-t", "free", root.partition("/")[0]], check=True)
    subprocess.run(["zpool", "sync"], check=True)
    return zfs_calls.numbers(root, "used")[0]


async def test_a_delete_with_the_device_held_open_finishes_later(volumes, root, tmp_path):
    disk = await new_disk(volumes, tmp_path)
    with (await volumes.device("first", disk.head)).path.open("rb"):
        await volumes.delete("first")
        assert await volumes.names() == []
        assert f"{root}/{disk.head}" in zvols(root)
    await collect_until(volumes, lambda: f"{root}/{disk.head}" not in zvols(root))


async def test_a_read_cancelled_while_its_device_opens_holds_nothing(volumes, root, tmp_path, monkeypatch):
    def open_slowly(path, *arguments):
        fd = really_open(path, *arguments)
        if str(path).startswith("/dev/zd"):
            opened.set()
            cancelled.wait(60)
        return fd

    disk = await new_disk(volumes, tmp_path)
    snapshot = await disk.snapshot()
    really_open, opened, cancelled = os.open, threading.Event(), threading.Event()
    with monkeypatch.context() as patch:
        patch.setattr(os, "open", open_slowly)
        reading = asyncio.create_task(disk.read(snapshot))
        assert await asyncio.to_thread(opened.wait, 60)
        reading.cancel()
        cancelled.set()
        await asyncio.wait([reading])
    assert reading.cancelled()
    await volumes.delete("first")
    await collect_until(volumes, lambda: zvols(root) == [])


async def test_a_snapshot_that_is_being_sent_goes_when_the_send_ends(volumes, root, tmp_path):
    def snapshots():
        return [name for (name,) in zfs_calls.command("list", "-Hro", "name", "-t", "snapshot", root)]

    disk = await new_disk(volumes, tmp_path)
    await disk.write_noise(0, 4 * MIB)
    sent = f"{root}/{await disk.snapshot()}"
    with subprocess.Popen(["zfs", "send", sent], stdout=subprocess.PIPE) as sending:
        sending.stdout.read(MIB)
        await volumes.tidy("first", [disk.head])
        assert sent in snapshots()
        sending.stdout.read()
    await volumes.collect()
    assert sent not in snapshots()


async def test_a_deleted_parent_keeps_only_what_its_fork_needs_and_goes_with_it(volumes, root, tmp_path):
    parent = await new_disk(volumes, tmp_path)
    await parent.write_noise(4 * MIB, 2 * MIB)
    fork = Disk(volumes, "fork").starting_as(
        await volumes.fork("fork", "first", await parent.snapshot()), parent.content
    )
    await parent.write_noise(6 * MIB, 4 * MIB)
    await parent.snapshot()
    await parent.write_noise(10 * MIB, 4 * MIB)
    assert used(root) > 10 * MIB
    await volumes.delete("first")
    assert 2 * MIB < used(root) < 4 * MIB
    volumes = fork.volumes = zfs.ZfsVolumes(*root.rsplit("/", 1))  # As after a restart.
    assert await volumes.names() == ["fork"]
    await fork.snapshot()
    await fork.assert_snapshots_whole()
    await volumes.delete("fork")
    await collect_until(volumes, lambda: zvols(root) == [])


async def test_a_link_to_another_zvol_is_not_believed(volumes, root, tmp_path):
    one = await new_disk(volumes, tmp_path)
    other = await volumes.fork("other", "first", await one.snapshot())
    right, wrong = [(await volumes.device("", head)).path for head in (one.head, other)]
    link = f"/dev/zvol/{root}/{one.head}"
    until(lambda: os.path.islink(link), "udev has made the link")
    os.unlink(link)
    os.symlink(wrong, link)
    assert (await volumes.device("first", one.head)).path == right


async def test_a_zvol_grows_and_stays_sparse(volumes, root, tmp_path):
    disk = await new_disk(volumes, tmp_path)
    earlier = await disk.snapshot()
    await volumes.make_room("first", disk.head, 100 << 30)
    await disk.write(SIZE - MIB, MIB, 1)
    async with volumes.read("first", await disk.snapshot(), earlier) as reader:
        assert reader.size == 100 << 30
        assert sum(end - start for start, end in reader.ranges() if not reader.is_hole(start, end)) == MIB
    assert used(root) < 2 * MIB


async def test_a_full_dataset_is_said_to_be_full_and_can_be_emptied(volumes, root, tmp_path):
    disk = await new_disk(volumes, tmp_path)
    await disk.snapshot()
    zfs_calls.command("set", f"quota={used(root) + MIB}", root)
    with pytest.raises(OSError) as failure:
        for _ in range(50):
            async with volumes.edit("second", await volumes.blank("second", SIZE), SIZE) as editor:
                editor.write(0, os.urandom(4 * MIB))
    assert failure.value.errno in (errno.ENOSPC, errno.EDQUOT)
    await volumes.delete("second")
    zfs_calls.command("set", "quota=none", root)
    await disk.assert_snapshots_whole()


def test_a_missing_dataset_names_the_fix():
    with pytest.raises(VolumeError, match="zfs create"):
        zfs.check(f"{ZFS_DATASET}/missing")
