"""Carries a file's content over a stream, while a thread has the disk read the next piece or write the last.

A large file goes past the page cache. Filling that costs more than all the rest of a copy, pushes out what
the box's programs use, and takes memory from the host.
"""

import asyncio
import contextlib
import ctypes
import errno
import fcntl
import itertools
import mmap
import os
from collections.abc import Callable, Iterator
from typing import BinaryIO

from box_guest.wire.streams import Stream

PIECE = 1024 * 1024
SMALL_READ = 256 * 1024
_SYS_CACHESTAT = 451

_libc = ctypes.CDLL(None)


async def send(file: BinaryIO, size: int, stream: Stream) -> None:
    """To the file's end, wherever that turns out to be: those in /proc claim to be empty."""
    if size < PIECE:
        while data := await asyncio.to_thread(file.read, SMALL_READ):
            await stream.write(data)
        return
    fd, buffers = file.fileno(), _buffers(PIECE)
    _set_direct(fd, await asyncio.to_thread(_cached_bytes, fd) < size // 2)
    async with _Worker(fd, _read) as disk:
        disk.start(next(buffers))
        while piece := await disk.finish():
            disk.start(next(buffers))
            await stream.write(piece)


async def receive(stream: Stream, file: BinaryIO) -> None:
    """Some of it may be left for `file` to flush."""
    start = bytearray()
    while len(start) < PIECE and (chunk := await stream.read()):
        start += chunk.data
    last_part = start if len(start) < PIECE else await _receive_pieces(stream, file.fileno(), start)
    if last_part:
        await asyncio.to_thread(file.write, last_part)


async def _receive_pieces(stream: Stream, fd: int, start: bytearray) -> memoryview:
    """Returns the last part, which is too short for a piece."""
    size = max(PIECE, stream.receiving_window)
    buffers = _buffers(size)
    buffer, filled, rest = next(buffers), 0, memoryview(start)
    _set_direct(fd, True)
    async with _Worker(fd, _write) as disk:
        while True:
            while len(rest) >= (room := size - filled):
                buffer[filled:], rest = rest[:room], rest[room:]
                await disk.finish()
                disk.start(buffer)
                buffer, filled = next(buffers), 0
            buffer[filled : filled + len(rest)] = rest
            filled += len(rest)
            if not (chunk := await stream.read()):
                break
            rest = memoryview(chunk.data)
        await disk.finish()
    _set_direct(fd, False)
    return buffer[:filled]


class _Worker:
    """Does `work` on one buffer at a time. None is under way after the block, so the file can be closed."""

    def __init__(self, fd: int, work: Callable[[int, memoryview], memoryview]) -> None:
        self._fd = fd
        self._work = work
        self._under_way: asyncio.Future[memoryview] | None = None

    async def __aenter__(self) -> "_Worker":
        return self

    async def __aexit__(self, *_: object) -> None:
        with contextlib.suppress(OSError):
            await self.finish()

    def start(self, buffer: memoryview) -> None:
        self._under_way = asyncio.get_running_loop().run_in_executor(None, self._work, self._fd, buffer)

    async def finish(self) -> memoryview | None:
        under_way, self._under_way = self._under_way, None
        return await under_way if under_way else None


def _buffers(size: int) -> Iterator[memoryview]:
    """Two that take turns. They are mapped, since direct transfers must be aligned."""
    both = memoryview(mmap.mmap(-1, 2 * size, mmap.MAP_PRIVATE))
    return itertools.cycle((both[:size], both[size:]))


def _read(fd: int, buffer: memoryview) -> memoryview:
    return buffer[: _transfer(os.readv, fd, buffer)]


def _write(fd: int, buffer: memoryview) -> memoryview:
    rest = buffer
    while rest:
        rest = rest[_transfer(os.writev, fd, rest) :]
    return buffer


def _transfer(call: Callable[[int, list[memoryview]], int], fd: int, buffer: memoryview) -> int:
    try:
        return call(fd, [buffer])
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
    # A short transfer has left the position unaligned, or the file system has rules of its own.
    _set_direct(fd, False)
    return call(fd, [buffer])


def _set_direct(fd: int, is_direct: bool) -> None:
    flags = fcntl.fcntl(fd, fcntl.F_GETFL) & ~os.O_DIRECT
    with contextlib.suppress(OSError):  # Not every file system can.
        fcntl.fcntl(fd, fcntl.F_SETFL, flags | os.O_DIRECT if is_direct else flags)


def _cached_bytes(fd: int) -> int:
    """Zero, if the kernel cannot tell."""
    whole_file, page_counts = (ctypes.c_uint64 * 2)(), (ctypes.c_uint64 * 5)()
    _libc.syscall(_SYS_CACHESTAT, fd, whole_file, page_counts, 0)
    return int(page_counts[0]) * mmap.PAGESIZE
