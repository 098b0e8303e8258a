"""One connection with a program in a box, carried over a link between hosts."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from box_app.base.tasks import first_of
from box_app.fleet.peers import messages
from box_app.fleet.peers.link import Link, LinkLost
from box_app.runtime.listeners import Port
from box_client.errors import BoxError
from box_hypervisor.errors import GuestRefused, HypervisorError
from box_hypervisor.guest import Chunk

# How long the other host may take to pass on the last bytes of a connection.
CLOSING_DEADLINE = 30


@contextlib.asynccontextmanager
async def carried(link: Link) -> AsyncIterator[Port]:
    """The other end of `carry`."""
    started = await link.receive()
    assert isinstance(started, messages.Started)
    yield (port := _RemotePort(link))
    await port.close()


async def carry(link: Link, port: Port) -> None:
    async def inwards() -> None:
        while not isinstance(message := await link.receive(), messages.Closed):
            if isinstance(message, messages.Data):
                await port.write(message.data)
            elif isinstance(message, messages.Eof):
                port.write_eof()

    async def outwards() -> None:
        with contextlib.suppress(HypervisorError, GuestRefused):
            while chunk := await port.read():
                await link.send(messages.Data(chunk.data))
            link.post(messages.Eof())
            await port.wait_closed()

    link.post(messages.Started())
    await first_of(inwards(), outwards())


class _RemotePort:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._is_over = False

    async def read(self) -> Chunk | None:
        message = await self._receive()
        if self._is_over:  # Part of an answer must not pass for all of it.
            raise ConnectionResetError("the other box broke off")
        return Chunk(message.data, False) if isinstance(message, messages.Data) else None

    async def write(self, data: bytes) -> bool:
        with contextlib.suppress(LinkLost):
            if not self._is_over:
                await self._link.send(messages.Data(data))
                return True
        return False

    def write_eof(self) -> None:
        if not self._is_over:
            self._link.post(messages.Eof())

    async def wait_closed(self) -> None:
        while not self._is_over:
            await self._receive()

    async def close(self) -> None:
        self._link.post(messages.Closed())
        with contextlib.suppress(OSError):
            async with asyncio.timeout(CLOSING_DEADLINE):
                await self.wait_closed()

    async def _receive(self) -> messages.Message:
        try:
            message = await self._link.receive()
        except BoxError as error:
            self._is_over = True
            raise ConnectionResetError(str(error)) from None
        self._is_over = isinstance(message, messages.Done)
        return message
