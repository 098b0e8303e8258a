"""Awaitable reads and writes on non-blocking file descriptors."""

import asyncio
import errno
import os

from box_guest.wire.frames import MAX_PAYLOAD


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


def read_now(fd: int) -> bytes | None:
    """What is waiting: None if nothing is, empty at the end."""
    try:
        return os.read(fd, MAX_PAYLOAD)
    except BlockingIOError:
        return None
    except OSError as error:
        if error.errno == errno.EIO:  # How a terminal says that its last user has gone.
            return b""
        raise


async def read(fd: int) -> bytes:
    await asyncio.sleep(0)  # An endless source must not starve other streams.
    while (data := read_now(fd)) is None:
        await readable(fd)
    return data


async def write(fd: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(fd, rest) :]
        except BlockingIOError:
            await writable(fd)


async def wait_for_child(pid: int) -> int:
    """The exit code, or minus the signal that ended it."""
    pidfd = os.pidfd_open(pid)
    try:
        await readable(pidfd)
    finally:
        os.close(pidfd)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
