"""What boxes cost the host. It is all measured from outside, so it wakes none and takes no guest's word."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import psutil

from box_app.boxes.box import Box
from box_app.host.memory_snapshots import MemorySnapshots
from box_client.types import BoxUsage
from box_hypervisor import mappings, ram
from box_storage.volumes.interface import Volumes

# Measuring a disk can take a call to `zfs`, and a console asks about every box every few seconds.
DISK_INTERVAL = 15


class _Measured(NamedTuple):
    size: int
    at: float


class Usage:
    def __init__(self, volumes: Volumes, memory_snapshots: MemorySnapshots) -> None:
        self._volumes = volumes
        self._memory_snapshots = memory_snapshots
        self._disks: WeakKeyDictionary[Box, _Measured] = WeakKeyDictionary()

    async def of(self, box: Box) -> BoxUsage:
        disk = await self._disk(box)
        return BoxUsage(
            name=box.name,
            cpu_seconds=_cpu_seconds(box),
            memory=_memory(box),
            disk=disk + (0 if box.running else ram.share_of_disk(box.folder)),
            resting_since=None if box.record.state == "running" else box.record.rested_at,
        )

    async def size_on_host(self, box: Box) -> int:
        return await self._measure(box) + ram.share_of_disk(box.folder)

    async def _measure(self, box: Box) -> int:
        return await self._volumes.used(box.id) + self._memory_snapshots.used(box.id)

    async def _disk(self, box: Box) -> int:
        last = self._disks.get(box)
        if last is None or box.clock.monotonic() - last.at >= DISK_INTERVAL:
            self._disks[box] = last = _Measured(await self._measure(box), box.clock.monotonic())
        return last.size


def _memory(box: Box) -> int:
    """Roughly. What it has not touched since it woke is only in its file, and what it has changed is not."""
    if box.running is None:
        return 0
    in_use = max(sum(mappings.footprint(box.running.vm.pid)), ram.size(box.folder))
    return min(in_use, (box.record.machine or box.record).memory)


def _cpu_seconds(box: Box) -> float | None:
    if box.running is None:
        return None
    try:
        times = psutil.Process(box.running.vm.pid).cpu_times()
    except psutil.Error:
        return None
    return times.user + times.system
