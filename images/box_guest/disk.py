"""The box's disk: its size, and freezing its file system for a snapshot."""

import asyncio
import errno
import fcntl
import os
import struct
import time
from concurrent.futures import ThreadPoolExecutor

DEVICE = "/dev/vdb"
JOURNAL_STATISTICS = "/proc/fs/jbd2/vdb-8/info"

BLKFLSBUF = 0x1261
FIFREEZE, FITHAW = 0xC0045877, 0xC0045878
EXT4_IOC_RESIZE_FS = 0x40086610
BLOCK_SIZE = 4096
RESIZE_DEADLINE = 20
# A host that froze the disk and then hung must not stop the box for ever.
THAW_DEADLINE = 120


def await_size(size: int) -> None:
    """Waits until the kernel has heard of the host's resize, and forgets the template's placeholder."""
    deadline = time.monotonic() + RESIZE_DEADLINE
    fd = os.open(DEVICE, os.O_RDONLY)
    try:
        while os.lseek(fd, 0, os.SEEK_END) != size:
            if time.monotonic() > deadline:
                raise OSError(errno.ETIMEDOUT, "the disk did not take its new size")
            time.sleep(0.002)
        fcntl.ioctl(fd, BLKFLSBUF)
    finally:
        os.close(fd)


class FileSystem:
    def __init__(self, root: int) -> None:
        self._root = root
        # One thread, so that a thaw always follows the freeze it undoes.
        self._thread = ThreadPoolExecutor(1)
        self._frozen = False
        self._thaw_timer: asyncio.TimerHandle | None = None
        self._commits_at_last_freeze = -1

    def changed(self) -> bool:
        """Whether anything was written since the last freeze. Freezing itself commits no transaction."""
        return _journal_commits() != self._commits_at_last_freeze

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
        return await asyncio.wrap_future(self._thread.submit(self._freeze))

    def thaw(self) -> "asyncio.Future[None]":
        if self._thaw_timer:
            self._thaw_timer.cancel()
        return asyncio.wrap_future(self._thread.submit(self._thaw))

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


def _journal_commits() -> int:
    with open(JOURNAL_STATISTICS, "rb") as statistics:
        return int(statistics.read().split()[0])
