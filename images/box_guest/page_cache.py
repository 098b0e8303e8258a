"""Keeps the guest's copy of its disk out of its saved RAM, where it would be stored a second time."""

import mmap
import os
import subprocess
import sys

STEP = 8 << 20
# Left available at each step, so that no program of the box runs short meanwhile.
MARGIN = 48 << 20
# About what was free already, and may still hold old data.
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
    subprocess.run([sys.executable, "-IS", __file__, str(size)], stdin=subprocess.DEVNULL, check=False)


def _zero_free_pages(size: int) -> None:
    """In a process of its own, which is the first that the kernel kills if memory does run out."""
    with open("/proc/self/oom_score_adj", "w") as setting:
        setting.write("1000")
    with mmap.mmap(-1, size, mmap.MAP_PRIVATE) as pages:
        for start in range(0, size, STEP):
            now = _meminfo()  # MemFree includes the kernel's reserves, and MemAvailable the programs' files.
            if now["MemAvailable"] - now["Active(file)"] - now["Inactive(file)"] < MARGIN:
                break
            pages.madvise(MADV_POPULATE_WRITE, start, STEP)


def _meminfo() -> dict[str, int]:
    with open("/proc/meminfo") as lines:
        return {name.rstrip(":"): int(kib) << 10 for name, kib, *_ in map(str.split, lines)}


if __name__ == "__main__":
    _zero_free_pages(int(sys.argv[1]))
