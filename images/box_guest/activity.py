"""The signs of work that only the guest can see."""

import contextlib
from collections.abc import Iterator

from box_guest.process_table import TICKS_PER_SECOND

MAX_JOBS = 10


class _OutOfMemoryKills:
    """Counting is slow, so it is done when a command fails and when the host looks, not at every start."""

    last_seen = 0

    def count(self) -> int:
        self.last_seen = int(_read("/proc/vmstat").partition(b"\noom_kill ")[2].partition(b"\n")[0])
        return self.last_seen


out_of_memory_kills = _OutOfMemoryKills()
_own_work_seconds = 0.0


@contextlib.contextmanager
def own_work() -> Iterator[None]:
    """For what the agent has the box's programs do, which must not make the box look busy."""
    global _own_work_seconds
    before = cpu_seconds()
    try:
        yield
    finally:
        _own_work_seconds += cpu_seconds() - before


def cpu_seconds() -> float:
    """CPU time used so far by everything but the agent."""
    user, nice, system = map(int, _read("/proc/stat").split(maxsplit=4)[1:4])
    own_user, own_system = map(int, _read("/proc/self/stat").rpartition(b") ")[2].split()[11:13])
    return (user + nice + system - own_user - own_system) / TICKS_PER_SECOND - _own_work_seconds


def disk_bytes() -> int:
    fields = _read("/sys/block/vdb/stat").split()
    return (int(fields[2]) + int(fields[6])) * 512


def _read(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.read()
