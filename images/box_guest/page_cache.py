"""Keeps the guest's copy of its disk out of its saved RAM, where it would be stored a second time."""

import mmap
import os

STEP = 32 << 20
# Left free at each step, so that no program of the box runs short meanwhile.
MARGIN = 96 << 20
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
    freed = _meminfo()["MemFree"] - before["MemFree"]
    if freed >= STEP:
        with mmap.mmap(-1, freed, mmap.MAP_PRIVATE) as pages:
            for start in range(0, freed, STEP):
                if _meminfo()["MemFree"] < MARGIN:
                    break
                pages.madvise(MADV_POPULATE_WRITE, start, STEP)


def _meminfo() -> dict[str, int]:
    with open("/proc/meminfo") as lines:
        return {name.rstrip(":"): int(kib) << 10 for name, kib, *_ in map(str.split, lines)}
