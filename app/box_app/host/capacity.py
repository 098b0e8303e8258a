"""How much memory and disk the host has left for boxes."""

import contextlib
import os
import shutil
from collections.abc import Iterator

from box_app.boxes.box import Box
from box_app.boxes.registry import Registry
from box_app.config.home import Home
from box_app.host.free_memory import FreeMemory
from box_hypervisor import mappings, overlay, process, ram
from box_hypervisor.driver import MachineFolder
from box_hypervisor.mappings import Footprint
from box_storage.volumes.interface import Volumes

MIB = 1 << 20
# About what QEMU takes for itself, and what a guest holds when it has just started.
VM_OVERHEAD, TEMPLATE_SIZE = 50 * MIB, 250 * MIB
LEAST_CHARGE = VM_OVERHEAD + TEMPLATE_SIZE
# Given up when the disk is full, so that the catalog can still record a sleep.
BALLAST = 32 * MIB
# Kept until a delete needs it: whatever filled the disk will have taken the other.
DELETION_BALLAST = 4 * MIB
DISK_RESERVE = 64 * MIB
# About what running guests can newly touch before the next check puts them to sleep.
RAM_GROWTH_RESERVE = 1024 * MIB
# Below both of these, resting boxes are archived to make room.
LOW_DISK, LOW_DISK_SHARE = 10 * 1024 * MIB, 0.1


class Capacity:
    def __init__(
        self, home: Home, registry: Registry, volumes: Volumes, memory: FreeMemory, memory_limit: int | None
    ) -> None:
        self._home = home
        self._registry = registry
        self._volumes = volumes
        self._memory = memory
        self._memory_limit = memory_limit
        # Admitted, with no VM yet.
        self.starting: set[Box] = set()
        self._without_box: set[MachineFolder] = set()

    def charge(self, folder: MachineFolder) -> None:
        """For a VM that belongs to no box."""
        self._without_box.add(folder)

    def release(self, folder: MachineFolder) -> None:
        self._without_box.discard(folder)

    def memory_left(self, joining: Box | None = None) -> int:
        """Forks share a RAM file, so each file counts once."""
        cached: dict[int, int] = {}
        promised = charged = 0
        for folder, footprint in self._vms(joining):
            with contextlib.suppress(FileNotFoundError):
                file = folder.ram.stat()
                # One that is yet to run may read all of it.
                read = footprint.mapped if footprint else file.st_blocks * 512 - TEMPLATE_SIZE
                cached[file.st_ino] = min(cached.get(file.st_ino, 0) + max(read, 0), file.st_blocks * 512)
            promised += 0 if footprint else LEAST_CHARGE
            charged += max(footprint.anonymous if footprint else 0, LEAST_CHARGE)
        # The kernel counts what guests have only read as available, but they would crawl without it.
        left = self._memory.beyond_reserve() - promised - sum(cached.values())
        if self._memory_limit is None:
            return left
        return min(
            left, self._memory_limit - charged - sum(max(n - TEMPLATE_SIZE, 0) for n in cached.values())
        )

    def is_memory_critical(self) -> bool:
        return self._memory.is_critical()

    def disk_left(self, joining: Box | None = None) -> int:
        """Beyond what it would take to put every awake box to sleep, now or a moment later."""
        boxes = {*self._awake(), *([joining] if joining else [])}
        untouched = sum(
            max((box.record.machine or box.record).memory - ram.size(box.folder), 0) for box in boxes
        )
        needed = sum(map(_room_to_sleep, boxes)) + min(untouched, RAM_GROWTH_RESERVE)
        return shutil.disk_usage(self._home.path).free - DISK_RESERVE - needed

    def has_room_to_sleep(self, box: Box) -> bool:
        return _room_to_sleep(box) < shutil.disk_usage(self._home.path).free

    def has_room_to_spare(self) -> bool:
        """Whether a spare would leave enough for the next box too."""
        return self.memory_left() >= 2 * LEAST_CHARGE and self.disk_left() >= RAM_GROWTH_RESERVE

    def is_disk_full(self) -> bool:
        return shutil.disk_usage(self._home.path).free < DISK_RESERVE

    async def is_out_of_room(self) -> bool:
        return self.is_disk_full() or (await self._volumes.space()).free < DISK_RESERVE

    async def is_disk_low(self) -> bool:
        spaces = (shutil.disk_usage(self._home.path), await self._volumes.space())
        return any(space.free < min(LOW_DISK, space.total * LOW_DISK_SHARE) for space in spaces)

    def drop_ballast(self, *, for_deletion: bool = False) -> None:
        self._home.ballast.unlink(missing_ok=True)
        if for_deletion:
            self._home.deletion_ballast.unlink(missing_ok=True)

    def lay_ballast(self) -> None:
        for path, size in ((self._home.deletion_ballast, DELETION_BALLAST), (self._home.ballast, BALLAST)):
            if not path.exists() and self.disk_left() > size:
                with contextlib.suppress(OSError), path.open("wb") as file:
                    os.posix_fallocate(file.fileno(), 0, size)

    def _vms(self, joining: Box | None) -> Iterator[tuple[MachineFolder, Footprint | None]]:
        for box in {*self._awake(), *([joining] if joining else [])}:
            yield box.folder, mappings.footprint(box.running.vm.pid) if box.running else None
        for folder in self._without_box:
            yield folder, mappings.footprint(pid) if (pid := process.recorded_pid(folder.process)) else None

    def _awake(self) -> list[Box]:
        return [box for box in self._registry if box.running or box in self.starting]


def changed_ram(box: Box) -> int:
    """About how much of a running box's RAM is in no file."""
    return max(mappings.footprint(box.running.vm.pid).anonymous - VM_OVERHEAD, 0) if box.running else 0


def _room_to_sleep(box: Box) -> int:
    changed, saved = changed_ram(box), ram.size(box.folder)
    if not ram.is_shared(box.folder):
        return min(changed, max((box.record.machine or box.record).memory - saved, 0))
    return changed + (saved if changed > overlay.MAX_SIZE else 0)
