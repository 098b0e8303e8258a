"""A TCP connection to a port in a box, over a WebSocket."""

from typing import TYPE_CHECKING, Generic, Self, TypeVar

from box_client import errors
from box_client.transport import Bytes

if TYPE_CHECKING:
    from box_client.sockets import AsyncSocket, BlockingSocket, Message, Socket  # noqa: F401

SocketT = TypeVar("SocketT", bound="Socket")


class BaseTunnel(Generic[SocketT]):
    def __init__(self, socket: SocketT) -> None:
        self._socket = socket
        self._has_ended = False

    def _take(self, message: "Message") -> bytes:
        if isinstance(message, bytes):
            return message
        if message is not None:
            self._has_ended |= message["type"] == "eof"
        elif not self._has_ended:  # Or else another thread has closed it.
            raise errors.Unreachable("The connection to the port was reset or lost.")
        return b""

    def _end(self) -> None:
        self._has_ended = True
        self._socket.close()


class Tunnel(BaseTunnel["BlockingSocket"]):
    """One thread may write while another reads."""

    def read(self) -> bytes:
        """Empty at the end. A connection that broke raises instead, so that a part never passes for all."""
        while not self._has_ended:
            if data := self._take(self._socket.receive()):
                return data
        return b""

    def write(self, data: str | Bytes) -> bool:
        """Returns False once the connection has gone."""
        return self._socket.write(data)

    def write_eof(self) -> None:
        self._socket.tell(type="eof")

    def close(self) -> None:
        self._end()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncTunnel(BaseTunnel["AsyncSocket"]):
    """The same methods as `Tunnel`. One task may write while another reads."""

    async def read(self) -> bytes:
        while not self._has_ended:
            if data := self._take(await self._socket.receive()):
                return data
        return b""

    async def write(self, data: str | Bytes) -> bool:
        return await self._socket.write(data)

    async def write_eof(self) -> None:
        await self._socket.tell(type="eof")

    async def close(self) -> None:
        self._end()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
