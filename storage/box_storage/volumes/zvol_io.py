"""Reads and writes open zvols. Calls block."""

import errno
import fcntl
import heapq
import os
import struct
from collections.abc import Iterator

from box_storage.volumes import zfs_calls as zfs
from box_storage.volumes.extents import DescriptorIO
from box_storage.volumes.interface import SnapshotReader
from box_storage.volumes.zfs_stream import Changes

BLOCK_SIZE = 16 * 1024
BLKDISCARD = 0x1277


class ZvolReader(SnapshotReader):
    def __init__(self, fd: int) -> None:
        self._fd = fd
        self.size = os.lseek(fd, 0, os.SEEK_END)
        self._changes: Changes | None = None
        self._is_whole = False
        self._is_unrelated = False
        self.is_abandoned = False

    def find_changes(self, snapshot: str, since: str | None) -> None:
        try:
            self._changes = zfs.changes(snapshot, since, self.size, lambda: self.is_abandoned)
            self._is_whole = since is None
        except OSError as error:
            if since is None or error.errno not in (errno.ENODEV, errno.EXDEV):
                raise
            self.find_changes(snapshot, None)  # `since` is no ancestor, so anything may differ.
            self._is_unrelated = True

    def ranges(self) -> Iterator[tuple[int, int]]:
        if self._changes is None or self._is_unrelated:
            return iter([(0, self.size)])
        return iter(self._changes.written) if self._is_whole else heapq.merge(*self._changes)

    def is_hole(self, start: int, end: int) -> bool:
        if self._changes is None or self._changes.written.overlaps(start, end):
            return False
        return self._is_whole or self._changes.freed.covers(start, end)

    def read(self, offset: int, length: int) -> bytes:
        return os.pread(self._fd, length, offset)


class ZvolEditor(DescriptorIO):
    def __init__(self, fd: int) -> None:
        self._fd = fd
        self.size = os.lseek(fd, 0, os.SEEK_END)

    def zero(self, start: int, end: int) -> None:
        """A discard frees whole blocks, and leaves the rest as it is."""
        first = min(start + -start % BLOCK_SIZE, end)
        last = max(end - end % BLOCK_SIZE, first)
        self.write(start, bytes(first - start))
        self.write(last, bytes(end - last))
        if first < last:
            fcntl.ioctl(self._fd, BLKDISCARD, struct.pack("QQ", first, last - first))

    def flush(self) -> None:
        os.fsync(self._fd)
