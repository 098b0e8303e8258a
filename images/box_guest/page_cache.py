"""Keeps the guest's copy of its disk out of its saved RAM, where it would be stored a second time."""

import mmap
import os

STEP = 8 << 20
# Left free at each step, so that no program of the box runs short meanwhile.
MARGIN = 32 << 20
# About what was free already, and has not been told of either.
FREED_EARLIER = 128 << 20
MADV_POPULATE_WRITE = 23


def drop(least: int) -> None:
    """Does nothing unless it frees about that many bytes. Blocks."""
    before = _meminfo()
    if before["Active(file)"] + before["Inactive(file)"] - before["Mapped"] < least:
        return
    os.sync()
    with open("/proc/sys/vm/drop_caches", "w") as setting:
        setting.write("3")
    # The kernel takes half a minute to tell the host of free pages. Zeros are left out at once.
    size = max(_meminfo()["MemFree"] - before["MemFree"], 0) + FREED_EARLIER
    with mmap.mmap(-1, size, mmap.MAP_PRIVATE) as pages:
        for start in range(0, size, STEP):
            if _meminfo()["MemFree"] < MARGIN + STEP:
                break
            pages.madvise(MADV_POPULATE_WRITE, start, STEP)


def _meminfo() -> dict[str, int]:
    with open("/proc/meminfo") as lines:
        return {name.rstrip(":"): int(kib) << 10 for name, kib, *_ in map(str.split, lines)}
