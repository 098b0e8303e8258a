"""How much of its CPUs, memory and disk the box is using."""

import os

from box_guest.messages import Message


class Gauges:
    def __init__(self, root: str) -> None:
        self._root = root
        self._ticks = _ticks()

    def read(self) -> Message:
        """The CPUs' figure is for the time since the last call."""
        before, self._ticks = self._ticks, _ticks()
        busy, total = (now - then for now, then in zip(self._ticks, before, strict=True))
        with open("/proc/meminfo", "rb") as file:
            memory = {row[0]: int(row[1]) << 10 for row in map(bytes.split, file.readlines()[:5])}
        disk = os.statvfs(self._root)
        return {
            "cpu_percent": round(min(max(100 * busy / max(total, 1), 0), 100), 1),
            "memory_total": memory[b"MemTotal:"],
            "memory_used": memory[b"MemTotal:"] - memory[b"MemAvailable:"],
            "memory_cached": memory[b"Cached:"],
            "disk_total": disk.f_blocks * disk.f_frsize,
            "disk_used": (disk.f_blocks - disk.f_bfree) * disk.f_frsize,
        }


def _ticks() -> tuple[int, int]:
    """Those in which a CPU was busy, and all of them."""
    with open("/proc/stat", "rb") as file:
        user, nice, system, idle, waiting, *others = map(int, file.readline().split()[1:9])
    busy = user + nice + system + sum(others[:2])
    return busy, busy + idle + waiting + others[2]
