"""Routes that run commands: one plain call, and a WebSocket for streams and terminals."""

import asyncio
import contextlib
import signal
import time
from typing import Annotated, Any

import msgspec
from litestar import Request, WebSocket, post, websocket
from litestar.exceptions import WebSocketDisconnect

from box_app.api.boxes import BOX
from box_app.failures import explain
from box_app.lifecycle import commands
from box_app.lifecycle.commands import Command
from box_app.service import Service
from box_app.tasks import first_of
from box_client import exec_framing as framing
from box_client.errors import Invalid
from box_client.types import ExecRequest, ExecResult, ExecStart
from box_hypervisor.guest_messages import Terminal

# Some clients give up on a silent socket, and a write is how a vanished client is noticed.
KEEPALIVE_INTERVAL = 15
CLOSE_FAILED = 1011


class _Control(msgspec.Struct):
    type: str
    signal: str | int = ""
    rows: Annotated[int, msgspec.Meta(ge=0, le=65535)] = 24
    cols: Annotated[int, msgspec.Meta(ge=0, le=65535)] = 80


class _ClientLeft(Exception):
    pass


@post(f"{BOX}/exec", status_code=200)
async def run(service: Service, request: Request[Any, Any, Any], name: str, data: ExecRequest) -> ExecResult:
    """Keeps the first 4 MiB of each output. A disconnect hangs the command up, unless it is detached."""

    async def notice_disconnect() -> ExecResult:
        while (await request.receive())["type"] != "http.disconnect":
            pass
        raise Invalid("The request broke off.")

    running = commands.run_buffered(service.boxes, service.registry.get(name), data)
    return await (running if data.detach else first_of(running, notice_disconnect()))


@websocket(f"{BOX}/exec")
async def stream(service: Service, socket: WebSocket[Any, Any, Any], name: str) -> None:
    await socket.accept()
    with contextlib.suppress(_ClientLeft):
        await _Session(service, socket).serve(name)


class _Session:
    def __init__(self, service: Service, socket: WebSocket[Any, Any, Any]) -> None:
        self._service = service
        self._socket = socket
        self._is_terminal = False

    async def serve(self, name: str) -> None:
        try:
            await first_of(self._run(name), self._keep_alive())
            code = 1000
        except _ClientLeft:
            raise
        except Exception as error:
            failure, code = explain(error), CLOSE_FAILED
            await self._tell(type="error", error=failure.code, message=str(failure))
        with contextlib.suppress(WebSocketDisconnect, OSError, RuntimeError):
            await self._socket.close(code)

    async def _run(self, name: str) -> None:
        request = await self._read_request()
        self._is_terminal = request.tty
        terminal = Terminal(request.rows, request.cols) if request.tty else None
        if terminal:
            request.env = {"TERM": "xterm-256color", **request.env}
        box, spec = self._service.registry.get(name), commands.specify(request, terminal)
        async with commands.started(
            self._service.boxes, box, spec, self._show if terminal else None
        ) as command:
            words = request.command if isinstance(request.command, list) else [request.command or ""]
            await self._tell(
                type="session_info",
                session_id=str(command.pid),
                tty=request.tty,
                command=" ".join(words)[:1000],
                created=int(time.time()),
                rows=request.rows,
                cols=request.cols,
                is_owner=True,
            )
            if not (request.stdin or terminal):
                await command.close_stdin()
            await first_of(self._send_output(command), self._take_input(command))
        if not terminal:
            await self._send(framing.EXIT + bytes([command.exit_code]))
        await self._tell(type="exit", exit_code=command.exit_code)

    async def _read_request(self) -> ExecStart:
        query = self._socket.query_params
        try:
            if query.get("start") == "message":
                return msgspec.json.decode(await self._receive(), type=ExecStart)
            fields = {key: query[key] for key in ("user", "timeout", "tty", "rows", "cols") if key in query}
            fields |= {
                "command": query.getall("cmd", None) or ([query["path"]] if "path" in query else None),
                "cwd": query.get("dir"),
                "env": dict(pair.partition("=")[::2] for pair in query.getall("env", [])),
                "stdin": query.get("stdin", False),
            }
            with contextlib.suppress(KeyError, ValueError):
                fields["timeout"] = float(fields["timeout"])
            return msgspec.convert(fields, ExecStart, strict=False)
        except (msgspec.DecodeError, msgspec.ValidationError) as error:
            raise Invalid(f"The request is not valid: {error}") from None

    async def _send_output(self, command: Command) -> None:
        async for chunk in command.output():
            prefix = b"" if self._is_terminal else framing.STDERR if chunk.is_stderr else framing.STDOUT
            await self._send(prefix + chunk.data)

    async def _take_input(self, command: Command) -> None:
        while True:
            message = await self._receive()
            if isinstance(message, str):
                await _obey(command, message)
            elif self._is_terminal:
                await command.write(message)
            elif message.startswith(framing.STDIN):
                await command.write(message[1:])
            elif message == framing.STDIN_END:
                await command.close_stdin()

    async def _keep_alive(self) -> None:
        while True:
            await asyncio.sleep(KEEPALIVE_INTERVAL)
            await self._tell(type="keepalive")

    async def _show(self, text: str) -> None:
        await self._send(text.encode())

    async def _tell(self, **fields: object) -> None:
        await self._send(msgspec.json.encode(fields).decode())

    async def _send(self, message: str | bytes) -> None:
        try:
            await self._socket.send_data(message, "text" if isinstance(message, str) else "binary")
        except (WebSocketDisconnect, OSError, RuntimeError):
            raise _ClientLeft from None

    async def _receive(self) -> str | bytes:
        event: Any = await self._socket.receive()
        if event["type"] != "websocket.receive":
            raise _ClientLeft
        message: str | bytes = event["text"] if event.get("bytes") is None else event["bytes"]
        return message


async def _obey(command: Command, message: str) -> None:
    """A message that makes no sense is ignored: it is no reason to end someone's command."""
    with contextlib.suppress(msgspec.DecodeError, KeyError, ValueError):
        control = msgspec.json.decode(message, type=_Control)
        if control.type == "resize":
            command.resize(control.rows, control.cols)
        elif control.type == "signal" and isinstance(control.signal, int):
            await command.signal(signal.Signals(control.signal))
        elif control.type == "signal":
            await command.signal(signal.Signals[f"SIG{str(control.signal).upper().removeprefix('SIG')}"])


ROUTES = [run, stream]
