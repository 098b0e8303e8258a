"""Joins a channel to a socket, for libraries that want one."""

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterator
from typing import Protocol

from box_hypervisor.errors import GuestRefused, HypervisorError
from box_hypervisor.guest import Chunk

BUFFER_SIZE = 64 * 1024


class Stream(Protocol):
    async def read(self) -> Chunk | None:
        """None at the end."""

    async def write(self, data: bytes) -> bool:
        """Returns False once the other end takes no more."""

    def write_eof(self) -> None: ...


@contextlib.asynccontextmanager
async def as_socket(channel: Stream) -> AsyncIterator[tuple[socket.socket, asyncio.Task[None]]]:
    """Gives the socket, which is the caller's to close, and a task that ends when it has been."""
    loop = asyncio.get_running_loop()

    async def inwards() -> None:
        with contextlib.suppress(OSError):
            while (data := await loop.sock_recv(ours, BUFFER_SIZE)) and await channel.write(data):
                pass
        channel.write_eof()

    async def outwards() -> None:
        with contextlib.suppress(OSError, HypervisorError, GuestRefused):
            while chunk := await channel.read():
                await loop.sock_sendall(ours, chunk.data)
        with contextlib.suppress(OSError):
            ours.shutdown(socket.SHUT_WR)

    ours, theirs = socket.socketpair()
    with ours:
        for end in (ours, theirs):
            end.setblocking(False)
        tasks = asyncio.create_task(inwards()), asyncio.create_task(outwards())
        try:
            yield theirs, tasks[0]
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
