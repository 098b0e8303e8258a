"""Awaitable reads and writes on non-blocking file descriptors."""

import asyncio
import contextlib
import errno
import fcntl
import os

from box_guest.wire.frames import MAX_PAYLOAD

# What a pipe or a socket moves in one turn of the loop, once it has shown that it carries bulk data.
BULK_SIZE = 4 * MAX_PAYLOAD


async def readable(fd: int) -> None:
    loop = asyncio.get_running_loop()
    ready = asyncio.Event()
    loop.add_reader(fd, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(fd)


async def writable(fd: int) -> None:
    loop = asyncio.get_running_loop()
    ready = asyncio.Event()
    loop.add_writer(fd, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_writer(fd)


def widen(fd: int) -> None:
    """Makes room for bulk data in a pipe. Anything else stays as it is."""
    with contextlib.suppress(OSError):
        if fcntl.fcntl(fd, fcntl.F_GETPIPE_SZ) < BULK_SIZE:
            fcntl.fcntl(fd, fcntl.F_SETPIPE_SZ, BULK_SIZE)


def read_now(fd: int, size: int = MAX_PAYLOAD) -> bytes | None:
    """What is waiting: None if nothing is, empty at the end."""
    try:
        return os.read(fd, size)
    except BlockingIOError:
        return None
    except OSError as error:
        if error.errno == errno.EIO:  # How a terminal says that its last user has gone.
            return b""
        raise


async def read(fd: int, size: int = MAX_PAYLOAD) -> bytes:
    await asyncio.sleep(0)  # An endless source must not starve other streams.
    while (data := read_now(fd, size)) is None:
        await readable(fd)
    return data


async def write(fd: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(fd, rest) :]
        except BlockingIOError:
            widen(fd)
            await writable(fd)


async def wait_for_child(pid: int) -> int:
    """The exit code, or minus the signal that ended it."""
    pidfd = os.pidfd_open(pid)
    try:
        await readable(pidfd)
    finally:
        os.close(pidfd)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
