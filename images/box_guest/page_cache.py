"""Keeps the guest's copy of its disk out of its saved RAM, where it would be stored a second time."""

import asyncio
import os
from pathlib import Path

# The kernel tells the host of free pages only in blocks of two to this power, usually a huge page.
REPORTING_ORDER, FINE_ORDER = Path("/sys/module/page_reporting/parameters/page_reporting_order"), "2"
# Seconds. Reporting small blocks slows the guest, and splits the host's huge pages.
FINE_FOR = 40


async def drop(least: int) -> bool:
    """Does nothing, and returns False, unless it frees about that many bytes."""
    with open("/proc/meminfo") as lines:
        memory = {name.rstrip(":"): int(kib) << 10 for name, kib, *_ in map(str.split, lines)}
    if memory["Active(file)"] + memory["Inactive(file)"] - memory["Mapped"] < least:
        return False
    if (usual := REPORTING_ORDER.read_text().strip()) != FINE_ORDER:
        REPORTING_ORDER.write_text(FINE_ORDER)
        asyncio.get_running_loop().call_later(FINE_FOR, REPORTING_ORDER.write_text, usual)
    await asyncio.to_thread(os.sync)
    await asyncio.to_thread(Path("/proc/sys/vm/drop_caches").write_text, "3")
    await asyncio.to_thread(Path("/proc/sys/vm/compact_memory").write_text, "1")
    return True
