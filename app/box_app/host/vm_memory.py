"""What each VM holds in the host's memory and in its RAM file. It is asked often, so answers are kept."""

import time
from typing import NamedTuple

from box_hypervisor import mappings, overlay, process, ram
from box_hypervisor.driver import MachineFolder

MIB = 1 << 20
# About what QEMU takes for itself, and the most that a guest holds when it has just started.
VM_OVERHEAD, TEMPLATE_SIZE = 50 * MIB, 250 * MIB
KEPT_FOR = 0.5


class Holding(NamedTuple):
    # None for a VM that is yet to be started.
    footprint: mappings.Footprint | None
    file: int | None  # The inode of its RAM file.
    saved: int
    is_shared: bool

    @property
    def changed(self) -> int:
        """About how much of the guest's RAM is in no file."""
        return max(self.footprint.anonymous - VM_OVERHEAD, 0) if self.footprint else 0

    def room_to_sleep(self, memory: int) -> int:
        if self.is_shared:
            return self.changed + (self.saved if self.changed > overlay.MAX_SIZE else 0)
        return min(self.changed, max(memory - self.saved, 0))


class VmMemory:
    def __init__(self) -> None:
        self._known: dict[tuple[MachineFolder, int], Holding] = {}
        self._since = 0.0

    def of(self, folder: MachineFolder, pid: int | None) -> Holding:
        if time.monotonic() - self._since >= KEPT_FOR:
            self._known, self._since = {}, time.monotonic()
        if pid is None:
            return _measure(folder, None)
        if (folder, pid) not in self._known:
            self._known[folder, pid] = _measure(folder, mappings.footprint(pid))
        return self._known[folder, pid]

    def of_any_vm_in(self, folder: MachineFolder) -> Holding:
        return self.of(folder, process.recorded_pid(folder.process))


def _measure(folder: MachineFolder, footprint: mappings.Footprint | None) -> Holding:
    try:
        file = folder.ram.stat().st_ino
    except FileNotFoundError:
        file = None
    return Holding(footprint, file, ram.size(folder), ram.is_shared(folder))
