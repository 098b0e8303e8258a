"""VMs that are kept ready, so that a start skips whatever does not depend on the request.

A spare for an image has mounted its own copy of that image, and its id is that of the box which it will be.
A blank one has no disk, and suits any start from a disk. Neither has run the image's init, or has a network.
"""

import asyncio
import contextlib
import secrets
from collections.abc import AsyncIterator, Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import structlog

from box_app.base import metrics
from box_app.base.clock import Clock
from box_app.base.tasks import Tasks, uninterrupted
from box_app.boxes.box import Box
from box_app.catalog.records import BoxRecord
from box_app.host.capacity import Capacity
from box_app.host.image_library import Image, ImageLibrary
from box_app.host.vm_files import VmFiles
from box_app.vms import tools
from box_app.vms.provisioning import Provisioner
from box_client.errors import Invalid
from box_hypervisor import process
from box_hypervisor.driver import Disk, Driver, MachineFolder, Shape, Vm
from box_hypervisor.errors import GuestRefused, HypervisorError
from box_hypervisor.guest import ANSWER_DEADLINE, Guest
from box_hypervisor.guest_messages import Exec, Hello
from box_images.builder import EMPTY_SIZE, make_empty_disk
from box_storage import durable
from box_storage.threads import to_the_end
from box_storage.volumes.interface import Volumes

# Seconds after the last start of its kind.
KEPT_FOR = 300
# Making one at once would compete with the start that someone is waiting for.
REFILL_DELAY = 1
MAX_KINDS = 8
# Until it is claimed, its folder's name says that the volume of its id is nobody's work.
PREFIX = "spare-"
EMPTY_DISK = "empty-disk"
# A start without a spare is better than a long wait for one.
CLAIM_DEADLINE = 10

log = structlog.get_logger()


class Kind(NamedTuple):
    shape: Shape
    image: str | None = None  # None for a blank one.
    image_file: Path | None = None
    disk: int = EMPTY_SIZE


@dataclass
class Spare:
    kind: Kind
    folder: MachineFolder
    fingerprint: str
    head: str = ""
    origin: Path | None = None  # The file that its head began as.
    disk: Disk | None = None
    vm: Vm | None = None
    guest: Guest = field(default_factory=Guest)  # Paused, once it is ready.
    hello: Hello | None = None  # What it answered when it was claimed.

    @property
    def id(self) -> str:
        return self.folder.path.name.removeprefix(PREFIX)


@dataclass
class _Demand:
    used_at: float
    refill_at: float


class Spares:
    def __init__(
        self,
        driver: Driver,
        volumes: Volumes,
        vm_files: VmFiles,
        images: ImageLibrary,
        capacity: Capacity,
        provisioner: Provisioner,
        clock: Clock,
        count: int,
    ) -> None:
        self._driver = driver
        self._volumes = volumes
        self._vm_files = vm_files
        self._images = images
        self._capacity = capacity
        self._provisioner = provisioner
        self._clock = clock
        self._count = count
        self._demands: dict[Kind, _Demand] = {}  # The most recent last.
        self._ready: list[Spare] = []
        self._reserved: dict[str, Spare] = {}
        self._refilling = Tasks()
        metrics.spares.set_function(lambda: len(self._ready))

    @contextlib.asynccontextmanager
    async def reserving(self, image: Image, shape: Shape, disk: int) -> AsyncIterator[Spare | None]:
        """For a create. The box that takes its id and head gets its VM from `claim`."""
        self._note_use(kind := Kind(shape, image.name, image.file, disk))
        if (spare := self._take(kind)) is None:
            yield None
            return
        self._reserved[spare.id] = spare
        try:
            yield spare
        finally:
            if self._reserved.pop(spare.id, None):
                await uninterrupted(self._discard(spare))

    async def claim(self, box: Box, shape: Shape) -> Spare | None:
        """For a box that starts from its disk. Leaves the spare in the box's folder, with the box's disk."""
        if box.record.intent != "create" or box.record.parent:  # A create has a kind of its own.
            self._note_use(Kind(shape))
        spare = self._reserved.pop(box.id, None) or self._take(Kind(shape))
        if spare is None or spare.vm is None:
            return None
        try:
            disk = spare.disk if spare.id == box.id else None
            disk = disk or Disk(*await self._volumes.device(box.id, box.record.head))
            spare.hello = await spare.guest.resume(CLAIM_DEADLINE)  # A new clock, and new randomness.
            await self._vm_files.remove(box.folder)
            await spare.vm.move_to(box.folder, disk)
            (box.folder.path / EMPTY_DISK).unlink(missing_ok=True)
        except BaseException as error:
            await uninterrupted(self._discard(spare, keep_volume=spare.id == box.id))
            if not isinstance(error, HypervisorError | GuestRefused | OSError):
                raise
            log.warning("starting without the spare", box=box.name, cause=str(error))
            return None
        metrics.spares_used.inc()
        return spare

    async def tend(self) -> None:
        now = self._clock.monotonic()
        self._demands = {
            kind: demand
            for kind, demand in list(self._demands.items())[-MAX_KINDS:]
            if now - demand.used_at < KEPT_FOR and self._is_current(kind)
        }
        await self._discard_all(
            [each for each in self._ready if each.kind not in self._demands or not self._is_usable(each)]
        )
        if not self._refilling and self._next_kind():
            self._refilling.spawn(self._refill(), "making a spare")

    async def give_up(self) -> bool:
        """Ends them all, for their room. False if there were none."""
        had_any = bool(self._ready or self._refilling)
        if had_any:
            self._demands.clear()
            await self._refilling.close()
            await self._discard_all(list(self._ready))
        return had_any

    async def sweep(self, box_ids: Collection[str]) -> None:
        """For start-up. Removes the spares of an earlier service."""
        names = self._vm_files.names()
        for name in (name for name in names if name.startswith(PREFIX)):
            # A power cut or a restored backup can bring back the folder of one that has become a box.
            is_box = (its_id := name.removeprefix(PREFIX)) in box_ids or its_id in names
            await self._remove(self._vm_files.folder(name), keep_volume=is_box)

    def _note_use(self, kind: Kind) -> None:
        if self._count:
            now, before = self._clock.monotonic(), self._demands.pop(kind, None)
            is_short = before is not None and self._stock(kind) < self._count
            self._demands[kind] = _Demand(
                now, before.refill_at if before and is_short else now + REFILL_DELAY
            )

    def _take(self, kind: Kind) -> Spare | None:
        spare = next((each for each in self._ready if each.kind == kind and self._is_usable(each)), None)
        if spare:
            self._ready.remove(spare)
            self._capacity.release(spare.folder)
        return spare

    def _stock(self, kind: Kind) -> int:
        return sum(each.kind == kind for each in self._ready)

    def _is_usable(self, spare: Spare) -> bool:
        is_alive = spare.vm is not None and not spare.vm.exited.done() and not spare.guest.is_lost
        return is_alive and spare.fingerprint == self._driver.fingerprint(spare.kind.shape)

    def _is_current(self, kind: Kind) -> bool:
        """Its image may have been removed or replaced."""
        if kind.image is None:
            return True
        with contextlib.suppress(Invalid), self._images.using(kind.image) as image:
            return image.file == kind.image_file
        return False

    def _next_kind(self) -> Kind | None:
        now = self._clock.monotonic()
        for kind, demand in reversed(self._demands.items()):
            if self._stock(kind) < self._count and now >= demand.refill_at:
                return kind if self._capacity.has_room_to_spare() else None
        return None

    async def _refill(self) -> None:
        while kind := self._next_kind():
            folder = self._vm_files.folder(PREFIX + secrets.token_hex(16))
            spare = Spare(kind, folder, self._driver.fingerprint(kind.shape))
            self._capacity.charge(folder)
            try:
                await self._make(spare)
            except BaseException:
                self._demands.pop(kind, None)  # Only another start tries again.
                await uninterrupted(self._discard(spare))
                raise
            self._ready.append(spare)

    async def _make(self, spare: Spare) -> None:
        kind, folder, guest = spare.kind, spare.folder, spare.guest
        await to_the_end(durable.make_folder, folder.path)
        await self._vm_files.prepare(folder, kind.shape)
        spare.disk = await self._new_disk(spare)
        spare.vm = vm = await self._driver.load(folder, kind.shape, spare.disk)
        await vm.run()
        await guest.connect(vm)
        await vm.resize_disk(kind.disk)
        await guest.prepare(await self._provisioner.provision(self._stand_in(spare)))
        # A first command is slow, as its code is yet to be read. An image of the user's own is not run.
        is_built_in = kind.image is not None and kind.image_file is None
        await tools.output_of(guest, Exec("/bin/true" if is_built_in else [tools.BUSYBOX, "true"]))
        await guest.process_report(ANSWER_DEADLINE)  # So that it is in no box's trail.
        if kind.image is None:
            await guest.eject()
        await guest.pause()

    async def _new_disk(self, spare: Spare) -> Disk:
        kind = spare.kind
        if kind.image is None:  # It goes through the motions on an empty one, for the same reason.
            await to_the_end(make_empty_disk, path := spare.folder.path / EMPTY_DISK)
            return Disk(path, "raw")
        with self._images.using(kind.image) as image:
            spare.kind = kind._replace(image_file=image.file)
            spare.origin = await self._images.file_for(image, kind.disk)
            spare.head = await self._volumes.from_image(spare.id, spare.origin)
        await self._volumes.make_room(spare.id, spare.head, kind.disk)
        return Disk(*await self._volumes.device(spare.id, spare.head))

    def _stand_in(self, spare: Spare) -> BoxRecord:
        kind, now = spare.kind, self._clock.now()
        return BoxRecord(
            id=spare.id,
            name="spare",
            image=kind.image or "",
            memory=kind.shape.memory,
            cpus=kind.shape.cpus,
            disk=kind.disk,
            idle_seconds=None,
            created_at=now,
            rested_at=now,
        )

    async def _discard_all(self, spares: list[Spare]) -> None:
        async def discard() -> None:
            await asyncio.gather(*map(self._discard, spares))

        if spares:
            self._ready = [each for each in self._ready if each not in spares]
            await uninterrupted(discard())

    async def _discard(self, spare: Spare, *, keep_volume: bool = False) -> None:
        try:
            spare.guest.disconnect()
            if spare.vm:
                await spare.vm.kill()
            await self._remove(spare.folder, keep_volume=keep_volume)
        finally:
            self._capacity.release(spare.folder)

    async def _remove(self, folder: MachineFolder, *, keep_volume: bool) -> None:
        await process.kill_recorded(folder.process)
        if not keep_volume:
            await self._volumes.delete(folder.path.name.removeprefix(PREFIX))
        await self._vm_files.remove(folder)  # Last, since it accounts for the volume.
