"""How much memory and disk the host has left for boxes."""

import contextlib
import os
import shutil
from collections import Counter

from box_app.boxes.box import Box
from box_app.boxes.registry import Registry
from box_app.config.home import Home
from box_app.host.free_memory import FreeMemory
from box_app.host.vm_memory import MIB, TEMPLATE_SIZE, VM_OVERHEAD, Holding, VmMemory
from box_hypervisor import overlay
from box_hypervisor.driver import MachineFolder
from box_storage.volumes.interface import Volumes

LEAST_CHARGE = VM_OVERHEAD + TEMPLATE_SIZE
# Given up when the disk is full, so that the catalog can still record a sleep.
BALLAST = 32 * MIB
# Kept until a delete needs it: whatever filled the disk will have taken the other.
DELETION_BALLAST = 4 * MIB
DISK_RESERVE = 64 * MIB
# About what running guests can newly touch before the next check puts them to sleep.
RAM_GROWTH_RESERVE = 1024 * MIB
# What a running box needs is an estimate. Without this, one that slept for lack of room might wake at once.
JOINING_MARGIN = 64 * MIB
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
        self._vm_memory = VmMemory()
        # Admitted, with no VM yet.
        self.starting: set[Box] = set()
        self._without_box: set[MachineFolder] = set()

    def charge(self, folder: MachineFolder) -> None:
        """For a VM that belongs to no box."""
        self._without_box.add(folder)

    def release(self, folder: MachineFolder) -> None:
        self._without_box.discard(folder)

    @property
    def has_vms(self) -> bool:
        return bool(self._without_box or self._awake())

    def holding(self, box: Box) -> Holding:
        return self._vm_memory.of(box.folder, box.running.vm.pid if box.running else None)

    def memory_left(self, joining: Box | None = None) -> int:
        vms = [
            *map(self.holding, {*self._awake(), *filter(None, [joining])}),
            *map(self._vm_memory.of_any_vm_in, self._without_box),
        ]
        # The kernel counts what guests have only read as available, but they would crawl without it.
        cached: Counter[int | None] = Counter()  # By file, since forks share one.
        for vm in vms:
            read = vm.footprint.mapped if vm.footprint else max(vm.saved - TEMPLATE_SIZE, 0)
            cached[vm.file] = min(cached[vm.file] + read, vm.saved)
        promised = LEAST_CHARGE * sum(vm.footprint is None for vm in vms)
        left = self._memory.beyond_reserve() - promised - cached.total()
        if self._memory_limit is None:
            return left
        charged = sum(max(vm.footprint.anonymous if vm.footprint else 0, LEAST_CHARGE) for vm in vms)
        charged += sum(max(size - TEMPLATE_SIZE, 0) for size in cached.values())
        return min(left, self._memory_limit - charged)

    def is_memory_critical(self) -> bool:
        return self.has_vms and self._memory.is_critical()

    def disk_left(self, joining: Box | None = None) -> int:
        """Beyond what it would take to put every awake box to sleep, now or a moment later."""
        vms = [(self.holding(box), _memory_of(box)) for box in {*self._awake(), *filter(None, [joining])}]
        growth = sum(max(memory - vm.saved - vm.changed, 0) for vm, memory in vms)
        # Any that shares its RAM file may be about to need a copy.
        needed = sum(
            vm.saved + vm.changed if vm.is_shared else vm.room_to_sleep(memory) for vm, memory in vms
        )
        needed += min(growth, RAM_GROWTH_RESERVE) + (JOINING_MARGIN if joining else 0)
        return shutil.disk_usage(self._home.path).free - DISK_RESERVE - needed

    def has_room_to_sleep(self, box: Box) -> bool:
        return self.holding(box).room_to_sleep(_memory_of(box)) < shutil.disk_usage(self._home.path).free

    def disk_left_once_shared(self, box: Box) -> int:
        """If a running box gave a memory checkpoint its RAM file, and then woke again."""
        vm = self.holding(box)
        is_shared_already = vm.is_shared and vm.changed <= overlay.MAX_SIZE
        return self.disk_left(joining=box) - (0 if is_shared_already else vm.saved + vm.changed)

    def has_room_to_spare(self) -> bool:
        """Whether a spare would leave enough for the next box too."""
        return self.memory_left() >= 2 * LEAST_CHARGE and self.disk_left() >= RAM_GROWTH_RESERVE

    async def has_room_to_fetch(self) -> bool:
        """A download in the background must not take the room that running boxes need."""
        return min(self.disk_left(), (await self._volumes.space()).free - DISK_RESERVE) >= JOINING_MARGIN

    def is_disk_full(self) -> bool:
        return shutil.disk_usage(self._home.path).free < DISK_RESERVE

    async def is_out_of_room(self) -> bool:
        return self.is_disk_full() or (await self._volumes.space()).free < DISK_RESERVE

    def is_home_low(self) -> bool:
        return _is_low((usage := shutil.disk_usage(self._home.path)).free, usage.total)

    async def is_disk_low(self) -> bool:
        return self.is_home_low() or _is_low(*await self._volumes.space())

    async def spaces(self) -> dict[str, tuple[int, int]]:
        """The free and the total bytes of each place. They are the same one unless the volumes are ZFS."""
        usage = shutil.disk_usage(self._home.path)
        return {"home": (usage.free, usage.total), "volumes": await self._volumes.space()}

    def drop_ballast(self, *, for_deletion: bool = False) -> None:
        self._home.ballast.unlink(missing_ok=True)
        if for_deletion:
            self._home.deletion_ballast.unlink(missing_ok=True)

    def lay_ballast(self) -> None:
        for path, size in ((self._home.deletion_ballast, DELETION_BALLAST), (self._home.ballast, BALLAST)):
            if not path.exists() and self.disk_left() > size:
                with contextlib.suppress(OSError), path.open("wb") as file:
                    os.posix_fallocate(file.fileno(), 0, size)

    def _awake(self) -> set[Box]:
        return {*self._registry.awake, *self.starting}


def _is_low(free: int, total: int) -> bool:
    return free < min(LOW_DISK, total * LOW_DISK_SHARE)


def _memory_of(box: Box) -> int:
    return (box.record.machine or box.record).memory
