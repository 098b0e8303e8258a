"""The contents of an archive's files, end to end in one file. No name in the archive reaches the host."""

import io
import os
from collections.abc import Iterable
from typing import IO, Any, NamedTuple

from box_images.errors import BadArchive

MAX_SIZE = 64 << 30


class Extent(NamedTuple):
    start: int = 0
    size: int = 0


class Spool:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def add(self, size: int, content: Iterable[bytes]) -> Extent:
        start = self._file.tell()
        if start + size > MAX_SIZE:
            raise BadArchive(f"The archive and its layers come to more than {MAX_SIZE >> 30} GiB, unpacked.")
        self._file.writelines(content)
        return Extent(start, self._file.tell() - start)

    def open(self, extent: Extent) -> io.BufferedReader:
        self._file.flush()
        return io.BufferedReader(_Reader(self._file.fileno(), extent))

    def discard(self) -> None:
        self._file.truncate(0)


class _Reader(io.RawIOBase):
    def __init__(self, fd: int, extent: Extent) -> None:
        self._fd = fd
        self._position, self._end = extent.start, extent.start + extent.size

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = os.preadv(self._fd, [memoryview(buffer)[: self._end - self._position]], self._position)
        self._position += count
        return count
