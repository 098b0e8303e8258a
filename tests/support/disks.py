"""Volumes with no VM. qemu-io stands in for one, as it writes through the same code."""

import asyncio
import inspect
import os
import secrets
import subprocess
import tempfile

from box_storage.volumes.extents import pieces
from box_storage.volumes.qcow2 import Qcow2Volumes
from box_storage.volumes.zfs import ZfsVolumes

# The lab sets this, and so runs the same tests on ZFS.
ZFS_DATASET = os.environ.get("TEST_ZFS_DATASET")
KIB, MIB = 1 << 10, 1 << 20
SIZE = 16 * MIB
IMAGE = bytes([7]) * (3 * MIB) + bytes(SIZE - 3 * MIB)


class Disk:
    """A volume, beside a plain model of what it should hold."""

    def __init__(self, volumes, name):
        self.volumes, self.name = volumes, name
        self.snapshots = {}

    def starting_as(self, head, content):
        self.head, self.content = head, bytearray(content)
        return self

    async def write(self, offset, length, byte):
        await self._io(f"write -P {byte} {offset} {length}")
        self.content[offset : offset + length] = bytes([byte]) * length

    async def write_noise(self, offset, length):
        """Which no compression shrinks."""
        with tempfile.NamedTemporaryFile(buffering=0) as noise:
            noise.write(data := os.urandom(length))
            await self._io(f"write -s {noise.name} {offset} {length}")
        self.content[offset : offset + length] = data

    async def trim(self, offset, length):
        await self._io(f"discard {offset} {length}")
        self.content[offset : offset + length] = bytes(length)

    async def snapshot(self):
        sealed, self.head = self.head, await self.volumes.next_head(self.name, self.head)
        snapshot = await self.volumes.seal(self.name, sealed)
        self.snapshots[snapshot] = bytes(self.content)
        await self.volumes.compact(self.name, self.head, list(self.snapshots))
        return snapshot

    async def read(self, snapshot):
        async with self.volumes.read(self.name, snapshot, None) as reader:
            content = bytearray(reader.size)
            for start, end, is_hole in pieces(reader):
                if not is_hole:
                    content[start:end] = await reader.load(start, end - start)
        return bytes(content)

    async def assert_snapshots_whole(self):
        for snapshot, content in self.snapshots.items():
            assert hash(await self.read(snapshot)) == hash(content)

    async def _io(self, command):
        path, layout, _ = await self.volumes.device(self.name, self.head)
        argv = [
            "qemu-io",
            "-d",
            "unmap",
            *(["-t", "none"] * path.is_block_device()),
            "-f",
            layout,
            "-c",
            command,
            path,
        ]
        await asyncio.to_thread(subprocess.run, argv, check=True, stdout=subprocess.DEVNULL, cwd=path.parent)


def new_volumes(folder):
    return ZfsVolumes(ZFS_DATASET, secrets.token_hex(4)) if ZFS_DATASET else Qcow2Volumes(folder / "volumes")


def write_image(folder):
    with (folder / "image-0123").open("wb") as image:
        image.write(IMAGE.rstrip(b"\0"))
        image.truncate(SIZE)
    return folder / "image-0123"


async def new_disk(volumes, folder):
    return Disk(volumes, "first").starting_as(await volumes.from_image("first", write_image(folder)), IMAGE)


async def collect_until(volumes, condition):
    """As the service's timer would: udev holds each new zvol open for a moment, and then it cannot go."""
    async with asyncio.timeout(60):
        while not (await met if inspect.isawaitable(met := condition()) else met):
            await asyncio.sleep(0.2)
            await volumes.collect()
