"""Moves a box between running, asleep and stopped. Callers are operations on the box."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from datetime import UTC, datetime
from functools import partial
from typing import Literal

import structlog
from msgspec.structs import replace

from box_app.base import metrics
from box_app.base.error_mapping import HOST_DISK_FULL
from box_app.boxes.box import Box
from box_app.boxes.registry import Registry
from box_app.catalog.records import Machine
from box_app.host.capacity import Capacity
from box_app.host.vm_files import VmFiles
from box_app.identity.callers import unasked
from box_app.power import activity
from box_app.power.hooks import Hooks
from box_app.vms import clock_sync, control
from box_app.vms.provisioning import Provisioner
from box_client.errors import BoxError, DiskFull, NoMemory
from box_client.units import format_size
from box_hypervisor import ram
from box_hypervisor.driver import Driver, Shape, Vm
from box_hypervisor.errors import GuestRefused, HostOverloaded, HypervisorError, StateRejected
from box_hypervisor.guest import Guest
from box_hypervisor.guest_messages import Shutdown
from box_hypervisor.process import EXIT_NOTICE_DELAY
from box_storage.volumes.interface import Volumes

# How long a box that waits for room waits for another's before-sleep hook.
EVICTION_PATIENCE = 30
CRASHED = "its VM ended without warning, so its processes were lost. What they had flushed is on its disk."
MISFIT = "they were saved with another QEMU, CPU or virtual hardware"
INIT_FAILED = "its /sbin/init failed, so it was started without it. Mend that, then restart it."

log = structlog.get_logger()


class Power:
    def __init__(
        self,
        driver: Driver,
        volumes: Volumes,
        vm_files: VmFiles,
        provisioner: Provisioner,
        capacity: Capacity,
        registry: Registry,
        hooks: Hooks,
    ) -> None:
        self.hooks = hooks
        self.vms = control.Vms(driver, volumes, provisioner, self._watch)
        self.on_changed: Callable[[Box], None] = lambda box: None
        self.on_rested: Callable[[Box], None] = lambda box: None
        self.on_linked: Callable[[Box, Guest], None] = lambda box, guest: None
        self.bring_back: Callable[[Box], Awaitable[None]]
        self._driver = driver
        self._vm_files = vm_files
        self._capacity = capacity
        self._registry = registry
        self._admitting = asyncio.Lock()

    async def ensure_running(self, box: Box) -> Guest:
        box.require_owned()
        await self.bring_back(box)
        await self.mend(box)
        if box.running is None:
            began, was = time.monotonic(), box.record.state
            async with self._admitted(box):
                await self._resume(box)
            metrics.wake_seconds.labels(was).observe(seconds := time.monotonic() - began)
            log.info("running", box=box.name, was=was, seconds=round(seconds, 3))
            self.on_changed(box)
        box.touch()
        assert box.guest
        return box.guest

    async def mend(self, box: Box) -> None:
        """Makes a box that is said to be running either answer, or be known as stopped."""
        if box.record.state == "running" and box.running is None:
            await self.vms.adopt(box)
        running = box.running
        if running and not running.vm.exited.done():
            if running.out_of_disk:
                if await self._capacity.is_out_of_room():
                    raise DiskFull(f"{box.name} is paused until there is room. {HOST_DISK_FULL}")
                await running.vm.run()
                running.out_of_disk = False
                await control.unless_out_of_disk(box, clock_sync.catch_up(box))
            if box.guest and not box.guest.is_lost:
                return
            try:
                return await self.vms.connect(box)
            except HypervisorError:
                if not await _ends_soon(running.vm):
                    raise
        if box.record.state == "running":
            if not box.is_halt_unrecorded:
                log.warning("VM lost", box=box.name, console=box.folder.last_words())
                metrics.vm_crashes.inc()
                with unasked():
                    box.note("crashed")
            box.disk_changed = True
            comes_back = box.record.intent == "restart" or box.record.idle_seconds is None
            intent = "restart" if comes_back and box.record.intent != "stop" else None
            await self._halt(box, intent=intent, notice=control.dated(CRASHED))

    async def sleep(self, box: Box, intent: Literal["restart"] | None = None) -> None:
        await self.mend(box)
        if box.running is None or box.guest is None:
            return await box.update(intent=intent)
        vm, guest = box.running.vm, box.guest
        await control.freeze(box)
        try:
            await guest.pause()
            await vm.save()
            saved = await asyncio.to_thread(ram.identity, box.folder)
            # Nobody may see a sleeping box that still has a process.
            await box.update_around(
                partial(self.vms.kill, box, keep_link=True),
                state="asleep",
                ram=saved,
                changed=box.disk_changed,
                intent=intent,
                rested_at=datetime.now(UTC),
            )
        except Exception:
            if box.running:
                try:
                    await vm.run()
                    await control.unless_out_of_disk(box, guest.resume())
                except (HypervisorError, DiskFull):
                    guest.disconnect()
            raise
        log.info("asleep", box=box.name)
        box.note("slept", why=box.why)
        self.on_rested(box)

    async def stop(self, box: Box, intent: Literal["restart"] | None = None) -> None:
        if box.record.state == "archived":
            await box.update(machine=None, intent=intent)
            self.on_changed(box)
            return
        if box.record.state == "asleep" and self.why_not_resumable(box) is None:
            # Its processes get the same chance to end well as a running box's, if there is room to wake.
            with contextlib.suppress(BoxError, HypervisorError, GuestRefused):
                await self.ensure_running(box)
        before = box.record.intent
        await box.update(intent=intent or "stop")
        try:
            notice = await self.vms.flush(box, end_processes=True)
        except DiskFull:  # Stopping now would lose what the guest has not written out.
            await box.update(intent=before)
            raise
        was = box.record.state
        await self._halt(box, intent=intent, notice=notice)
        if was != "stopped":
            box.note("stopped", why=box.why, notice=notice)

    async def restart(self, box: Box) -> None:
        await self.stop(box, "restart")
        try:
            await self.ensure_running(box)
        except Exception:
            if box.record.idle_seconds is not None:
                await box.update(intent=None)
            raise

    def fits(self, machine: Machine) -> bool:
        return self._shape_for(machine) is not None

    async def record_saved_vm(self, box: Box, machine: Machine) -> None:
        """For a stopped box whose folder has been given a saved VM, unless it does not fit this host."""
        if self.fits(machine):
            saved = await asyncio.to_thread(ram.identity, box.folder)
            await box.update(state="asleep", machine=machine, ram=saved, rested_at=datetime.now(UTC))
        else:
            await box.update(
                notice=control.dated(f"it got its disk without its processes, because {MISFIT}.")
            )

    async def evict_one(self) -> bool:
        """Puts the least recently used idle box to sleep. False if there is none."""

        async def evict(box: Box) -> bool:
            if box.running is None or activity.reasons(box):
                return False
            log.info("sleeping to make room", box=box.name)
            with unasked():
                box.why = "evicted, to make room in the host's memory"
                await self.sleep(box)
            return True

        for box in sorted(self._registry, key=lambda box: box.active_at):
            # One with an operation may be waiting for room itself, so it cannot be waited for.
            if box.is_ready and not box.uses and box.record.idle_seconds is not None:
                with contextlib.suppress(BoxError):
                    await box.operate("look", partial(activity.look, box))
                    if activity.reasons(box):
                        continue
                    async with self.hooks.before_sleep(box, EVICTION_PATIENCE) as excuse:
                        if not excuse and box.is_ready and await box.operate("eviction", partial(evict, box)):
                            return True
        return False

    @contextlib.asynccontextmanager
    async def _admitted(self, box: Box) -> AsyncIterator[None]:
        async with self._admitting:
            if (short := -self._capacity.disk_left(joining=box)) > 0:
                raise DiskFull(
                    f"The host's disk is too full to run {box.name}. "
                    f"Free at least {format_size(short)} there, or delete a box with --purge."
                )
            while (short := self._capacity.memory_needed(box.folder) - self._capacity.memory_left()) > 0:
                if not any(other.running for other in self._registry):
                    break  # Its RAM is a file, so the host can page what does not fit.
                if not await self.evict_one():
                    raise NoMemory(
                        f"The host needs {format_size(short)} more memory to run {box.name}, and no running "
                        "box is idle. Put one to sleep with `box sleep NAME`, or try again later."
                    )
            self._capacity.starting.add(box)
        try:
            yield
        finally:
            self._capacity.starting.discard(box)

    async def _resume(self, box: Box) -> None:
        """Resumes the box's own RAM if it can, and otherwise a copy of the template."""
        if box.record.state == "asleep" and (why := self.why_not_resumable(box)):
            await self._give_up_memory(box, why)
        record = box.record
        is_fresh = record.state != "asleep"
        if is_fresh or record.machine is None:
            shape = Shape(record.memory, record.cpus)
            machine = Machine(record.memory, record.cpus, record.disk, self._driver.fingerprint(shape))
        else:
            fitted = self._shape_for(record.machine)
            assert fitted
            shape = fitted
            # From here on the guest may use whatever this host adds.
            machine = replace(record.machine, fingerprint=self._driver.fingerprint(shape))
        try:
            if is_fresh:
                await self._vm_files.prepare(box.folder, shape)
            vm = await self.vms.load(box, shape)
            intent = "create" if record.intent == "create" else None
            kept = record.notice if is_fresh or record.displaced_by else None
            await box.update(state="running", machine=machine, ram=None, intent=intent, notice=kept)
        except Exception as error:
            await self.vms.kill(box, keep_link=True)  # The guest has not run, so saved RAM is still good.
            if is_fresh:
                await self._vm_files.drop_ram(box.folder)
            elif isinstance(error, StateRejected) and machine != record.machine:
                log.warning("saved VM rejected", box=box.name, cause=str(error))
                await self._give_up_memory(box, MISFIT)
                return await self._resume(box)
            elif isinstance(error, HypervisorError) and not isinstance(error, HostOverloaded):
                raise HypervisorError(
                    f"{error} To start it from its disk instead: box restart {box.name}"
                ) from None
            raise
        box.note("started" if is_fresh else "woke", why=box.why)
        try:
            await self.vms.run(box)
            await self.vms.connect(box)
        except Exception as error:
            has_crashed = isinstance(error, HypervisorError) and await _ends_soon(vm)
            if is_fresh:
                await self._halt(box, intent=record.intent, notice=record.notice)
            if has_crashed:
                said = box.folder.last_words() or "nothing"
                raise HypervisorError(f"The VM ended as it started. Its console said: {said}") from None
            raise
        if not is_fresh:
            self.hooks.after_wake(box)

    def why_not_resumable(self, box: Box) -> str | None:
        if box.record.machine is None or not self.fits(box.record.machine):
            return MISFIT
        if box.record.ram is None or box.record.ram != ram.identity(box.folder):
            return "its saved memory was missing or had been replaced"
        return None

    def _shape_for(self, machine: Machine) -> Shape | None:
        return self._driver.fit(Shape(machine.memory, machine.cpus), machine.fingerprint)

    async def _give_up_memory(self, box: Box, why: str) -> None:
        log.warning("starting from disk", box=box.name, cause=why)
        notice = control.dated(f"it was started from its disk, without its processes, because {why}.")
        await self._halt(box, intent=box.record.intent, notice=notice)
        box.note("stopped", why=why)

    async def _halt(self, box: Box, *, intent: str | None, notice: str | None) -> None:
        await self.vms.kill(box)
        if box.record.state == "running":
            box.is_halt_unrecorded = True
            await self._vm_files.drop_ram(box.folder)  # It cannot resume, and the catalog may need its room.
        notice = box.record.notice if box.record.displaced_by else notice
        if self._capacity.is_disk_full():
            self._capacity.drop_ballast()
        await box.update(
            state="stopped",
            machine=None,
            ram=None,
            changed=box.disk_changed,
            intent=intent,
            notice=notice,
            rested_at=datetime.now(UTC),
        )
        await self._vm_files.drop_ram(box.folder)
        self.on_rested(box)

    def _watch(self, box: Box, guest: Guest) -> None:
        """Follows a link for as long as it lasts, sleeps included, and acts on how it ends."""

        async def respond(shutdown: Shutdown | None) -> None:
            if box.guest is not guest:
                return
            if shutdown is None:
                await self.mend(box)
            elif shutdown.init_failed:
                box.init_failed = True
                await self.restart(box)
                await box.update(notice=control.dated(INIT_FAILED))
            else:
                await (self.restart if shutdown.restart else self.stop)(box)

        async def watch() -> None:
            shutdown = None
            try:
                shutdown = await guest.wait_for_shutdown()
            except (HypervisorError, GuestRefused):
                guest.disconnect()
                if box.guest is guest and box.running:  # Also paces an agent that keeps breaking the link.
                    await _ends_soon(box.running.vm)
            if box.guest is guest:
                why = "its init failed" if shutdown and shutdown.init_failed else "asked from inside"
                await box.operate("shutdown", partial(respond, shutdown), why)

        with unasked():
            box.chores.spawn(watch(), "watching", box=box.name)
            self.on_linked(box, guest)


async def _ends_soon(vm: Vm) -> bool:
    return bool((await asyncio.wait([vm.exited], timeout=EXIT_NOTICE_DELAY))[0])
