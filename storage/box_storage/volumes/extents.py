"""Sets of byte ranges, and reading and writing plain sparse files."""

import ctypes
import errno
import os
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from pathlib import Path
from typing import Self

from box_storage.volumes.interface import Editor, SnapshotReader

PIECE = 1 << 20
# A qcow2 cluster.
BLOCK = 64 * 1024
ZEROS = bytes(BLOCK)
KEEP_SIZE, PUNCH_HOLE = 1, 2


class Extents:
    """Kept sorted and merged, in arrays, since a fragmented disk has millions."""

    def __init__(self) -> None:
        self._starts, self._ends = array("q"), array("q")

    def __iter__(self) -> Iterator[tuple[int, int]]:
        return zip(self._starts, self._ends, strict=True)

    def add(self, start: int, end: int) -> None:
        if start < end:
            first, last = bisect_left(self._ends, start), bisect_right(self._starts, end)
            if first < last:
                start, end = min(start, self._starts[first]), max(end, self._ends[last - 1])
            self._starts[first:last], self._ends[first:last] = array("q", [start]), array("q", [end])

    def overlaps(self, start: int, end: int) -> bool:
        index = bisect_right(self._ends, start)
        return index < len(self._starts) and self._starts[index] < end

    def covers(self, start: int, end: int) -> bool:
        index = bisect_right(self._ends, start)
        return index < len(self._starts) and self._starts[index] <= start and end <= self._ends[index]


def pieces(reader: SnapshotReader) -> Iterator[tuple[int, int, bool]]:
    """The start and end of its ranges, and whether each is a hole. The others are cut to a size to read."""
    for start, end in reader.ranges():
        if start < (end := min(end, reader.size)) and reader.is_hole(start, end):
            yield start, end, True
            continue
        while start < end:
            stop = min(start - start % PIECE + PIECE, end)
            yield start, stop, reader.is_hole(start, stop)
            start = stop


def patch(editor: Editor, offset: int, data: bytes, *, is_blank: bool) -> None:
    """Writes only the blocks that differ, so that the rest stay shared with what lies below. Blocks."""
    present = None if is_blank else editor.read(offset, len(data))
    writes, zeros = Extents(), Extents()
    for start in range(0, len(data), BLOCK):
        end = min(start + BLOCK, len(data))
        if not data.startswith(present[start:end] if present else ZEROS[: end - start], start):
            (zeros if data.startswith(ZEROS[: end - start], start) else writes).add(start, end)
    for start, end in writes:
        editor.write(offset + start, data[start:end])
    for start, end in zeros:
        editor.zero(offset + start, offset + end)


class FileReader(SnapshotReader):
    """A file that no longer changes. Opening it blocks."""

    def __init__(self, path: Path) -> None:
        self._fd = os.open(path, os.O_RDONLY)
        self.size = os.fstat(self._fd).st_size
        self._data = Extents()
        end = 0
        try:
            while True:
                start = os.lseek(self._fd, end, os.SEEK_DATA)
                self._data.add(start, end := os.lseek(self._fd, start, os.SEEK_HOLE))
        except OSError as error:
            if error.errno != errno.ENXIO:
                self.close()
                raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()

    def ranges(self) -> Iterator[tuple[int, int]]:
        return iter(self._data)

    def is_hole(self, start: int, end: int) -> bool:
        return not self._data.overlaps(start, end)

    def read(self, offset: int, length: int) -> bytes:
        return os.pread(self._fd, length, offset)

    def close(self) -> None:
        os.close(self._fd)


class FileWriter:
    """Writes a file or device that reads as zeros. Blocks of zeros stay holes."""

    def __init__(self, fd: int) -> None:
        self._fd = fd

    def write(self, offset: int, data: bytes) -> None:
        runs = Extents()
        for start in range(0, len(data), BLOCK):
            if not data.startswith(ZEROS, start):
                runs.add(start, min(start + BLOCK, len(data)))
        for start, end in runs:
            while start < end:
                start += os.pwrite(self._fd, memoryview(data)[start:end], offset + start)


class DescriptorIO:
    """Reads and writes at offsets of an open file or device."""

    _fd: int

    def read(self, offset: int, length: int) -> bytes:
        return os.pread(self._fd, length, offset)

    def write(self, offset: int, data: bytes) -> None:
        done = 0
        while done < len(data):
            done += os.pwrite(self._fd, memoryview(data)[done:], offset + done)


class FileEditor(DescriptorIO, Editor):
    """A file that nothing else has open. What is zeroed becomes a hole. Opening it blocks."""

    def __init__(self, path: Path) -> None:
        self._fallocate = ctypes.CDLL(None).fallocate
        self._fd = os.open(path, os.O_RDWR)
        self.size = os.fstat(self._fd).st_size

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        os.close(self._fd)

    def zero(self, start: int, end: int) -> None:
        place = ctypes.c_int64(start), ctypes.c_int64(end - start)
        if self._fallocate(self._fd, PUNCH_HOLE | KEEP_SIZE, *place):  # Not every file system can.
            for offset in range(start, end, BLOCK):
                self.write(offset, ZEROS[: end - offset])

    def flush(self) -> None:
        os.fsync(self._fd)
