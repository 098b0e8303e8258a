"""A box's VM process and the link to its agent. Callers are operations on the box."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Coroutine
from datetime import UTC, datetime
from typing import Any, TypeVar

import structlog
from msgspec.structs import replace

from box_app.base.error_mapping import HOST_DISK_FULL
from box_app.base.tasks import first_of
from box_app.boxes.box import Box, Running
from box_app.vms import process_audit
from box_app.vms.provisioning import Provisioner
from box_client.errors import DiskFull
from box_hypervisor import process
from box_hypervisor.driver import Disk, Driver, Shape, Vm
from box_hypervisor.errors import GuestRefused, GuestUnreachable, HypervisorError
from box_hypervisor.guest import FLUSH_DEADLINE, Guest
from box_hypervisor.network.relay import Relay
from box_storage.volumes.interface import Volumes

T = TypeVar("T")

# For a guest that has already failed to answer.
LAST_CHANCE = 20
UNFLUSHED = "it did not answer, so it was stopped without a flush: its last writes may be lost."

log = structlog.get_logger()


class Vms:
    def __init__(
        self,
        driver: Driver,
        volumes: Volumes,
        provisioner: Provisioner,
        on_link: Callable[[Box, Guest], None],
    ) -> None:
        self._driver = driver
        self._volumes = volumes
        self._provisioner = provisioner
        self._on_link = on_link

    async def use_head(self, box: Box) -> None:
        """Makes sure that the VM, if there is one, writes where the catalog says."""
        if box.running:
            await box.running.vm.use_disk(await self._disk(box))

    async def load(self, box: Box, shape: Shape) -> Vm:
        """The VM saved in the box's folder, still halted."""
        await self._provisioner.ready()
        vm = await self._driver.load(box.folder, shape, await self._disk(box))
        box.running = Running(vm, self._relay(box, vm))
        return vm

    async def run(self, box: Box) -> None:
        assert box.running
        try:
            await box.running.vm.run()
        except Exception:
            if box.guest:  # A link that was kept through the sleep would pass for a working one.
                box.guest.disconnect()
            raise

    async def adopt(self, box: Box) -> None:
        """Takes charge of the VM that an earlier service left running, if there is one."""
        await self._provisioner.ready()
        vm = await self._driver.adopt(box.folder)
        if vm is None:
            return
        box.running = Running(vm, self._relay(box, vm))
        box.disk_changed = True  # The last service may have seen a change and not recorded it.
        await self.use_head(box)
        await vm.run()
        log.info("adopted", box=box.name)

    async def connect(self, box: Box) -> None:
        """Carries on the link that was open before a sleep, if any. A fresh VM gets its disk here."""
        assert box.running
        running, vm = box.running, box.running.vm
        guest = box.guest if box.guest and not box.guest.is_lost else Guest()
        try:
            hello = await unless_out_of_disk(box, guest.connect(vm))
            running.setup_digest = hello.setup_digest
            if hello.machine_id is None:
                await self._resize(box)
                provision = await self._provisioner.provision(box.record)
                await unless_out_of_disk(box, guest.start(replace(provision, run_init=not box.init_failed)))
                running.setup_digest = provision.setup.digest
                box.init_failed = False
                box.disk_changed = True
            elif hello.machine_id != box.id:  # These processes were saved in another box.
                await unless_out_of_disk(box, guest.rename(await self._provisioner.provision(box.record)))
                box.disk_changed = True
        except BaseException:
            guest.disconnect()
            raise
        if guest is not box.guest:
            box.guest = guest
            self._on_link(box, guest)
        await self.configure(box)
        with contextlib.suppress(GuestRefused):  # A file system with errors cannot grow, but can be used.
            await self.grow_disk(box)

    async def configure(self, box: Box) -> None:
        """Tells a running guest of any change to its services and variables."""
        setup = await self._provisioner.setup(box.record)
        if (running := box.running) and box.guest and running.setup_digest != setup.digest:
            await unless_out_of_disk(box, box.guest.configure(setup))
            running.setup_digest = setup.digest

    def enforce(self, box: Box) -> None:
        """Tells the relay of a change to the policy or the secrets. This one needs no turn."""
        if box.running:
            box.running.relay.enforce(self._provisioner.terms(box.record))

    async def grow_disk(self, box: Box) -> None:
        machine, size = box.record.machine, box.record.disk
        if box.running and box.guest and machine and machine.disk < size:
            await self.use_head(box)
            await self._resize(box)
            await unless_out_of_disk(box, box.guest.grow_disk(size))
            await box.update(machine=replace(machine, disk=size))

    async def flush(self, box: Box, *, end_processes: bool) -> str | None:
        """Gets all that the guest has written onto its disk, before a kill. Returns a notice if it cannot."""
        if box.record.state != "running":
            return None
        with contextlib.suppress(HypervisorError, GuestRefused):
            if box.running is None:
                await self.adopt(box)
            if box.running and (box.guest is None or box.guest.is_lost):
                await self.connect(box)
        deadline = FLUSH_DEADLINE
        if guest := box.guest:
            try:
                await unless_out_of_disk(box, guest.activity())
                if end_processes:
                    await unless_out_of_disk(box, guest.stop())
            except (HypervisorError, GuestRefused):
                deadline = LAST_CHANCE
        try:
            await freeze(box, deadline)
        except (HypervisorError, GuestRefused):
            box.disk_changed = True
            return dated(UNFLUSHED)
        return None

    async def kill(self, box: Box, *, keep_link: bool = False) -> None:
        if box.guest and not keep_link:
            box.guest.disconnect()
            box.guest = None
        if running := box.running:
            box.running = None
            try:
                await running.relay.close()
            finally:
                await running.vm.kill()
        await process.kill_recorded(box.folder.process)  # One that could not be adopted.

    def _relay(self, box: Box, vm: Vm) -> Relay:
        return Relay(vm.listeners, self._provisioner.terms(box.record), box.address_book, box.note)

    async def _disk(self, box: Box) -> Disk:
        return Disk(*await self._volumes.device(box.id, box.record.head))

    async def _resize(self, box: Box) -> None:
        assert box.running
        await self._volumes.make_room(box.id, box.record.head, box.record.disk)
        await box.running.vm.resize_disk(box.record.disk)


def dated(notice: str) -> str:
    return f"At {datetime.now(UTC):%Y-%m-%d %H:%M} UTC {notice}"


async def freeze(box: Box, deadline: float = FLUSH_DEADLINE) -> None:
    if box.guest is None:
        raise GuestUnreachable(f"The box is not answering. Try `box restart {box.name}`.")
    try:
        box.disk_changed |= await unless_out_of_disk(box, box.guest.freeze(deadline))
    except Exception:
        box.disk_changed = True
        # The freeze may yet happen, with nobody waiting to undo it.
        box.chores.spawn(box.guest.thaw(), "thaw", box=box.name)
        raise
    await process_audit.collect(box)  # Every sleep, stop and restore comes through here.


@contextlib.asynccontextmanager
async def frozen(box: Box) -> AsyncIterator[None]:
    """Holds the disk still and complete. That of a box with no VM already is."""
    guest = box.guest
    if box.running is None:
        yield
        return
    await freeze(box)
    try:
        yield
    finally:
        assert guest
        with contextlib.suppress(HypervisorError, DiskFull):  # The agent also thaws by itself.
            await unless_out_of_disk(box, guest.thaw())


async def unless_out_of_disk(box: Box, request: Coroutine[Any, Any, T]) -> T:
    """A guest that is halted for lack of room would answer only when there is some."""

    async def notice_halt() -> T:
        while True:
            await asyncio.sleep(1)
            if (running := box.running) and await running.vm.is_out_of_disk():
                running.out_of_disk = True
                raise DiskFull(HOST_DISK_FULL)

    return await first_of(request, notice_halt())
