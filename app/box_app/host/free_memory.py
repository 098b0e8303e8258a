"""How much more memory VMs can take before the kernel kills one, on the host and in their cgroups."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import psutil

CGROUPS, OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
# Guests go on taking memory while others are being put to sleep.
RESERVE_SHARE, LEAST_RESERVE, MOST_RESERVE = 10, 256 << 20, 4 << 30


class Pool(NamedTuple):
    total: int
    # Counts the cache, and so the pages that guests have only read.
    available: int
    free_swap: int = 0

    @property
    def reserve(self) -> int:
        return min(max(self.total // RESERVE_SHARE, LEAST_RESERVE), MOST_RESERVE)


class FreeMemory:
    def __init__(self, vm_cgroup: Path | None) -> None:
        own = OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else []
        paths = {controllers: path for _, controllers, path in (line.split(":", 2) for line in own)}
        if vm_cgroup and (vm_cgroup / "memory.stat").exists():
            group = vm_cgroup
        elif "memory" in paths:  # Version 1.
            group = CGROUPS / "memory" / paths["memory"].lstrip("/")
        else:
            group = CGROUPS / paths.get("", "").lstrip("/")
        # A limit on any group above counts too. In a container, only the topmost may be there.
        self._groups = [each for each in (group, *group.parents) if (each / "memory.stat").exists()]

    def beyond_reserve(self) -> int:
        return min(pool.available - pool.reserve for pool in self._pools())

    def is_critical(self) -> bool:
        return any(pool.available + pool.free_swap < pool.reserve // 2 for pool in self._pools())

    def _pools(self) -> Iterator[Pool]:
        host = psutil.virtual_memory()
        yield Pool(host.total, host.available, psutil.swap_memory().free)
        for group in self._groups:
            with contextlib.suppress(OSError):
                if (limit := _limit(group)) is not None and limit < host.total:
                    yield Pool(limit, limit - _pinned(group))


def _limit(group: Path) -> int | None:
    files = (group / name for name in ("memory.max", "memory.high", "memory.limit_in_bytes"))
    values = (file.read_text().strip() for file in files if file.exists())
    return min((int(value) for value in values if value != "max"), default=None)


def _pinned(group: Path) -> int:
    """What the kernel cannot drop. The names are those of version 1, and then of version 2."""
    counts = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())
    names = ("total_rss", "total_shmem") if "total_rss" in counts else ("anon", "shmem", "pagetables")
    return sum(int(counts.get(name, 0)) for name in names)
