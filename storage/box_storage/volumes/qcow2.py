"""Volumes as qcow2 layers, on any file system with hard links.

Each volume is a folder that needs nothing outside it; images and forks are shared by hard link. A snapshot
is a layer that is no longer written.
"""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Collection
from pathlib import Path
from typing import Literal

from box_storage import durable
from box_storage.volumes import layers, qemu_img
from box_storage.volumes.interface import Device
from box_storage.volumes.qcow2_reader import Qcow2Reader

# Snapshots under a head: merging starts above the first figure, and always gets below the second.
COMFORTABLE_DEPTH = 8
MAX_DEPTH = 16


class _RawWriter:
    def __init__(self, fd: int) -> None:
        self.snapshot = layers.new_name("raw")
        self._fd = fd

    def write(self, offset: int, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            written = os.pwrite(self._fd, rest, offset)
            rest, offset = rest[written:], offset + written


class Qcow2Volumes:
    kind: Literal["qcow2", "zfs"] = "qcow2"

    def __init__(self, root: Path) -> None:
        self._root = root
        durable.make_folder(root)

    async def add_image(self, volume: str, image: Path) -> str:
        def link() -> str:
            folder, name = self._made_folder(volume), layers.new_name("raw")
            os.link(image, folder / name)
            durable.sync(folder)
            return name

        return await asyncio.to_thread(link)

    async def add_copy(self, volume: str, source_volume: str, snapshot: str) -> str:
        def link() -> None:
            folder = self._made_folder(volume)
            layer: str | None = snapshot
            while layer:
                os.link(self._root / source_volume / layer, folder / layer)
                layer = layers.header(folder, layer).backing  # From our link: a merge may replace theirs.
            durable.sync(folder)

        await asyncio.to_thread(link)
        return snapshot

    @contextlib.asynccontextmanager
    async def add_written(self, volume: str, size: int) -> AsyncIterator[_RawWriter]:
        folder = await asyncio.to_thread(self._made_folder, volume)
        partial = durable.aside(folder / "download")
        try:
            with partial.open("wb", buffering=0) as file:
                file.truncate(size)
                writer = _RawWriter(file.fileno())
                yield writer
            await asyncio.to_thread(durable.publish, partial, folder / writer.snapshot)
        finally:
            partial.unlink(missing_ok=True)

    async def branch(self, volume: str, snapshot: str) -> str:
        def create() -> str:
            folder, head = self._root / volume, layers.new_name("qcow2")
            try:
                _create_layer(folder, head, snapshot)
                durable.sync(folder / head)
                durable.sync(folder)
            except BaseException:
                (folder / head).unlink(missing_ok=True)
                raise
            return head

        return await asyncio.to_thread(create)

    def device(self, volume: str, head: str) -> Device:
        return Device(self._root / volume / head, layers.format_of(head))

    async def next_head(self, volume: str, head: str) -> str:
        return await self.branch(volume, head)

    async def seal(self, volume: str, head: str) -> str:
        await asyncio.to_thread(durable.sync, self._root / volume / head)
        return head

    async def shorten(self, volume: str, head: str) -> bool:
        return await asyncio.to_thread(_shorten, self._root / volume, head)

    def base(self, volume: str, head: str) -> Device:
        return self.device(volume, layers.header(self._root / volume, head).backing or head)

    @contextlib.asynccontextmanager
    async def read(self, volume: str, snapshot: str, since: str | None) -> AsyncIterator[Qcow2Reader]:
        reader = await asyncio.to_thread(Qcow2Reader, self._root / volume, snapshot, since)
        with contextlib.closing(reader):
            yield reader

    async def tidy(self, volume: str, keep: Collection[str]) -> None:
        def remove_unreachable() -> None:
            folder = self._root / volume
            reachable: set[str] = set()
            layer: str | None
            for layer in keep:
                while layer and layer not in reachable:
                    reachable.add(layer)
                    layer = layers.header(folder, layer).backing
            for path in folder.iterdir():
                if path.name not in reachable:
                    path.unlink()

        await asyncio.to_thread(remove_unreachable)

    async def delete(self, volume: str) -> None:
        await asyncio.to_thread(durable.remove_folder, self._root / volume)

    async def names(self) -> list[str]:
        return await asyncio.to_thread(os.listdir, self._root)

    def _made_folder(self, volume: str) -> Path:
        durable.make_folder(self._root / volume)
        return self._root / volume


def _create_layer(folder: Path, name: str, backing: str) -> None:
    size = layers.header(folder, backing).size
    # -u: a VM may hold the backing layer's lock.
    options = ("-q", "-u", "-f", "qcow2", "-b", backing, "-F", layers.format_of(backing))
    qemu_img.run(folder, "create", *options, name, str(size))


def _shorten(folder: Path, head: str) -> bool:
    """Replaces the top snapshot with an equal one that skips layers. They stay, for their checkpoints."""
    _, *snapshots, _ = chain = layers.chain(folder, head)
    if len(snapshots) <= COMFORTABLE_DEPTH:
        return False
    count = _layers_to_merge([(folder / layer).stat().st_size for layer in snapshots])
    if count < 2:
        return False
    top, new_backing = snapshots[0], chain[count + 1]
    merged = durable.aside(folder / top)
    try:
        _create_layer(folder, merged.name, top)
        image = f"driver=qcow2,detect-zeroes=on,file.driver=file,file.filename={merged.name}"
        qemu_img.run(
            folder,
            "rebase",
            "-U",
            "-b",
            new_backing,
            "-F",
            layers.format_of(new_backing),
            "--image-opts",
            image,
        )
        durable.publish(merged, folder / top)
    finally:
        merged.unlink(missing_ok=True)
    return True


def _layers_to_merge(sizes: list[int]) -> int:
    """Takes in the next layer only while it is about as small as those above, so data is rarely recopied."""
    count = 1
    while count < len(sizes) and (
        sizes[count] <= 2 * sum(sizes[:count]) or len(sizes) - count >= MAX_DEPTH - 1
    ):
        count += 1
    return count
