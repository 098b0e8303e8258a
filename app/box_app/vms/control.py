"""A box's VM process and the link to its agent. Callers are operations on the box."""

import asyncio
import contextlib
import dataclasses
from collections.abc import AsyncIterator, Callable, Coroutine
from functools import partial
from typing import Any, TypeVar
from weakref import WeakSet

import structlog
from msgspec.structs import replace

from box_app.audit.actor import SERVICE, acting_as
from box_app.base.error_mapping import HOST_DISK_FULL
from box_app.base.tasks import first_of
from box_app.boxes import changes
from box_app.boxes.box import Box
from box_app.boxes.running import Running, Writes
from box_app.vms import process_audit
from box_app.vms.guest_calls import GuestCalls
from box_app.vms.provisioning import Provisioner
from box_app.vms.spares import Spare
from box_client.errors import BucketFailed, DiskFull
from box_hypervisor import process
from box_hypervisor.driver import Disk, Driver, Shape, Vm
from box_hypervisor.errors import GuestRefused, GuestUnreachable, HypervisorError
from box_hypervisor.guest import FLUSH_DEADLINE, Guest
from box_hypervisor.network.neighbours import Using
from box_hypervisor.network.relay import Relay
from box_hypervisor.network.terms import Terms
from box_storage.volumes.interface import Device, Volumes

T = TypeVar("T")

# For a guest that has already failed to answer.
LAST_CHANCE = 20
# The guest is well, but waits for room on the host or for the bucket.
HELD_UP = (DiskFull, BucketFailed)
UNFLUSHED = "it did not answer, so it was stopped without a flush: its last writes may be lost."

log = structlog.get_logger()


class Vms:
    def __init__(
        self, driver: Driver, volumes: Volumes, provisioner: Provisioner, guest_calls: GuestCalls
    ) -> None:
        self._driver = driver
        self._volumes = volumes
        self._provisioner = provisioner
        self._guest_calls = guest_calls
        self._without_init: WeakSet[Box] = WeakSet()
        # Set by a higher layer, since it wakes the other box and may have to find its host.
        self.connect_to_neighbour: Callable[[Box, str, int, Using], Coroutine[Any, Any, None]] | None = None

    def skip_init_once(self, box: Box) -> None:
        """The box's next start runs a stand-in for its /sbin/init."""
        self._without_init.add(box)

    async def use_head(self, box: Box) -> None:
        """Makes sure that the VM, if there is one, writes where the catalog says."""
        if box.running:
            await box.running.vm.use_disk(await self._disk(box))

    async def use_base(self, box: Box, base: Device) -> None:
        """Has the VM, if there is one, reopen what lies under its head."""
        await reads_answered(box)
        if box.running:
            await box.running.vm.use_base(Disk(*base))

    async def require_in_hand(self, box: Box) -> None:
        """As `use_head`, and raises if the box may have a VM that this service has not adopted."""
        if box.record.state == "running" and box.running is None:
            raise GuestUnreachable(f"The box is not answering. Try `box restart {box.name}`.")
        await self.use_head(box)

    async def seal_head(self, box: Box) -> str:
        """Returns a snapshot of the disk as it is. The box carries on from there."""
        old_head = box.record.head
        await reads_answered(box)
        await self.use_head(box)
        if (head := await self._volumes.next_head(box.id, old_head)) != old_head:
            # Recorded first: the new head reads through to the old one, wherever the VM is writing.
            await box.apply(changes.MoveHead(head))
            await self.use_head(box)
        return await self._volumes.seal(box.id, old_head)

    async def load(self, box: Box, shape: Shape) -> Vm:
        """The VM saved in the box's folder, still halted."""
        await self._provisioner.ready()
        # QEMU reads the disk's first sector as it starts.
        vm = await _unless_bucket_fails(box, self._driver.load(box.folder, shape, await self._disk(box)))
        self._attach(box, vm)
        return vm

    async def take_over(self, box: Box, spare: Spare) -> Vm:
        """From here on the box's network policy holds. Until now the VM has had no network at all."""
        assert spare.vm
        await self._provisioner.ready()
        self._attach(box, spare.vm)
        return spare.vm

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
        self._attach(box, vm)
        box.mark_disk_changed()  # The last service may have seen a change and not recorded it.
        await self.use_head(box)
        await vm.run()
        log.info("adopted", box=box.name)

    async def connect(self, box: Box, spare: Spare | None = None) -> Guest | None:
        """Carries on the link that was open before a sleep, or returns a new one. A new VM gets its disk."""
        assert box.running
        running, vm = box.running, box.running.vm
        guest = spare.guest if spare else box.guest if box.guest and not box.guest.is_lost else Guest()
        guest.allow_for(lambda: box.fetching.waited_at if box.fetching else float("-inf"))
        try:
            hello = (spare and spare.hello) or await unless_held_up(box, guest.connect(vm))
            running.setup_digest = hello.setup_digest
            if hello.machine_id is None:
                if not (spare and spare.head):
                    await self._resize(box)
                provision = await self._provisioner.provision(box.record)
                await unless_held_up(
                    box, guest.start(replace(provision, run_init=box not in self._without_init))
                )
                running.setup_digest = provision.setup.digest
                self._without_init.discard(box)
                box.mark_disk_changed()
            elif hello.machine_id != box.id:  # These processes were saved in another box.
                await self._identify(box, running, guest)
        except BaseException:
            guest.disconnect()
            raise
        if guest is box.guest:
            return None
        box.link(guest)
        with acting_as(SERVICE):
            self._guest_calls.offer(box, guest)
        return guest

    async def catch_up(self, box: Box) -> None:
        """Tells a guest that has just been connected what was changed while it could not hear."""
        await self.configure(box)
        with contextlib.suppress(GuestRefused):  # A file system with errors cannot grow, but can be used.
            await self.grow_disk(box)

    async def configure(self, box: Box) -> None:
        """Tells a running guest of any change to its name, services and variables."""
        setup = await self._provisioner.setup(box.record)
        if (running := box.running) and box.guest and running.setup_digest != setup.digest:
            if (running.setup_digest or "").partition(" ")[0] != box.name:
                await self._identify(box, running, box.guest)
            await unless_held_up(box, box.guest.configure(setup))
            running.setup_digest = setup.digest

    def enforce(self, box: Box) -> None:
        """Tells the relay of a change to the policy or the secrets. This one needs no turn."""
        if box.running:
            box.running.relay.enforce(self._terms(box))

    async def grow_disk(self, box: Box) -> None:
        machine, size = box.record.machine, box.record.disk
        if box.running and box.guest and machine and machine.disk < size:
            await self.use_head(box)
            await self._resize(box)
            await unless_held_up(box, box.guest.grow_disk(size))
            await box.apply(changes.GrowDisk(size))

    async def flush(self, box: Box, *, end_processes: bool) -> str | None:
        """Gets all that the guest has written onto its disk, before a kill. Returns a notice if it cannot."""
        deadline = FLUSH_DEADLINE
        if guest := box.guest:
            try:
                await unless_held_up(box, guest.activity())
                if end_processes and box.running:
                    box.running.is_half_stopped = True
                    await unless_held_up(box, guest.stop())
            except (HypervisorError, GuestRefused):
                deadline = LAST_CHANCE
            except BucketFailed:
                pass  # A flush may need no block from the bucket.
        try:
            await freeze(box, deadline)
        except (HypervisorError, GuestRefused, BucketFailed):
            box.mark_disk_changed()
            return box.dated(UNFLUSHED)
        return None

    async def kill(self, box: Box, *, keep_link: bool = False) -> None:
        if not keep_link:
            box.unlink()
        if running := box.detach_vm():
            try:
                await running.relay.close()
            finally:
                await running.vm.kill()
        await process.kill_recorded(box.folder.process)  # One that could not be adopted.

    async def _identify(self, box: Box, running: Running, guest: Guest) -> None:
        await unless_held_up(box, guest.rename(await self._provisioner.provision(box.record)))
        running.setup_digest = box.name
        box.mark_disk_changed()

    def _attach(self, box: Box, vm: Vm) -> None:
        relay = Relay(vm.listeners, self._terms(box), box.address_book, box.note)
        now = box.clock.monotonic()
        box.attach_vm(
            Running(
                vm, relay, looked_at=now, collect_at=now + process_audit.FIRST_COLLECTION, writes=Writes(now)
            )
        )

    def _terms(self, box: Box) -> Terms:
        return dataclasses.replace(
            self._provisioner.terms(box.record),
            gate=box.may_run if box.is_leased else None,
            neighbours=self.connect_to_neighbour and partial(self.connect_to_neighbour, box),
        )

    async def _disk(self, box: Box) -> Disk:
        return Disk(*await self._volumes.device(box.id, box.record.head))

    async def _resize(self, box: Box) -> None:
        assert box.running
        await reads_answered(box)
        await self._volumes.make_room(box.id, box.record.head, box.record.disk)
        await box.running.vm.resize_disk(box.record.disk)


async def freeze(box: Box, deadline: float = FLUSH_DEADLINE) -> None:
    if box.guest is None:
        raise GuestUnreachable(f"The box is not answering. Try `box restart {box.name}`.")
    try:
        if await unless_held_up(box, box.guest.freeze(deadline)):
            box.mark_disk_changed()
    except Exception:
        box.mark_disk_changed()
        # The freeze may yet happen, with nobody waiting to undo it.
        box.spawn("thaw", box.guest.thaw())
        raise
    await process_audit.collect(box)  # Every sleep, stop and restore comes through here.


@contextlib.asynccontextmanager
async def frozen(box: Box) -> AsyncIterator[None]:
    """Holds the disk still and complete. That of a box with no VM already is."""
    guest = box.guest
    if box.running is None:
        yield
        return
    await reads_answered(box)  # First, so that it is not frozen while it waits.
    await freeze(box)
    try:
        yield
    finally:
        assert guest
        with contextlib.suppress(HypervisorError, *HELD_UP):  # The agent also thaws by itself.
            await unless_held_up(box, guest.thaw())


async def reads_answered(box: Box) -> None:
    """QEMU finishes every read before it halts or changes layers, and the whole VM stands still meanwhile."""
    if box.fetching and box.running:
        await _unless_bucket_fails(box, box.fetching.reads_answered())


async def unless_held_up(box: Box, request: Coroutine[Any, Any, T]) -> T:
    """A guest that is halted for lack of room, or waits for the bucket, might not answer for hours."""

    async def notice_halt() -> T:
        while True:
            await asyncio.sleep(1)
            if (running := box.running) and await running.vm.is_out_of_disk():
                running.out_of_disk = True
                raise DiskFull(HOST_DISK_FULL)

    return await _unless_bucket_fails(box, first_of(request, notice_halt()))


async def _unless_bucket_fails(box: Box, request: Coroutine[Any, Any, T]) -> T:
    return await (first_of(request, box.fetching.give_up()) if box.fetching else request)
