"""A command that is running in a box, over a WebSocket."""

from collections.abc import AsyncGenerator
from typing import TYPE_CHECKING, NamedTuple

from box_client import errors
from box_client import exec_framing as framing
from box_client.calls import AwaitedResource, BlockingResource, call, stream
from box_client.transport import Bytes

if TYPE_CHECKING:
    from box_client.sockets import Socket


class Output(NamedTuple):
    data: bytes
    is_stderr: bool


class BaseProcess:
    def __init__(self, socket: "Socket", is_terminal: bool) -> None:
        self.exit_code: int | None = None
        self.is_terminal = is_terminal
        self._socket = socket

    @call
    async def write(self, data: str | Bytes) -> bool:
        """Returns False once the command has gone."""
        return await self._socket.write(data, b"" if self.is_terminal else framing.STDIN)

    @call
    async def close_stdin(self) -> None:
        await self._socket.send(b"\x04" if self.is_terminal else framing.STDIN_END)

    @call
    async def signal(self, name: str) -> None:
        await self._socket.tell(type="signal", signal=name)

    @call
    async def resize(self, rows: int, columns: int) -> None:
        await self._socket.tell(type="resize", rows=rows, cols=columns)

    @stream
    async def output(self) -> AsyncGenerator[Output]:
        """Ends when the command does, with `exit_code` set."""
        while self.exit_code is None:
            message = await self._socket.receive()
            if message is None:
                raise errors.Unreachable("The connection to the service was lost before the command ended.")
            if isinstance(message, dict):
                if message["type"] == "exit":
                    self.exit_code = message["exit_code"]
            elif self.is_terminal:
                yield Output(message, False)
            elif message[:1] in (framing.STDOUT, framing.STDERR):
                yield Output(message[1:], message[:1] == framing.STDERR)

    @call
    async def wait(self) -> int:
        """Discards the rest of the output, and returns the exit code."""
        async for _ in BaseProcess.output(self):
            pass
        assert self.exit_code is not None
        return self.exit_code

    @call
    async def close(self) -> None:
        """Hangs up a command that is still running. A session is only detached from."""
        self._socket.close()


class Process(BaseProcess, BlockingResource):
    """One thread may write while another reads `output`."""


class AsyncProcess(BaseProcess, AwaitedResource):
    """One task may write while another reads `output`."""
