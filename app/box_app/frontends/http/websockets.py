"""What the API's WebSockets share, and the framing that joins one to a command."""

import asyncio
import contextlib
from collections.abc import Coroutine
from typing import Annotated, Any

import msgspec
from litestar import WebSocket
from litestar.exceptions import WebSocketDisconnect
from msgspec.structs import asdict

from box_app.base.error_mapping import explain
from box_app.base.tasks import first_of
from box_app.facade.types import Command, signal_number
from box_app.frontends.http.responses import reported
from box_client import exec_framing as framing
from box_client.errors import Invalid

# Some clients give up on a silent socket, and a write is how a vanished client is noticed.
KEEPALIVE_INTERVAL = 15
CLOSE_DONE, CLOSE_FAILED = 1000, 1011
# What a socket raises once its client has gone.
LEAVING = (WebSocketDisconnect, OSError, RuntimeError)


class Control(msgspec.Struct):
    type: str
    signal: str | int = ""
    rows: Annotated[int, msgspec.Meta(ge=0, le=65535)] = 24
    cols: Annotated[int, msgspec.Meta(ge=0, le=65535)] = 80


class ClientLeft(Exception):
    pass


class Socket:
    def __init__(self, socket: WebSocket[Any, Any, Any]) -> None:
        self._socket = socket

    async def serve(self, work: Coroutine[Any, Any, None]) -> None:
        """Accepts the client, and tells it if `work` fails."""
        await self._socket.accept()
        with contextlib.suppress(ClientLeft):
            try:
                await first_of(work, self._keep_alive())
                code = CLOSE_DONE
            except ClientLeft:
                raise
            except Exception as error:
                code = CLOSE_FAILED
                await self.tell(type="error", **asdict(reported(explain(error))))
            await self.close(code)

    async def close(self, code: int) -> None:
        with contextlib.suppress(*LEAVING):
            await self._socket.close(code)

    async def carry(self, command: Command) -> None:
        """From `session_info` to `exit`."""
        await self.tell(
            type="session_info",
            session_id=command.id,
            tty=command.terminal is not None,
            command=command.text,
            created=int(command.created_at),
            rows=command.terminal.rows if command.terminal else 24,
            cols=command.terminal.columns if command.terminal else 80,
            is_owner=True,
        )
        await first_of(self._send_output(command), self._take_input(command))
        if not command.terminal:
            await self.send(framing.EXIT + bytes([command.exit_code]))
        await self.tell(type="exit", exit_code=command.exit_code)

    async def show(self, text: str) -> None:
        await self.send(text.encode())

    async def tell(self, **fields: object) -> None:
        await self.send(msgspec.json.encode(fields).decode())

    async def send(self, message: str | bytes) -> None:
        try:
            await self._socket.send_data(message, "text" if isinstance(message, str) else "binary")
        except LEAVING:
            raise ClientLeft from None

    async def receive(self) -> str | bytes:
        event: Any = await self._socket.receive()
        if event["type"] != "websocket.receive":
            raise ClientLeft
        message: str | bytes = event["text"] if event.get("bytes") is None else event["bytes"]
        return message

    async def _keep_alive(self) -> None:
        while True:
            await asyncio.sleep(KEEPALIVE_INTERVAL)
            await self.tell(type="keepalive")

    async def _send_output(self, command: Command) -> None:
        async for chunk in command.output():
            prefix = b"" if command.terminal else framing.STDERR if chunk.is_stderr else framing.STDOUT
            await self.send(prefix + chunk.data)

    async def _take_input(self, command: Command) -> None:
        while True:
            message = await self.receive()
            if isinstance(message, str):
                await _obey(command, message)
            elif command.terminal:
                await command.write(message)
            elif message.startswith(framing.STDIN):
                await command.write(message[1:])
            elif message == framing.STDIN_END:
                await command.close_stdin()


async def _obey(command: Command, message: str) -> None:
    """A message that makes no sense is ignored: it is no reason to end someone's command."""
    with contextlib.suppress(msgspec.DecodeError, Invalid):
        control = msgspec.json.decode(message, type=Control)
        if control.type == "resize":
            command.resize(control.rows, control.cols)
        elif control.type == "signal":
            await command.signal(signal_number(str(control.signal)))
