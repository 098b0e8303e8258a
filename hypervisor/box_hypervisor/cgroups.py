"""Limits on each VM's memory, CPU and threads, in a cgroup that the host has delegated to the service."""

import contextlib
import os
from pathlib import Path

from box_hypervisor.driver import Shape
from box_hypervisor.errors import HypervisorError

CONTROLLERS = ("cpu", "memory", "pids")
PREFIX = "vm-"
# For QEMU itself, the code that it translates, and the cache of the disk. Page tables grow with the guest.
MEMORY_OVERHEAD = 768 << 20
PAGE_TABLE_SHARE = 32
CPU_PERIOD = 100_000
# QEMU's pools for disk work hold up to 64 threads each.
SPARE_THREADS = 256


class Cgroups:
    def __init__(self, root: Path) -> None:
        self._root = root

    def check(self) -> None:
        """Raises if no limits can be set there. Changes nothing."""
        root = self._root
        if not (root / "cgroup.type").exists():  # The top one has no such file, and is never ours.
            raise HypervisorError(f"{root} is not a delegated cgroup of version 2.")
        offered = (root / "cgroup.controllers").read_text().split()
        if missing := [name for name in CONTROLLERS if name not in offered]:
            raise HypervisorError(f"{root} lacks these controllers: {', '.join(missing)}.")
        if not os.access(root / "cgroup.subtree_control", os.W_OK):
            raise HypervisorError(f"{root} is not delegated to this user.")

    def admit(self, pid: int) -> None:
        """Gives the process a cgroup of its own. Blocks: the kernel is slow to move one."""
        self.check()
        # A cgroup that holds processes cannot limit those below it.
        for resident in (self._root / "cgroup.procs").read_text().split():
            with contextlib.suppress(ProcessLookupError):
                self._move(resident, "residents")
        (self._root / "cgroup.subtree_control").write_text(" ".join(f"+{name}" for name in CONTROLLERS))
        for group in self._root.glob(f"{PREFIX}*"):
            if not Path("/proc", group.name.removeprefix(PREFIX)).exists():
                with contextlib.suppress(OSError):
                    group.rmdir()
        self._move(str(pid), f"{PREFIX}{pid}")

    def limit(self, pid: int, shape: Shape) -> None:
        limits = {
            "memory.max": shape.memory + shape.memory // PAGE_TABLE_SHARE + MEMORY_OVERHEAD,
            # One more than the guest has, for its disk and network.
            "cpu.max": f"{(shape.cpus + 1) * CPU_PERIOD} {CPU_PERIOD}",
            "pids.max": shape.cpus + SPARE_THREADS,
        }
        for name, value in limits.items():
            (self._root / f"{PREFIX}{pid}" / name).write_text(str(value))

    def _move(self, pid: str, group: str) -> None:
        (self._root / group).mkdir(exist_ok=True)
        (self._root / group / "cgroup.procs").write_text(pid)
