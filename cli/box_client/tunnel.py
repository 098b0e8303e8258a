"""A TCP connection to a port in a box, over a WebSocket."""

from typing import TYPE_CHECKING

from box_client import errors
from box_client.calls import AwaitedResource, BlockingResource, call
from box_client.transport import Bytes

if TYPE_CHECKING:
    from box_client.sockets import Socket


class BaseTunnel:
    def __init__(self, socket: "Socket") -> None:
        self._socket = socket
        self._has_ended = False

    @call
    async def read(self) -> bytes:
        """Empty at the end. A connection that broke raises instead, so that a part never passes for all."""
        while not self._has_ended:
            message = await self._socket.receive()
            if message is None:
                if not self._has_ended:  # Or else another thread has closed it.
                    raise errors.Unreachable("The connection to the port was reset or lost.")
            elif isinstance(message, dict):
                self._has_ended |= message["type"] == "eof"
            elif message:
                return message
        return b""

    @call
    async def write(self, data: str | Bytes) -> bool:
        """Returns False once the connection has gone."""
        return await self._socket.write(data)

    @call
    async def write_eof(self) -> None:
        await self._socket.tell(type="eof")

    @call
    async def close(self) -> None:
        self._has_ended = True
        self._socket.close()


class Tunnel(BaseTunnel, BlockingResource):
    """One thread may write while another reads."""


class AsyncTunnel(BaseTunnel, AwaitedResource):
    """One task may write while another reads."""
