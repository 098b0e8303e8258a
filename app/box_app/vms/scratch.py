"""VMs and volumes that belong to no box. What a crash leaves of one, the next start-up sweeps away."""

import asyncio
import contextlib
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import NamedTuple, NoReturn

from box_app.base.tasks import first_of
from box_app.host.capacity import Capacity
from box_app.host.vm_files import VmFiles
from box_hypervisor.driver import Disk, Driver, Shape, Vm
from box_hypervisor.guest import Guest
from box_storage.errors import Damaged
from box_storage.volumes.block_server import BlockServer
from box_storage.volumes.interface import Volumes
from box_storage.volumes.lazy import LazyVolumes

SCRATCH_PREFIX = "scratch"
# Seconds, for a bucket that does not answer.
PATIENCE = 60


class ScratchVm(NamedTuple):
    volume: str
    head: str
    vm: Vm
    guest: Guest


class Scratch:
    def __init__(self, driver: Driver, volumes: LazyVolumes, vm_files: VmFiles, capacity: Capacity) -> None:
        self._driver = driver
        self._volumes = volumes
        self._vm_files = vm_files
        self._capacity = capacity

    @contextlib.asynccontextmanager
    async def running(
        self, shape: Shape, disk_size: int, fill: Callable[[str], Awaitable[str]]
    ) -> AsyncIterator[ScratchVm]:
        """`fill` gives the volume its head. The guest has no network, and is yet to be started."""
        name, guest = SCRATCH_PREFIX + secrets.token_hex(8), Guest()
        folder = self._vm_files.folder(name)
        cleanup = contextlib.AsyncExitStack()
        try:
            cleanup.push_async_callback(self._volumes.delete, name)
            cleanup.push_async_callback(self._vm_files.remove, folder)
            head = await fill(name)
            await self._volumes.make_room(name, head, disk_size)
            await self._vm_files.prepare(folder, shape)
            self._capacity.charge(folder)
            cleanup.callback(self._capacity.release, folder)
            loading = self._driver.load(folder, shape, Disk(*await self._volumes.device(name, head)))
            server = self._volumes.server(name)
            vm = await (first_of(loading, _give_up(server, guest)) if server else loading)
            cleanup.push_async_callback(vm.kill)
            cleanup.callback(guest.disconnect)
            if server:
                guest.allow_for(lambda: server.waited_at)
                await cleanup.enter_async_context(_unless_bucket_fails(server, guest))
            await vm.run()
            await guest.connect(vm)
            await vm.resize_disk(disk_size)
            yield ScratchVm(name, head, vm, guest)
        finally:
            await asyncio.shield(cleanup.aclose())


@contextlib.asynccontextmanager
async def scratch_volume(volumes: Volumes, prefix: str = SCRATCH_PREFIX) -> AsyncIterator[str]:
    """Gives the name for a volume, and deletes that afterwards."""
    name = prefix + secrets.token_hex(8)
    try:
        yield name
    finally:
        await asyncio.shield(volumes.delete(name))


async def _give_up(server: BlockServer, guest: Guest) -> NoReturn:
    """Nobody waits for ever on a VM that is not a box. Its work is broken off, and fails with the cause."""
    while True:
        await asyncio.sleep(0.25)
        for wait in server.waits:
            if wait.error and (isinstance(wait.error, Damaged) or time.monotonic() - wait.since > PATIENCE):
                guest.disconnect()
                raise wait.error


@contextlib.asynccontextmanager
async def _unless_bucket_fails(server: BlockServer, guest: Guest) -> AsyncIterator[None]:
    watching = asyncio.create_task(_give_up(server, guest))
    try:
        yield
    finally:
        if not watching.cancel():
            watching.result()
