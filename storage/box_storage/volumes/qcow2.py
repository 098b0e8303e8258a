"""Volumes as qcow2 layers, on any file system with hard links.

Each volume is a folder that needs nothing outside it; images and forks are shared by hard link. A snapshot
is a layer that is no longer written.
"""

import asyncio
import contextlib
import os
import shutil
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Mapping
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Literal

from box_storage import durable
from box_storage.threads import opened_in_thread, to_the_end
from box_storage.volumes import layers, qcow2_merging, qemu_img, qemu_nbd
from box_storage.volumes.interface import Device, Editor, RemoteDisk, Space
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
        await to_the_end(self._link_chain, volume, source_volume, snapshot)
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

    async def blank(self, volume: str, size: int) -> str:
        def create() -> None:
            with (path := self._made_folder(volume) / name).open("xb") as file:
                file.truncate(size)
            durable.sync(path)

        name = layers.new_name("raw")
        await to_the_end(create)
        return await self.branch(volume, name)

    def edit(self, volume: str, head: str, size: int) -> AbstractAsyncContextManager[Editor]:
        @contextlib.contextmanager
        def editing() -> Iterator[Editor]:
            layers.chain(folder := self._root / volume, head)  # QEMU opens whatever the headers name.
            if layers.header(folder, head).size < size:
                qemu_img.run(folder, "resize", "-f", "qcow2", head, str(size))
            with qemu_nbd.editing(folder, head) as editor:
                yield editor

        return opened_in_thread(editing)

    async def add_stub(self, volume: str, stub: str, size: int) -> None:
        await to_the_end(self._put, volume, stub, lambda path: layers.create_stub(path, stub, size))

    async def replace_stub(self, volume: str, stub: str, source_volume: str, snapshot: str) -> None:
        """With an empty layer over a snapshot that holds the same. An open stub stays as it was."""
        await to_the_end(self._link_chain, volume, source_volume, snapshot)
        await to_the_end(
            self._put, volume, stub, lambda path: layers.create(path.parent, path.name, snapshot)
        )

    async def device(self, volume: str, head: str) -> Device:
        return Device(self._root / volume / head, layers.format_of(head))

    async def make_room(self, volume: str, head: str, size: int) -> None:
        """QEMU grows a layer by itself."""

    async def next_head(self, volume: str, head: str) -> str:
        await self.seal(volume, head)  # Otherwise the guest would stand still while QEMU flushes it.
        return await self.branch(volume, head)

    async def seal(self, volume: str, head: str) -> str:
        await asyncio.to_thread(durable.sync, self._root / volume / head)
        return head

    async def written(self, volume: str, snapshot: str) -> int:
        return (self._root / volume / snapshot).stat().st_blocks * 512

    async def compact(self, volume: str, head: str, keep: Collection[str]) -> Device | None:
        def merge() -> str | None:
            folder = self._root / volume
            base = layers.header(folder, head).backing or head
            released = qcow2_merging.release_unwanted(folder, head, {base, *keep})
            return base if qcow2_merging.shorten(folder, head, keep) or released else None

        base = await asyncio.to_thread(merge)
        return await self.device(volume, base) if base else None

    async def shorten(self, volume: str, snapshot: str) -> None:
        """For a snapshot that no head rests on."""
        await to_the_end(qcow2_merging.shorten, self._root / volume, await self.branch(volume, snapshot), ())

    @contextlib.asynccontextmanager
    async def read(
        self, volume: str, snapshot: str, since: str | None, remotes: Mapping[str, RemoteDisk] | None = None
    ) -> AsyncIterator[Qcow2Reader]:
        reader = await asyncio.to_thread(Qcow2Reader, self._root / volume, snapshot, since, remotes)
        with contextlib.closing(reader):
            yield reader

    def peek(self, volume: str, snapshot: str) -> AbstractAsyncContextManager[Qcow2Reader]:
        return self.read(volume, snapshot, None)

    async def tidy(self, volume: str, keep: Collection[str]) -> None:
        def remove_unreachable() -> None:
            folder = self._root / volume
            needed = {*layers.reachable(folder, keep), layers.SOCKET}
            for path in folder.glob("*"):
                if path.name not in needed and path.suffix != layers.MARK:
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

    def _link_chain(self, volume: str, source_volume: str, top: str) -> None:
        folder = self._made_folder(volume)
        layer: str | None = top
        while layer:
            if not (folder / layer).exists():  # Layers of the same name hold the same.
                os.link(self._root / source_volume / layer, folder / layer)
            layer = layers.header(folder, layer).backing  # From our link: a merge may replace theirs.
        durable.sync(folder)

    def _put(self, volume: str, layer: str, create: Callable[[Path], None]) -> None:
        partial = durable.aside(path := self._made_folder(volume) / layer)
        try:
            create(partial)
            durable.publish(partial, path)
        finally:
            partial.unlink(missing_ok=True)

    def _made_folder(self, volume: str) -> Path:
        durable.make_folder(self._root / volume)
        return self._root / volume
