"""One QEMU process."""

import asyncio
import contextlib
import os
import secrets
from collections.abc import AsyncIterator, Callable
from functools import partial
from pathlib import Path
from typing import TypeVar

from box_hypervisor import ram
from box_hypervisor.console import Console
from box_hypervisor.driver import Disk, MachineFolder
from box_hypervisor.errors import HypervisorError
from box_hypervisor.jail import View
from box_hypervisor.launcher import Extend, Launcher, Narrow, Widen
from box_hypervisor.network.namespace import Listeners
from box_hypervisor.process import Process
from box_hypervisor.qemu import command_line, guest_ram
from box_hypervisor.qemu.command_line import LAYER_PREFIX
from box_hypervisor.qemu.monitor import Monitor, connect_socket

T = TypeVar("T")

# With no more than this left to copy, a caller is served about as soon by a sleep and a wake.
SHORT_COPY = 64 << 20


class QemuVm:
    def __init__(
        self,
        folder: MachineFolder,
        process: Process,
        listeners: Listeners,
        console: Console,
        launcher: Launcher,
        disk: Disk | None = None,
    ) -> None:
        self.pid = process.pid
        self.listeners = listeners
        self.exited = process.exited
        self._folder = folder
        self._process = process
        self._console = console
        self.exited.add_done_callback(lambda _: console.close())  # First, so that others find its last words.
        self._launcher = launcher
        self._disk = disk  # What it is known to write, and nothing else.
        self._holds_ram, self._is_cancelled = True, False
        self._draft: guest_ram.Draft | None = None
        self._monitor = Monitor(process.pid)
        # Connected before the state is loaded, so that the guest never sees the port close.
        self._first_link = connect_socket(folder.path / command_line.LINK_SOCKET)

    async def connect_monitor(self) -> None:
        await self._monitor.connect(self._folder.path / command_line.MONITOR_SOCKET)

    async def load(self) -> None:
        await self._on_ram("given its memory", partial(guest_ram.map_privately, self.pid, self._folder))
        await self._monitor.load_state(await asyncio.to_thread(self._folder.devices.read_bytes), self.exited)

    async def connect_link(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        if self._first_link.fileno() < 0:
            # The port misses a close that comes while the guest is halted. The guest's next write then fails,
            # and QEMU holds back all its output until it sees another close.
            connect_socket(self._folder.path / command_line.LINK_SOCKET).close()
            connection = connect_socket(self._folder.path / command_line.LINK_SOCKET)
        else:
            connection = self._first_link.dup()
            self._first_link.close()
        return await asyncio.open_unix_connection(sock=connection, limit=1 << 20)

    async def run(self) -> None:
        async with self._monitor.deadline("cont"):
            # QEMU reports a save as complete a moment before it can leave it, and has no event for that.
            while await self._status() == "finish-migrate":
                await asyncio.sleep(0.002)
        await self._monitor.execute("cont")

    async def halt(self) -> None:
        await self._monitor.execute("stop")

    async def writes(self) -> int:
        disks = [each["stats"] for each in await self._monitor.execute("query-blockstats")]
        return sum(each["wr_operations"] + each["unmap_operations"] for each in disks)

    async def abandon_save(self) -> None:
        await self._monitor.execute("migrate_cancel")
        async with self._monitor.deadline("migrate_cancel"):
            while (await self._monitor.execute("query-migrate")).get("status") == "cancelling":
                await asyncio.sleep(0.01)
        await asyncio.to_thread(self._folder.partial_ram.unlink, missing_ok=True)

    @contextlib.asynccontextmanager
    async def copied_ahead(self) -> AsyncIterator[None]:
        self._is_cancelled = False
        copy = partial(guest_ram.copy_ahead, self.pid, self._folder, lambda left: self._is_cancelled)
        try:
            self._draft = await self._on_ram("saved", copy)
            yield
        finally:
            self._draft = None
            if self._holds_ram:
                await asyncio.to_thread(self._folder.partial_ram.unlink, missing_ok=True)

    async def save(self, is_wanted: Callable[[], bool] = lambda: False) -> None:
        self._is_cancelled = False
        draft, self._draft = self._draft, None
        await self.halt()
        state, folder = await self._monitor.save_state(self.exited), self._folder

        def should_abandon(left: int) -> bool:
            return self._is_cancelled or (left > SHORT_COPY and is_wanted())

        def store() -> None:
            folder.devices.write_bytes(state)
            guest_ram.save(self.pid, folder, should_abandon, draft)
            for path in (folder.devices, folder.path, folder.path.parent):
                _sync(path)

        await self._on_ram("saved", store)
        # The kernel takes a killed process's pages away at once, and they would have passed for unchanged.
        await self._status()

    async def is_out_of_disk(self) -> bool:
        return await self._status() == "io-error"

    async def move_to(self, folder: MachineFolder, disk: Disk) -> None:
        self._folder.path.rename(folder.path)
        self._folder = folder
        self._console.follow(folder)
        if disk != self._disk:
            await self._replace_disk(disk)

    async def use_disk(self, disk: Disk) -> None:
        if disk == self._disk:
            return
        self._disk = None
        view = command_line.disk_view(disk)
        present, wanted = await self._top_layer(), command_line.node_name(disk)
        if present != wanted and disk.format == "raw":
            return await self._replace_disk(disk)
        if present != wanted:
            await self._launcher.change_jail(Widen(self.pid, view))
            if wanted not in await self._layers():
                await self._monitor.execute("blockdev-add", {**command_line.layer(disk), "backing": None})
            await self._monitor.execute("blockdev-snapshot", {"node": present, "overlay": wanted})
        # The old layer is about to be a snapshot, which other boxes may come to share.
        await self._launcher.change_jail(Narrow(self.pid, view))
        self._disk = disk

    async def use_base(self, base: Disk) -> None:
        await self._launcher.change_jail(Widen(self.pid, View(readable=[str(base.path.parent)])))
        top, name = await self._top_layer(), LAYER_PREFIX + secrets.token_hex(8)
        file = {"driver": "file", "filename": str(base.path)}
        await self._monitor.execute(
            "blockdev-add", {"driver": base.format, "node-name": name, "read-only": True, "file": file}
        )
        options = {"driver": "qcow2", "node-name": top, "discard": "unmap", "file": f"file-{top}"}
        await self._monitor.execute("blockdev-reopen", {"options": [{**options, "backing": name}]})
        await self._close_layers_but(top, name)

    async def resize_disk(self, size: int) -> None:
        await self._monitor.execute("block_resize", {"node-name": await self._top_layer(), "size": size})

    async def kill(self) -> None:
        await self._process.kill()
        await self.release()
        if self._holds_ram:  # Only once, since the folder may have another VM by the next time.
            self._holds_ram = False
            await asyncio.to_thread(ram.release, self._folder)

    async def release(self) -> None:
        await self._monitor.close()
        self._first_link.close()
        self.listeners.close()
        self._console.close()

    async def _replace_disk(self, disk: Disk) -> None:
        self._disk, wanted = None, command_line.node_name(disk)
        await self._launcher.change_jail(Extend(self.pid, command_line.disk_view(disk)))
        if wanted not in await self._layers():
            await self._monitor.execute("blockdev-add", command_line.layer(disk))
        device = {"path": f"/machine/peripheral/{command_line.DISK_DEVICE}", "property": "drive"}
        await self._monitor.execute("qom-set", {**device, "value": wanted})
        await self._close_layers_but(wanted)
        self._disk = disk

    async def _close_layers_but(self, *used: str) -> None:
        """Each layer holds the one below it open, so they go from the top down."""
        unused = set(await self._layers()) - set(used)
        for _ in range(len(unused)):
            for layer in list(unused):
                with contextlib.suppress(HypervisorError):
                    await self._monitor.execute("blockdev-del", {"node-name": layer})
                    unused.remove(layer)

    async def _status(self) -> str:
        return str((await self._monitor.execute("query-status"))["status"])

    async def _top_layer(self) -> str:
        devices = await self._monitor.execute("query-block")
        names: list[str] = [device["inserted"]["node-name"] for device in devices]
        return next(name for name in names if name.startswith(LAYER_PREFIX))

    async def _layers(self) -> list[str]:
        nodes = await self._monitor.execute("query-named-block-nodes", {"flat": True})
        return [node["node-name"] for node in nodes if node["node-name"].startswith(LAYER_PREFIX)]

    async def _on_ram(self, done: str, work: Callable[[], T]) -> T:
        working = asyncio.ensure_future(asyncio.to_thread(work))
        try:
            return await asyncio.shield(working)
        except asyncio.CancelledError:
            self._is_cancelled = True  # Left alone, the thread would write on.
            await asyncio.gather(working, return_exceptions=True)
            raise
        except (ProcessLookupError, ChildProcessError, PermissionError) as error:
            raise HypervisorError(f"The VM could not be {done}: {error}. Run `box doctor`.") from None


def _sync(path: Path) -> None:
    fd = os.open(path, os.O_RDONLY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)
