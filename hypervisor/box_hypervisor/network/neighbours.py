"""How a guest names another box, and how a connection to one is carried."""

import contextlib
import hashlib
import re
from collections.abc import Callable, Coroutine
from ipaddress import IPv4Address, IPv4Network
from typing import Any, Protocol

from box_hypervisor.guest import Chunk
from box_hypervisor.network.streams import Stream, together

SUFFIX = ".box.internal"
# Reserved, so they stand for nothing real.
ADDRESSES = IPv4Network("248.0.0.0/8")


class Port(Protocol):
    """One connection with a program in another box."""

    async def read(self) -> Chunk | None:
        """None at the end."""

    async def write(self, data: bytes) -> bool:
        """Returns False once the other end takes no more."""

    def write_eof(self) -> None: ...

    async def wait_closed(self) -> None: ...


Using = Callable[[Port], Coroutine[Any, Any, None]]


class Neighbours(Protocol):
    async def __call__(self, host: str, port: int, use: Using, /) -> None:
        """Connects, and calls `use`. Raises Refused or OSError, even in the middle of that."""


def is_neighbour(host: str) -> bool:
    return host.endswith(SUFFIX)


def box_named(host: str) -> str | None:
    name = host.removesuffix(SUFFIX)
    return name if is_neighbour(host) and re.fullmatch(r"[a-z0-9-]+", name) else None


def address_of(host: str) -> IPv4Address:
    """The same on every host and at all times, since a guest may remember it."""
    return ADDRESSES[int.from_bytes(hashlib.sha256(host.encode()).digest()[:3])]


async def carry(guest: Stream, port: Port, may_send: Callable[[], bool]) -> None:
    """Until the other box has closed the connection."""

    async def send() -> None:
        while data := await guest.read():
            if not may_send():
                raise ConnectionAbortedError("the box may not run on this host")
            if not await port.write(data):
                return  # The other direction still has its last words to deliver.
        port.write_eof()

    async def receive() -> None:
        while chunk := await port.read():
            await guest.write(chunk.data)
        await guest.finish()
        await port.wait_closed()
        raise _Closed

    with contextlib.suppress(_Closed):
        await together(send(), receive())


class _Closed(Exception):
    pass
