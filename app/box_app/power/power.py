"""Moves a box between running, asleep and stopped. Callers are operations on the box."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Literal, TypeVar

import structlog

from box_app.audit.actor import SERVICE, acting_as
from box_app.base import metrics
from box_app.base.error_mapping import HOST_DISK_FULL
from box_app.boxes import changes, states
from box_app.boxes.box import Box
from box_app.catalog.records import Intent
from box_app.checkpoints.snapshots import Snapshots
from box_app.host.capacity import Capacity
from box_app.host.vm_files import VmFiles
from box_app.power import alarms
from box_app.power.admission import Admission
from box_app.power.hooks import Hooks
from box_app.power.saved_vms import MISFIT, SavedVms
from box_app.power.unarchiving import Unarchiver
from box_app.replication.fetch_states import FetchStates
from box_app.replication.uploads import Uploads
from box_app.vms import clock_sync
from box_app.vms.control import HELD_UP, Vms, freeze, reads_answered, unless_held_up
from box_app.vms.spares import Spare, Spares
from box_client.errors import BoxError, BucketFailed, DiskFull
from box_hypervisor import ram
from box_hypervisor.driver import Vm
from box_hypervisor.errors import GuestRefused, HostOverloaded, HypervisorError, SaveAbandoned, StateRejected
from box_hypervisor.guest import Guest
from box_hypervisor.guest_messages import Shutdown
from box_hypervisor.process import EXIT_NOTICE_DELAY
from box_storage.archive.documents import Alarm

T = TypeVar("T")

CRASHED = "its VM ended without warning, so its processes were lost. What they had flushed is on its disk."
INIT_FAILED = "its /sbin/init failed, so it was started without it. Mend that, then restart it."

log = structlog.get_logger()


class Power:
    def __init__(
        self,
        vms: Vms,
        spares: Spares,
        vm_files: VmFiles,
        saved_vms: SavedVms,
        unarchiver: Unarchiver,
        capacity: Capacity,
        admission: Admission,
        hooks: Hooks,
        snapshots: Snapshots,
        uploads: Uploads,
        fetch_states: FetchStates,
    ) -> None:
        self._vms = vms
        self._spares = spares
        self._vm_files = vm_files
        self._saved_vms = saved_vms
        self._unarchiver = unarchiver
        self._capacity = capacity
        self._admission = admission
        self._hooks = hooks
        self._snapshots = snapshots
        self._uploads = uploads
        self._fetch_states = fetch_states
        self._wanted: Counter[str] = Counter()

    async def ensure_running(self, box: Box) -> Guest:
        box.require_owned()
        await self.make_reachable(box)
        if box.running is None:
            began, was = box.clock.monotonic(), box.record.state
            async with self._admission.admitted(box, self.sleep):
                await self._resume(box)
            metrics.wake_seconds.labels(was).observe(seconds := box.clock.monotonic() - began)
            log.info("running", box=box.name, was=was, seconds=round(seconds, 3))
            self._uploads.request(box)
        box.uses.touch()
        assert box.guest
        return box.guest

    async def make_reachable(self, box: Box) -> None:
        """Afterwards it has a volume on this host, and it either answers or has no VM."""
        await self._unarchiver.bring_back(box)
        await self.reconcile(box)

    async def reconcile(self, box: Box) -> None:
        """Makes a box that is said to be running either answer, or be known as stopped."""
        if box.record.state == "running" and box.running is None:
            await self._vms.adopt(box)
        running = box.running
        if running and not running.vm.exited.done():
            if running.out_of_disk:
                if await self._capacity.is_out_of_room():
                    raise DiskFull(f"{box.name} is paused until there is room. {HOST_DISK_FULL}")
                await running.vm.run()
                running.out_of_disk = False
                await unless_held_up(box, clock_sync.catch_up(box))
            if running.is_half_stopped:
                notice = await self._vms.flush(box, end_processes=True)
                restarts = box.record.intent == "restart"
                await self._halt(box, intent="restart" if restarts else None, notice=notice)
                return box.note("stopped", why="its processes had ended", notice=notice)
            if box.guest and not box.guest.is_lost:
                return
            try:
                return await self._reconnect(box)
            except HypervisorError:
                if not await _ends_soon(running.vm):
                    raise
        if box.record.state == "running":
            if not box.is_halt_unrecorded:
                log.warning("VM lost", box=box.name, console=box.folder.last_words())
                metrics.vm_crashes.inc()
                with acting_as(SERVICE):
                    box.note("crashed")
            box.mark_disk_changed()
            comes_back = box.record.intent == "restart" or box.record.idle_seconds is None
            intent: Intent | None = "restart" if comes_back and box.record.intent != "stop" else None
            await self._halt(box, intent=intent, notice=box.dated(CRASHED))

    async def operate(self, box: Box, doing: str, work: Callable[[], Awaitable[T]], why: str = "") -> T:
        """As `Box.operate`, for work that would undo a sleep. A long one in progress gives way to it."""
        self._wanted[box.id] += 1
        try:
            return await box.operate(doing, work, why)
        finally:
            self._wanted -= Counter([box.id])

    async def sleep(
        self, box: Box, intent: Literal["restart"] | None = None, *, insist: bool = False, asked: bool = False
    ) -> None:
        """Unless it insists, it may leave the box running for a caller who wants it.

        A box that was asked to sleep does not wake for its own schedule.
        """
        await self.reconcile(box)
        if asked:
            await self._set_alarm(box, None)
        elif box.running and intent is None:
            await self._set_alarm(box, await alarms.for_a_sleep(box))
        if box.running is None or box.guest is None:
            return await box.apply(changes.SetIntent(intent))
        vm, guest = box.running.vm, box.guest
        await reads_answered(box)
        await freeze(box)
        try:
            await reads_answered(box)
            await guest.pause()
            await vm.save(lambda: not insist and box.id in self._wanted)
            saved = await asyncio.to_thread(ram.identity, box.folder)
            asleep = states.Sleep(saved, box.disk_changed, intent, box.clock.now())
            # Nobody may see a sleeping box that still has a process.
            await box.apply(asleep, then=partial(self._vms.kill, box, keep_link=True))
        except Exception as error:
            if box.running:
                try:
                    await vm.run()
                    await unless_held_up(box, guest.resume())
                except (HypervisorError, *HELD_UP):
                    guest.disconnect()
            if isinstance(error, SaveAbandoned):
                log.info("sleep given up for a caller", box=box.name)
                return
            raise
        log.info("asleep", box=box.name)
        box.note("slept", why=box.why)
        self._snapshots.take_if_changed(box)

    async def page_out(self, box: Box) -> None:
        """Moves its RAM into its file, where the kernel can drop what it must."""
        if box.running:
            await self.sleep(box, "restart", insist=True)
            if box.record.state == "asleep":
                await self._resume(box)  # It keeps the place that it had, so it is not admitted again.

    async def stop(self, box: Box, intent: Literal["restart"] | None = None) -> None:
        if box.record.state == "archived":
            await box.apply(changes.DropProcesses(intent))
            self._uploads.request(box)
            return
        if box.record.state == "asleep" and self._saved_vms.why_not_resumable(box) is None:
            # Its processes get the same chance to end well as a running box's, if there is room to wake.
            with contextlib.suppress(BoxError, HypervisorError, GuestRefused):
                await self.ensure_running(box)
        before = box.record.intent
        await box.apply(changes.SetIntent(intent or "stop"))
        try:
            notice = await self.flush(box, end_processes=True)
        except DiskFull:  # Stopping now would lose what the guest has not written out.
            await box.apply(changes.SetIntent(before))
            raise
        was = box.record.state
        await self._halt(box, intent=intent, notice=notice)
        if was != "stopped":
            box.note("stopped", why=box.why, notice=notice)

    async def shut_down(self, box: Box) -> None:
        """A stop that the box's user has asked for. Its own schedule does not start it again."""
        await self._set_alarm(box, None)
        await self.stop(box)

    async def restart(self, box: Box) -> None:
        await self.stop(box, "restart")
        try:
            await self.ensure_running(box)
        except Exception:
            if box.record.idle_seconds is not None:
                await box.apply(changes.SetIntent(None))
            raise

    async def flush(self, box: Box, *, end_processes: bool) -> str | None:
        """Gets all that the guest has written onto its disk, before a kill. Returns a notice if it cannot."""
        if box.record.state != "running":
            return None
        with contextlib.suppress(HypervisorError, GuestRefused, BucketFailed):
            if box.running is None:
                await self._vms.adopt(box)
            if box.running and (box.guest is None or box.guest.is_lost):
                await self._reconnect(box)
        return await self._vms.flush(box, end_processes=end_processes)

    async def evict_one(self) -> bool:
        return await self._admission.evict_one(self.sleep)

    async def _set_alarm(self, box: Box, alarm: Alarm | None) -> None:
        if alarm != box.record.config.alarm:
            await box.apply(alarms.SetAlarm(alarm))
            self._uploads.request(box)

    async def _resume(self, box: Box) -> None:
        """Resumes the box's own RAM if it can, and otherwise takes a spare or resumes the template."""
        if box.record.state == "asleep" and (why := self._saved_vms.why_not_resumable(box)):
            await self._give_up_memory(box, why)
        record = box.record
        is_fresh = record.state != "asleep"
        shape, machine = self._saved_vms.next_machine(record)
        self._fetch_states.before_start(box, is_fresh=is_fresh)
        spare = await self._spares.claim(box, shape) if is_fresh else None
        try:
            if is_fresh and not spare:
                await self._vm_files.prepare(box.folder, shape)
            vm = await (self._vms.take_over(box, spare) if spare else self._vms.load(box, shape))
            await box.apply(states.Start(machine))
        except Exception as error:
            await self._vms.kill(box, keep_link=True)  # The guest has not run, so saved RAM is still good.
            if spare:
                spare.guest.disconnect()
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
        if not is_fresh:
            self._hooks.owe_after_wake(box)
        try:
            await self._vms.run(box)
            await self._connect(box, spare)
        except Exception as error:
            has_crashed = isinstance(error, HypervisorError) and await _ends_soon(vm)
            if is_fresh:
                await self._halt(box, intent=record.intent, notice=record.notice)
            if has_crashed:
                said = box.folder.last_words() or "nothing"
                raise HypervisorError(f"The VM ended as it started. Its console said: {said}") from None
            raise

    async def _reconnect(self, box: Box) -> None:
        await self._vms.run(box)  # A wake or a sleep that failed may have left it halted.
        await self._connect(box)

    async def _connect(self, box: Box, spare: Spare | None = None) -> None:
        if new_link := await self._vms.connect(box, spare):
            with acting_as(SERVICE):
                box.spawn("watching", self._watch(box, new_link))
        await self._vms.catch_up(box)
        self._hooks.after_wake_if_owed(box)

    async def _give_up_memory(self, box: Box, why: str) -> None:
        log.warning("starting from disk", box=box.name, cause=why)
        notice = box.dated(f"it was started from its disk, without its processes, because {why}.")
        await self._halt(box, intent=box.record.intent, notice=notice)
        box.note("stopped", why=why)

    async def _halt(self, box: Box, *, intent: Intent | None, notice: str | None) -> None:
        await self._vms.kill(box)
        if box.record.state == "running":
            box.mark_halted()
            await self._vm_files.drop_ram(box.folder)  # It cannot resume, and the catalog may need its room.
        if self._capacity.is_disk_full():
            self._capacity.drop_ballast()
        await box.apply(states.Stop(box.disk_changed, intent, notice, box.clock.now()))
        await self._vm_files.drop_ram(box.folder)
        self._snapshots.take_if_changed(box)

    async def _watch(self, box: Box, guest: Guest) -> None:
        """Follows a link for as long as it lasts, sleeps included, and acts on how it ends."""

        async def respond(shutdown: Shutdown | None) -> None:
            if box.guest is not guest:
                return
            if shutdown is None:
                await self.reconcile(box)
            elif shutdown.init_failed:
                self._vms.skip_init_once(box)
                await self.restart(box)
                await box.apply(changes.SetNotice(box.dated(INIT_FAILED)))
            else:
                await (self.restart if shutdown.restart else self.shut_down)(box)

        shutdown = None
        try:
            shutdown = await guest.wait_for_shutdown()
        except (HypervisorError, GuestRefused):
            guest.disconnect()
            if box.guest is guest and box.running:  # Also paces an agent that keeps breaking the link.
                await _ends_soon(box.running.vm)
        if box.guest is guest:
            why = "its init failed" if shutdown and shutdown.init_failed else "asked from inside"
            try:
                await box.operate("shutdown", partial(respond, shutdown), why)
            except DiskFull:
                if shutdown and box.guest is guest and box.running:
                    box.running.is_half_stopped = True
                raise


async def _ends_soon(vm: Vm) -> bool:
    return bool((await asyncio.wait([vm.exited], timeout=EXIT_NOTICE_DELAY))[0])
