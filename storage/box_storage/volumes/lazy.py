"""Volumes of either backend that can start before their disk has been downloaded.

Such a volume is qcow2 layers over a stub, whose blocks are served from the bucket. No half-filled file is
ever part of it, so nothing can take a missing block for zeros. The download goes into a volume of its own. On
qcow2, that then replaces the stub. Nothing can be put under a zvol, so on ZFS the layers are copied onto it.
"""

import asyncio
from collections.abc import Collection, Mapping
from contextlib import AbstractAsyncContextManager
from pathlib import Path

from box_storage import durable
from box_storage.threads import to_the_end
from box_storage.volumes import layers
from box_storage.volumes.block_server import BlockServer
from box_storage.volumes.interface import Device, Editor, RemoteDisk, SnapshotReader, Space, Volumes
from box_storage.volumes.qcow2 import Qcow2Volumes


class LazyVolumes:
    def __init__(self, backend: Volumes, root: Path) -> None:
        """`root` is where layers are kept."""
        self.kind = backend.kind
        # A VM's process can read every layer under its disk, but not what a zvol is a clone of.
        self.hides_bases = backend.kind == "zfs"
        self._backend = backend
        self._root = root
        self._layers = backend if isinstance(backend, Qcow2Volumes) else Qcow2Volumes(root)
        # By volume, what lies under each of its stubs.
        self._remotes: dict[str, dict[str, RemoteDisk]] = {}
        self._users: dict[str, set[str]] = {}  # The volumes, by stub.
        self._servers: dict[str, BlockServer] = {}

    # Stubs

    async def resume(self, remotes: Mapping[str, RemoteDisk]) -> None:
        """Serves the stubs that an earlier service left."""
        for mark in await asyncio.to_thread(list, self._root.glob(f"*/*{layers.MARK}")) if remotes else []:
            if (stub := f"{mark.stem}.qcow2") in remotes:
                await self._serve(mark.parent.name, stub, remotes[stub])

    async def add_remote(self, volume: str, stub: str, remote: RemoteDisk) -> None:
        """Gives the volume a snapshot of that name, unless it has one."""
        if not (self._root / volume / stub).exists():
            await self._mark(volume, stub, remote)
            await self._layers.add_stub(volume, stub, remote.size)

    def users(self, stub: str) -> list[str]:
        return list(self._users.get(stub, ()))

    def server(self, volume: str) -> BlockServer | None:
        return self._servers.get(volume)

    def stub_under(self, volume: str, name: str) -> str | None:
        """What a head or snapshot still gets from the bucket."""
        if volume in self._remotes and layers.LAYER_NAME.fullmatch(name):
            return layers.stub_under(self._root / volume, name)
        return None

    def depth(self, volume: str, snapshot: str) -> int:
        """How many layers a read may have to go through."""
        return (
            len(layers.chain(self._root / volume, snapshot)) if layers.LAYER_NAME.fullmatch(snapshot) else 1
        )

    async def used_by_layers(self, volume: str) -> int:
        return await self._layers.used(volume)

    async def replace_stub(self, volume: str, stub: str, source_volume: str, snapshot: str) -> None:
        """On qcow2. The stub is served until `release_stub`, for a VM that has it open."""
        if (self._root / volume / stub).exists():
            await self._layers.replace_stub(volume, stub, source_volume, snapshot)

    async def shorten(self, volume: str, snapshot: str) -> None:
        """For a finished download, so that the next can rest on it. ZFS has no chains."""
        if self.kind == "qcow2":
            await self._layers.shorten(volume, snapshot)

    async def base_of(self, volume: str, head: str) -> Device:
        """On qcow2, what lies under a head."""
        return await self.device(volume, layers.header(self._root / volume, head).backing or head)

    async def release_stub(self, volume: str, stub: str) -> None:
        self._mark_of(volume, stub).unlink(missing_ok=True)
        self._remotes.get(volume, {}).pop(stub, None)
        if users := self._users.pop(stub, set()) - {volume}:
            self._users[stub] = users
        if self._remotes.get(volume) == {}:
            del self._remotes[volume]
            await self._servers.pop(volume).close()

    async def close(self) -> None:
        for server in list(self._servers.values()):
            await server.close()

    # As any backend

    async def from_image(self, volume: str, image: Path) -> str:
        return await self._backend.from_image(volume, image)

    async def blank(self, volume: str, size: int) -> str:
        return await self._backend.blank(volume, size)

    async def fork(self, volume: str, source_volume: str, snapshot: str) -> str:
        if stub := self.stub_under(source_volume, snapshot):
            await self._mark(volume, stub, self._remotes[source_volume][stub])
        return await self._keeper(snapshot).fork(volume, source_volume, snapshot)

    async def branch(self, volume: str, snapshot: str) -> str:
        return await self._keeper(snapshot).branch(volume, snapshot)

    def edit(self, volume: str, head: str, size: int) -> AbstractAsyncContextManager[Editor]:
        return self._keeper(head).edit(volume, head, size)

    async def device(self, volume: str, head: str) -> Device:
        device = await self._keeper(head).device(volume, head)
        if self.stub_under(volume, head):
            return device._replace(socket=self._root / volume / layers.SOCKET)
        return device

    async def make_room(self, volume: str, head: str, size: int) -> None:
        await self._keeper(head).make_room(volume, head, size)

    async def next_head(self, volume: str, head: str) -> str:
        return await self._keeper(head).next_head(volume, head)

    async def seal(self, volume: str, head: str) -> str:
        return await self._keeper(head).seal(volume, head)

    async def written(self, volume: str, snapshot: str) -> int:
        return await self._keeper(snapshot).written(volume, snapshot)

    async def compact(self, volume: str, head: str, keep: Collection[str]) -> Device | None:
        keeper = self._keeper(head)
        return await keeper.compact(volume, head, self._kept_by(keeper, keep))

    def can_compare(self, snapshot: str, since: str) -> bool:
        """On ZFS, layers cannot be compared with zvols."""
        return self._keeper(snapshot) is self._keeper(since)

    def read(
        self, volume: str, snapshot: str, since: str | None
    ) -> AbstractAsyncContextManager[SnapshotReader]:
        assert since is None or self.can_compare(snapshot, since)
        if self._keeper(snapshot) is self._layers:
            return self._layers.read(volume, snapshot, since, dict(self._remotes.get(volume, {})))
        return self._backend.read(volume, snapshot, since)

    def peek(self, volume: str, snapshot: str) -> AbstractAsyncContextManager[SnapshotReader]:
        return self._keeper(snapshot).peek(volume, snapshot)

    async def tidy(self, volume: str, keep: Collection[str]) -> None:
        if self._backend is not self._layers:
            await self._backend.tidy(volume, self._kept_by(self._backend, keep))
        if not (kept := self._kept_by(self._layers, keep)):
            return await self._delete_layers(volume)
        await self._layers.tidy(volume, kept)
        for stub in list(self._remotes.get(volume, ())):
            if not (self._root / volume / stub).exists():
                await self.release_stub(volume, stub)

    async def delete(self, volume: str) -> None:
        if self._backend is not self._layers:
            await self._backend.delete(volume)
        await self._delete_layers(volume)

    async def collect(self) -> None:
        await self._backend.collect()

    async def names(self) -> list[str]:
        return list({name for keeper in {self._backend, self._layers} for name in await keeper.names()})

    async def used(self, volume: str) -> int:
        return sum([await keeper.used(volume) for keeper in {self._backend, self._layers}])

    async def space(self) -> Space:
        return await self._backend.space()

    def _keeper(self, name: str) -> Volumes:
        return self._layers if layers.LAYER_NAME.fullmatch(name) else self._backend

    def _kept_by(self, keeper: Volumes, names: Collection[str]) -> list[str]:
        return [name for name in names if self._keeper(name) is keeper]

    def _mark_of(self, volume: str, stub: str) -> Path:
        return (self._root / volume / stub).with_suffix(layers.MARK)

    async def _mark(self, volume: str, stub: str, remote: RemoteDisk) -> None:
        def mark() -> None:
            durable.make_folder(self._root / volume)
            self._mark_of(volume, stub).touch()
            durable.sync(self._root / volume)

        await to_the_end(mark)
        await self._serve(volume, stub, remote)

    async def _serve(self, volume: str, stub: str, remote: RemoteDisk) -> None:
        if volume not in self._remotes:
            self._remotes[volume] = {}
            self._servers[volume] = BlockServer(self._root / volume, self._remotes[volume])
        self._remotes[volume][stub] = remote
        self._users.setdefault(stub, set()).add(volume)
        await self._servers[volume].open()

    async def _delete_layers(self, volume: str) -> None:
        await self._layers.delete(volume)
        for stub in list(self._remotes.get(volume, ())):
            await self.release_stub(volume, stub)
