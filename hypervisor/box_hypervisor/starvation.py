"""Tells a VM that the host is too busy to run from one whose guest has hung."""

import asyncio
import contextlib
import time

import psutil

SAMPLES, INTERVAL = 10, 0.1
WANTING = (psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP)


async def is_starved(pid: int) -> bool:
    """Whether it spends most of its time waiting for the host's CPU or disk.

    A guest that has hung either wants nothing, or spins and gets what it wants.
    """
    with contextlib.suppress(psutil.Error):
        process = psutil.Process(pid)
        began, used, wanting = time.monotonic(), _cpu_seconds(process), 0
        for _ in range(SAMPLES):
            await asyncio.sleep(INTERVAL)
            wanting += any(_is_wanting(thread.id) for thread in process.threads())
        share_got = (_cpu_seconds(process) - used) / (time.monotonic() - began)
        return wanting / SAMPLES - share_got > 0.5
    return False


def _cpu_seconds(process: psutil.Process) -> float:
    times = process.cpu_times()
    return times.user + times.system


def _is_wanting(thread: int) -> bool:
    try:
        return psutil.Process(thread).status() in WANTING
    except psutil.NoSuchProcess:
        return False
