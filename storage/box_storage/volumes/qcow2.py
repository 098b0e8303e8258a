"""Volumes as qcow2 layers, on any file system with hard links.

Each volume is a folder that needs nothing outside it; images and forks are shared by hard link. A snapshot
is a layer that is no longer written.
"""

import asyncio
import contextlib
import os
import shutil
from collections.abc import AsyncIterator, Collection
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Literal

from box_storage import durable
from box_storage.threads import to_the_end
from box_storage.volumes import layers, qcow2_merging
from box_storage.volumes.extents import FileWriter
from box_storage.volumes.interface import Device, Space
from box_storage.volumes.qcow2_reader import Qcow2Reader


class Qcow2Volumes:
    kind: Literal["qcow2", "zfs"] = "qcow2"

    def __init__(self, root: Path) -> None:
        self._root = root
        durable.make_folder(root)

    async def from_image(self, volume: str, image: Path) -> str:
        name = layers.new_name("raw")
        await to_the_end(lambda: os.link(image, self._made_folder(volume) / name))
        return await self.branch(volume, name)

    async def fork(self, volume: str, source_volume: str, snapshot: str) -> str:
        def link() -> None:
            folder = self._made_folder(volume)
            layer: str | None = snapshot
            while layer:
                os.link(self._root / source_volume / layer, folder / layer)
                layer = layers.header(folder, layer).backing  # From our link: a merge may replace theirs.

        await to_the_end(link)
        return await self.branch(volume, snapshot)

    async def branch(self, volume: str, snapshot: str) -> str:
        def create() -> str:
            folder, head = self._root / volume, layers.new_name("qcow2")
            try:
                layers.create(folder, head, snapshot)
                durable.sync(folder / head)
                durable.sync(folder)
            except BaseException:
                (folder / head).unlink(missing_ok=True)
                raise
            return head

        return await to_the_end(create)

    @contextlib.asynccontextmanager
    async def add_written(self, volume: str, size: int) -> AsyncIterator[FileWriter]:
        folder = await to_the_end(self._made_folder, volume)
        partial = durable.aside(folder / "download")
        try:
            with partial.open("wb", buffering=0) as file:
                file.truncate(size)
                writer = FileWriter(file.fileno(), layers.new_name("raw"))
                yield writer
            await asyncio.to_thread(durable.publish, partial, folder / writer.snapshot)
        finally:
            partial.unlink(missing_ok=True)

    async def device(self, volume: str, head: str) -> Device:
        return Device(self._root / volume / head, layers.format_of(head))

    async def make_room(self, volume: str, head: str, size: int) -> None:
        """QEMU grows a layer by itself."""

    async def next_head(self, volume: str, head: str) -> str:
        return await self.branch(volume, head)

    async def seal(self, volume: str, head: str) -> str:
        await asyncio.to_thread(durable.sync, self._root / volume / head)
        return head

    async def written(self, volume: str, snapshot: str) -> int:
        return (self._root / volume / snapshot).stat().st_blocks * 512

    async def compact(self, volume: str, head: str, keep: Collection[str] | None) -> Device | None:
        def merge() -> str | None:
            folder = self._root / volume
            base = layers.header(folder, head).backing or head
            released = keep is not None and qcow2_merging.release_unwanted(folder, head, {base, *keep})
            return base if qcow2_merging.shorten(folder, head) or released else None

        base = await asyncio.to_thread(merge)
        return await self.device(volume, base) if base else None

    @contextlib.asynccontextmanager
    async def read(self, volume: str, snapshot: str, since: str | None) -> AsyncIterator[Qcow2Reader]:
        reader = await asyncio.to_thread(Qcow2Reader, self._root / volume, snapshot, since)
        with contextlib.closing(reader):
            yield reader

    def peek(self, volume: str, snapshot: str) -> AbstractAsyncContextManager[Qcow2Reader]:
        return self.read(volume, snapshot, None)

    async def tidy(self, volume: str, keep: Collection[str]) -> None:
        def remove_unreachable() -> None:
            folder = self._root / volume
            reachable = layers.reachable(folder, keep)
            for path in folder.glob("*"):
                if path.name not in reachable:
                    path.unlink()

        await asyncio.to_thread(remove_unreachable)

    async def delete(self, volume: str) -> None:
        await asyncio.to_thread(durable.remove_folder, self._root / volume)

    async def collect(self) -> None:
        """The file system frees a layer when its last link goes."""

    async def names(self) -> list[str]:
        return await asyncio.to_thread(os.listdir, self._root)

    async def used(self, volume: str) -> int:
        def add_up() -> int:
            total = 0
            for path in (self._root / volume).glob("*"):
                with contextlib.suppress(FileNotFoundError):
                    status = path.stat()
                    total += 0 if path.suffix == ".raw" and status.st_nlink > 1 else status.st_blocks * 512
            return total

        return await asyncio.to_thread(add_up)

    async def space(self) -> Space:
        usage = shutil.disk_usage(self._root)
        return Space(usage.free, usage.total)

    def _made_folder(self, volume: str) -> Path:
        durable.make_folder(self._root / volume)
        return self._root / volume
