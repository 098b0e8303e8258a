"""A box's sessions and ports, on whichever host has it. `relayed.py` is the other host's end."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager
from functools import partial

import msgspec

from box_app.base.tasks import Tasks
from box_app.facade import Facade
from box_app.facade.guard import Rule, rule_of
from box_app.facade.types import (
    Caller,
    Chunk,
    Command,
    Exit,
    Link,
    Listener,
    Login,
    Messenger,
    Port,
    PortHandler,
    Terminal,
    exit_code,
    messages,
    peer_ports,
)
from box_client.errors import BoxError

# So many pieces of input may be on their way. A signal must never wait behind more than that host will read.
WRITES_AHEAD = 4


class Target:
    """The box that a connection has logged in to. Each channel finds its host anew, since it may move."""

    def __init__(self, facade: Facade, caller: Caller, name: str, tasks: Tasks) -> None:
        self._facade = facade
        self._caller = caller
        self._name = name
        self._tasks = tasks

    @contextlib.asynccontextmanager
    async def session(
        self, command: str | None, login: Login, on_stuck: Messenger, *, is_sftp: bool
    ) -> AsyncIterator["Command | RemoteCommand"]:
        async with self._reach(rule_of(self._facade.commands.log_in)) as link:
            if link is None:
                async with start(
                    self._facade, self._caller, self._name, command, is_sftp, login, on_stuck
                ) as own:
                    yield own
            else:
                await _begin(
                    link, messages.LogIn(command, is_sftp, login.env, login.terminal, bool(login.agent))
                )
                yield RemoteCommand(link, login.terminal, partial(self._pick_up, login.agent))

    @contextlib.asynccontextmanager
    async def dialled(self, address: tuple[str, int] | str) -> AsyncIterator[Port]:
        async with self._reach(rule_of(dial := self._facade.ports.dial)) as link:
            dialling = (
                _port(link, messages.Dial(address)) if link else dial(self._caller, self._name, address)
            )
            async with dialling as port:
                yield port

    @contextlib.asynccontextmanager
    async def listening(self, address: int | str) -> AsyncIterator["Listener | RemoteListener"]:
        async with self._reach(rule_of(listen := self._facade.ports.listen)) as link:
            if link is None:
                yield await listen(self._caller, self._name, address)
            else:
                yield RemoteListener(link, (await _begin(link, messages.Listen(address))).port, self._pick_up)

    def _reach(self, rule: Rule) -> AbstractAsyncContextManager[Link | None]:
        return self._facade.routing.reach(self._caller, self._name, rule)

    def _pick_up(self, handler: PortHandler | None, ticket: str) -> None:
        async def pick_up() -> None:
            with contextlib.suppress(BoxError):  # The program that connected sees its connection close.
                async with self._reach(Rule("use", names_box=True)) as link:
                    if link and handler:
                        async with _port(link, messages.Pick(ticket)) as port:
                            await handler(port)

        self._tasks.spawn(pick_up(), "forwarding")


def start(
    facade: Facade,
    caller: Caller,
    name: str,
    command: str | None,
    is_sftp: bool,
    login: Login,
    on_stuck: Messenger,
) -> AbstractAsyncContextManager[Command]:
    if is_sftp:
        return facade.commands.serve_sftp(caller, name, login, on_stuck)
    return facade.commands.log_in(caller, name, command, login, on_stuck)


class RemoteCommand:
    """As much of `Command` as a session uses."""

    def __init__(self, link: Link, terminal: Terminal | None, on_incoming: Callable[[str], None]) -> None:
        self.terminal = terminal
        self.exit = Exit(255)
        self._link = link
        self._on_incoming = on_incoming
        self._room = asyncio.Semaphore(WRITES_AHEAD)

    @property
    def exit_code(self) -> int:
        return exit_code(self.exit)

    async def output(self) -> AsyncIterator[Chunk]:
        while not isinstance(message := await self._link.receive(), messages.Done):
            if isinstance(message, messages.Data):
                yield Chunk(message.data, message.is_stderr)
            elif isinstance(message, messages.Written):
                self._room.release()
            elif isinstance(message, messages.Incoming):
                self._on_incoming(message.ticket)
        self.exit = msgspec.msgpack.decode(message.result, type=Exit)

    async def write(self, data: bytes) -> bool:
        await self._room.acquire()
        await self._link.send(messages.Data(data))
        return True

    async def close_stdin(self) -> None:
        self._link.post(messages.Eof())

    async def signal(self, number: int) -> None:
        self._link.post(messages.Signal(number))

    def close_stdout(self) -> None:
        self._link.post(messages.CloseStdout())

    def resize(self, rows: int, columns: int) -> None:
        self._link.post(messages.Resize(rows, columns))


class RemoteListener:
    def __init__(self, link: Link, port: int, pick_up: Callable[[PortHandler, str], None]) -> None:
        self.port = port
        self._link = link
        self._pick_up = pick_up
        self._is_closed = False
        self._has_ended = asyncio.Event()

    async def serve(self, handler: PortHandler) -> bool:
        """Returns whether it ended because the box stopped."""
        try:
            with contextlib.suppress(BoxError):
                while isinstance(message := await self._link.receive(), messages.Incoming):
                    self._pick_up(handler, message.ticket)
        finally:
            self._has_ended.set()
        return not self._is_closed

    def close(self) -> None:
        if not (self._is_closed or self._has_ended.is_set()):  # The link may be another's by now.
            self._link.post(messages.Closed())
        self._is_closed = True

    async def wait_closed(self) -> None:
        await self._has_ended.wait()


@contextlib.asynccontextmanager
async def _port(link: Link, request: messages.Message) -> AsyncIterator[Port]:
    await link.send(request)
    async with peer_ports.carried(link) as port:
        yield port


async def _begin(link: Link, request: messages.Message) -> messages.Started:
    await link.send(request)
    started = await link.receive()
    assert isinstance(started, messages.Started)
    return started
