"""A command that is running in a box, over a WebSocket."""

from collections.abc import AsyncGenerator, Generator
from typing import TYPE_CHECKING, Generic, NamedTuple, Self, TypeVar

from box_client import errors
from box_client import exec_framing as framing
from box_client.transport import Bytes

if TYPE_CHECKING:
    from box_client.sockets import AsyncSocket, BlockingSocket, Message  # noqa: F401

SocketT = TypeVar("SocketT")

CONTROL_D = b"\x04"


class Output(NamedTuple):
    data: bytes
    is_stderr: bool


class BaseProcess(Generic[SocketT]):
    def __init__(self, socket: SocketT, is_terminal: bool) -> None:
        self.exit_code: int | None = None
        self.is_terminal = is_terminal
        self._socket = socket
        self._input_prefix = b"" if is_terminal else framing.STDIN
        self._input_end = CONTROL_D if is_terminal else framing.STDIN_END

    def _take(self, message: "Message") -> Output | None:
        if message is None:
            raise errors.Unreachable("The connection to the service was lost before the command ended.")
        if isinstance(message, dict):
            if message["type"] == "exit":
                self.exit_code = message["exit_code"]
        elif self.is_terminal:
            return Output(message, False)
        elif message[:1] in (framing.STDOUT, framing.STDERR):
            return Output(message[1:], message[:1] == framing.STDERR)
        return None


class Process(BaseProcess["BlockingSocket"]):
    """One thread may write while another reads `output`."""

    def write(self, data: str | Bytes) -> bool:
        """Returns False once the command has gone."""
        return self._socket.write(data, self._input_prefix)

    def close_stdin(self) -> None:
        self._socket.send(self._input_end)

    def signal(self, name: str) -> None:
        self._socket.tell(type="signal", signal=name)

    def resize(self, rows: int, columns: int) -> None:
        self._socket.tell(type="resize", rows=rows, cols=columns)

    def output(self) -> Generator[Output]:
        """Ends when the command does, with `exit_code` set."""
        while self.exit_code is None:
            if output := self._take(self._socket.receive()):
                yield output

    def wait(self) -> int:
        """Discards the rest of the output, and returns the exit code."""
        while self.exit_code is None:
            self._take(self._socket.receive())
        return self.exit_code

    def close(self) -> None:
        """Hangs up a command that is still running. A session is only detached from."""
        self._socket.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncProcess(BaseProcess["AsyncSocket"]):
    """The same methods as `Process`. One task may write while another reads `output`."""

    async def write(self, data: str | Bytes) -> bool:
        return await self._socket.write(data, self._input_prefix)

    async def close_stdin(self) -> None:
        await self._socket.send(self._input_end)

    async def signal(self, name: str) -> None:
        await self._socket.tell(type="signal", signal=name)

    async def resize(self, rows: int, columns: int) -> None:
        await self._socket.tell(type="resize", rows=rows, cols=columns)

    async def output(self) -> AsyncGenerator[Output]:
        while self.exit_code is None:
            if output := self._take(await self._socket.receive()):
                yield output

    async def wait(self) -> int:
        while self.exit_code is None:
            self._take(await self._socket.receive())
        return self.exit_code

    async def close(self) -> None:
        self._socket.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
