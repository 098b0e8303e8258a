"""The box's disk: its size, and freezing its file system for a snapshot."""

import asyncio
import contextlib
import errno
import fcntl
import os
import struct
import time
from concurrent.futures import Future, ThreadPoolExecutor

from box_guest import reserves

DEVICE = "/dev/vdb"
JOURNAL_STATISTICS = "/proc/fs/jbd2/vdb-8/info"

BLKFLSBUF = 0x1261
FIFREEZE, FITHAW = 0xC0045877, 0xC0045878
EXT4_IOC_RESIZE_FS = 0x40086610
BLOCK_SIZE = 4096
BLOCK_COUNT_OFFSET = 1028
RESIZE_DEADLINE = RELEASE_DEADLINE = 20
# A host that froze the disk and then hung must not stop the box for ever.
THAW_DEADLINE = 120


def await_size(size: int) -> int:
    """Waits until the kernel has heard of the host's resize. Returns the size that the file system claims."""
    deadline = time.monotonic() + RESIZE_DEADLINE
    fd = os.open(DEVICE, os.O_RDONLY)
    try:
        while os.lseek(fd, 0, os.SEEK_END) != size:
            if time.monotonic() > deadline:
                raise OSError(errno.ETIMEDOUT, "the disk did not take its new size")
            time.sleep(0.002)
        fcntl.ioctl(fd, BLKFLSBUF)  # Forgets the template's placeholder.
        return int.from_bytes(os.pread(fd, 4, BLOCK_COUNT_OFFSET), "little") * BLOCK_SIZE
    finally:
        os.close(fd)


class FileSystem:
    def __init__(self, root: int) -> None:
        self._root = root
        # One thread, so that a thaw always follows the freeze it undoes.
        self._thread = ThreadPoolExecutor(1, initializer=reserves.favour_this_thread)
        self._frozen = False
        self._last_freeze: Future[bool] | None = None
        self._thaw_timer: asyncio.TimerHandle | None = None
        self._commits_at_last_freeze = -1

    def changed(self) -> bool:
        """Whether anything was written since the last freeze. Freezing itself commits no transaction."""
        return _journal_commits() != self._commits_at_last_freeze

    def has_unflushed(self) -> bool:
        """Whether the page cache holds writes that have yet to reach the disk."""
        # Reading this adds up each CPU's own counts, in which a small write would hide.
        with contextlib.suppress(OSError), open("/proc/sys/vm/stat_refresh", "rb") as refresh:
            refresh.read()
        with open("/proc/meminfo", "rb") as sizes:
            return any(int(line.split()[1]) for line in sizes if line.startswith((b"Dirty:", b"Writeback:")))

    async def grow(self, size: int) -> None:
        def resize() -> None:
            await_size(size)
            fcntl.ioctl(self._root, EXT4_IOC_RESIZE_FS, struct.pack("Q", size // BLOCK_SIZE))

        await asyncio.wrap_future(self._thread.submit(resize))

    async def freeze(self) -> bool:
        """Flushes and stops all writes. Returns whether there were any since the last freeze."""
        if self._thaw_timer:
            self._thaw_timer.cancel()
        self._thaw_timer = asyncio.get_running_loop().call_later(THAW_DEADLINE, self.thaw)
        self._last_freeze = self._thread.submit(self._freeze)
        return await asyncio.wrap_future(self._last_freeze)

    def thaw(self) -> "asyncio.Future[None]":
        if self._thaw_timer:
            self._thaw_timer.cancel()
        if self._last_freeze and not self._last_freeze.done():
            return asyncio.wrap_future(self._thread.submit(self._thaw))
        self._thaw()  # It is quick, and every wake waits for it.
        done = asyncio.get_running_loop().create_future()
        done.set_result(None)
        return done

    async def release(self) -> None:
        """Returns once all else has let go too, and the kernel has unmounted it."""
        os.close(self._root)
        self._thread.shutdown()
        async with asyncio.timeout(RELEASE_DEADLINE):
            while _is_in_use():
                await asyncio.sleep(0.01)

    def _freeze(self) -> bool:
        if not self._frozen:
            fcntl.ioctl(self._root, FIFREEZE)
            self._frozen = True
        changed = self.changed()
        self._commits_at_last_freeze = _journal_commits()
        return changed

    def _thaw(self) -> None:
        if self._frozen:
            self._frozen = False
            fcntl.ioctl(self._root, FITHAW)


def _is_in_use() -> bool:
    try:
        os.close(os.open(DEVICE, os.O_RDONLY | os.O_EXCL))
    except OSError as error:
        if error.errno != errno.EBUSY:
            raise
        return True
    return False


def _journal_commits() -> int:
    with open(JOURNAL_STATISTICS, "rb") as statistics:
        return int(statistics.read().split()[0])
