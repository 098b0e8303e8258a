"""Code in Jupyter kernels. A server in the box holds them, and is started when it is first needed."""

import asyncio
import base64
import contextlib
from collections.abc import AsyncIterator
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from box_app.boxes import validation
from box_app.boxes.box import Box
from box_app.runtime.entries import expand_home
from box_app.runtime.guests import Guests
from box_app.vms.provisioning import Provisioner
from box_client.errors import Invalid, TooLarge, VmFailed
from box_client.types import CodeError, CodeResult, ContextInfo, CreateContext, Display, RunCode
from box_hypervisor.errors import GuestRefused
from box_hypervisor.guest import Channel, Guest
from box_hypervisor.guest_messages import Exec, Exit

LAUNCHER, SOCKET = "/.box/lib/interpreter", "/dev/shm/box-interpreter/socket"
RUNNING = "code is running"
# For the server or a kernel to start, which an emulated and busy box does slowly.
START_DEADLINE = 300
MAX_REQUEST, MAX_LINE, MAX_KEPT = 3 << 20, 17 << 20, 16 << 20
# What keeping one more piece of output costs, whatever its size.
PIECE_COST = 200
TEXT_FORMATS = {
    "text/plain": "text",
    "text/html": "html",
    "text/markdown": "markdown",
    "text/latex": "latex",
    "image/svg+xml": "svg",
    "application/javascript": "javascript",
}
BINARY_FORMATS = {"image/png": "png", "image/jpeg": "jpeg", "application/pdf": "pdf"}
JSON_FORMATS = {"application/json": "json", "e2b/data": "data", "e2b/chart": "chart"}
BROKE_OFF = "The code interpreter broke off, and its variables are lost. It may have run out of memory."


class _Line(Struct, tag_field="type", tag=lambda name: name.strip("_").lower()):
    pass


class _Refused(_Line):
    code: str
    message: Annotated[str, Meta(max_length=2000)]


class _Accepted(_Line):
    contexts: Annotated[list[ContextInfo], Meta(max_length=1000)]


class _Result(_Line):
    is_main: bool
    formats: dict[str, Any]


class _Error(_Line):
    name: str
    value: str
    traceback: str


class _Done(_Line):
    pass


class Stdout(_Line):
    text: str


class Stderr(_Line):
    text: str


class Count(_Line):
    count: Annotated[int, Meta(ge=0, le=2**53)]


CodeEvent = Stdout | Stderr | Count | Display | CodeError
_LINES = msgspec.json.Decoder(_Refused | _Accepted | _Result | _Error | _Done | Stdout | Stderr | Count)


class _Replies:
    def __init__(self, channel: Channel) -> None:
        self.size = 0  # Of all that has been read.
        self._channel = channel
        self._unread = bytearray()

    async def next(self) -> object:
        searched = 0
        while (end := self._unread.find(b"\n", searched)) < 0:
            searched = len(self._unread)
            if searched > MAX_LINE:
                raise VmFailed("The code interpreter sent more at once than it may.")
            if (chunk := await self._channel.read()) is None:
                raise VmFailed(BROKE_OFF)
            self._unread += chunk.data
        line = self._unread[:end]
        del self._unread[: end + 1]
        self.size += end + PIECE_COST
        try:
            return _LINES.decode(line)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            raise VmFailed("The code interpreter sent a malformed answer. Try `box restart`.") from None

    async def events(self) -> AsyncIterator[CodeEvent]:
        while not isinstance(line := await self.next(), _Done):
            if isinstance(line, _Result):
                yield _display(line)
            elif isinstance(line, _Error):
                yield CodeError(line.name, line.value, line.traceback)
            elif isinstance(line, Stdout | Stderr | Count):
                yield line


class Interpreter:
    def __init__(self, guests: Guests, provisioner: Provisioner) -> None:
        self._guests = guests
        self._provisioner = provisioner

    @contextlib.asynccontextmanager
    async def started(self, box: Box, request: RunCode) -> AsyncIterator[AsyncIterator[CodeEvent]]:
        """Leaving the block early interrupts the code."""
        async with self._running(box, request) as replies:
            yield replies.events()

    async def run(self, box: Box, request: RunCode) -> CodeResult:
        limit = None if request.timeout is None else validation.seconds(request.timeout, "A timeout", 0.001)
        result = CodeResult()
        printed: dict[type, list[str]] = {Stdout: [], Stderr: []}
        async with self._running(box, request) as replies:
            try:
                async with asyncio.timeout(limit):
                    async for event in replies.events():
                        if isinstance(event, CodeError):
                            result.error = event
                        elif isinstance(event, Count):
                            result.count = event.count
                        elif replies.size > MAX_KEPT:
                            result.truncated = True
                        elif isinstance(event, Display):
                            result.displays.append(event)
                        else:
                            printed[type(event)].append(event.text)
            except TimeoutError:
                result.timed_out = True
        result.stdout, result.stderr = "".join(printed[Stdout]), "".join(printed[Stderr])
        return result

    async def create_context(self, box: Box, request: CreateContext) -> ContextInfo:
        validation.check_command(None, request.cwd, {})
        async with self._guests.use(box, RUNNING) as guest:
            cwd = request.cwd and await expand_home(guest, request.cwd)
        if made := await self._ask(box, op="create", language=request.language, cwd=cwd):
            return made[0]
        raise VmFailed(BROKE_OFF)

    async def list_contexts(self, box: Box) -> list[ContextInfo]:
        return await self._ask(box, op="list")

    async def restart_context(self, box: Box, context: str) -> None:
        box.note("signal", context=context, signal="restart")
        await self._ask(box, op="restart", context=context)

    async def remove_context(self, box: Box, context: str) -> None:
        box.note("signal", context=context, signal="remove")
        await self._ask(box, op="remove", context=context)

    @contextlib.asynccontextmanager
    async def _running(self, box: Box, request: RunCode) -> AsyncIterator[_Replies]:
        if request.language and request.context:
            raise Invalid("Give a language or a context, not both. A context has its own language.")
        validation.check_command(None, None, request.env)
        fields = {"language": request.language, "context": request.context}
        box.note("command", why="code", **fields, command=request.code, env=list(request.env) or None)
        async with self._asking(box, op="run", code=request.code, env=request.env, **fields) as (replies, _):
            yield replies

    async def _ask(self, box: Box, **fields: object) -> list[ContextInfo]:
        async with self._asking(box, **fields) as (_, contexts):
            return contexts

    @contextlib.asynccontextmanager
    async def _asking(self, box: Box, **fields: object) -> AsyncIterator[tuple[_Replies, list[ContextInfo]]]:
        variables = (await self._provisioner.setup(box.record)).environment
        if len(line := msgspec.json.encode(fields | {"box_env": variables})) >= MAX_REQUEST:
            raise TooLarge("Code and its variables may come to at most 3 MiB. Write data to a file instead.")
        async with self._guests.use(box, RUNNING) as guest, contextlib.AsyncExitStack() as closing:
            try:
                async with asyncio.timeout(START_DEADLINE):
                    closing.callback((channel := await _connect(guest)).close)
                    await channel.write(line + b"\n")
                    answer = await (replies := _Replies(channel)).next()
            except TimeoutError:
                raise VmFailed(f"The code interpreter did not answer in {START_DEADLINE} s.") from None
            if isinstance(answer, _Refused):
                raise GuestRefused(answer.code, answer.message)
            if not isinstance(answer, _Accepted):
                raise VmFailed(BROKE_OFF)
            yield replies, answer.contexts


async def _connect(guest: Guest) -> Channel:
    try:
        return await guest.dial(SOCKET)
    except GuestRefused as refusal:
        if refusal.code not in ("ENOENT", "ECONNREFUSED"):
            raise
    channel, started = await guest.exec(Exec([LAUNCHER]))
    with contextlib.closing(channel):
        said = b""
        while chunk := await channel.read():
            said = (said + chunk.data)[-2000:]
        status = (await channel.receive(Exit)).code
    if not started.pid:
        raise Invalid("This box was started before Box had a code interpreter. Restart it.")
    if status != 0:
        cause = said.decode(errors="replace").strip()
        raise Invalid(cause) if status == 3 else VmFailed(f"The code interpreter did not start. {cause}")
    return await guest.dial(SOCKET)


def _display(result: _Result) -> Display:
    """A format that is not what its name says is passed on as an extra."""
    display = Display(is_value=result.is_main)
    for kind, value in result.formats.items():
        if kind in JSON_FORMATS:
            setattr(display, JSON_FORMATS[kind], value)
        elif kind in TEXT_FORMATS and isinstance(value, str):
            setattr(display, TEXT_FORMATS[kind], value)
        elif kind in BINARY_FORMATS and (data := _decoded(value)):
            setattr(display, BINARY_FORMATS[kind], data)
        else:
            display.extra[kind] = value
    return display


def _decoded(value: Any) -> bytes | None:
    with contextlib.suppress(TypeError, ValueError):
        return base64.b64decode(value)
    return None
