"""Keeps the guest's copy of its disk out of its saved RAM, where it would be stored a second time."""

import os


def drop(least: int) -> bool:
    """Does nothing, and returns False, unless it frees about that many bytes. Blocks."""
    with open("/proc/meminfo") as lines:
        memory = {name.rstrip(":"): int(kib) << 10 for name, kib, *_ in map(str.split, lines)}
    if memory["Active(file)"] + memory["Inactive(file)"] - memory["Mapped"] < least:
        return False
    os.sync()
    # The kernel gives the host back only whole huge pages, so what is still in use is moved together.
    for name, value in (("drop_caches", "3"), ("compact_memory", "1")):
        with open(f"/proc/sys/vm/{name}", "w") as setting:
            setting.write(value)
    return True
