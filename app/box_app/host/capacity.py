"""How much memory and disk the host has left for boxes."""

import contextlib
import os
import shutil
from pathlib import Path

import psutil

from box_app.boxes.box import Box
from box_app.boxes.registry import Registry
from box_app.config.home import Home
from box_hypervisor import ram
from box_hypervisor.driver import MachineFolder
from box_storage.volumes.interface import Volumes

MIB = 1 << 20
# QEMU's own memory, and what a guest holds when it has just started.
VM_OVERHEAD = 100 * MIB
STARTING_RAM = 200 * MIB
HOST_RESERVE = 256 * MIB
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
    def __init__(self, home: Home, registry: Registry, volumes: Volumes, memory_limit: int | None) -> None:
        self._home = home
        self._registry = registry
        self._volumes = volumes
        self._memory_limit = memory_limit
        # Admitted, with no VM yet.
        self.starting: set[Box] = set()
        # Of the VMs that belong to no box.
        self.scratch: list[MachineFolder] = []

    def memory_needed(self, folder: MachineFolder) -> int:
        return max(ram.size(folder), STARTING_RAM) + VM_OVERHEAD

    def memory_left(self) -> int:
        # Guest RAM is a mapped file, which the kernel counts as available: so it is charged here.
        limits = [psutil.virtual_memory().available - HOST_RESERVE, self._memory_limit, _cgroup_room()]
        charged = sum(map(self.memory_needed, [*self.scratch, *(box.folder for box in self._awake())]))
        return min(limit for limit in limits if limit is not None) - charged

    def disk_left(self, joining: Box | None = None) -> int:
        """Beyond what awake boxes must be sure of: a full disk under a RAM file kills its VM."""
        boxes = {*self._awake(), *([joining] if joining else [])}
        untouched = sum(
            max((box.record.machine or box.record).memory - ram.size(box.folder), 0) for box in boxes
        )
        return shutil.disk_usage(self._home.path).free - DISK_RESERVE - min(untouched, RAM_GROWTH_RESERVE)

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

    def _awake(self) -> list[Box]:
        return [box for box in self._registry if box.running or box in self.starting]


def _cgroup_room() -> int | None:
    """What the service's control group allows beyond its anonymous memory, if it has a limit."""
    try:
        group = Path("/sys/fs/cgroup" + Path("/proc/self/cgroup").read_text().rpartition("0::")[2].strip())
        statistics = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())
        return int((group / "memory.max").read_text()) - int(statistics["anon"]) - HOST_RESERVE
    except (OSError, ValueError, KeyError):
        return None
