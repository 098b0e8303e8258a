"""Serves the channels that another host's gateway relays to a box on this one."""

import asyncio
import contextlib
import secrets
from functools import partial

from box_app.base.tasks import first_of
from box_app.facade import Facade
from box_app.facade.types import (
    Caller,
    Command,
    Exit,
    Link,
    Login,
    Port,
    messages,
    peer_ports,
)
from box_app.frontends.ssh import relaying
from box_client.errors import NotFound

# How long a connection out of the box waits for the other host to take it.
PICKING_DEADLINE = 30


class Relayed:
    def __init__(self, facade: Facade) -> None:
        self._facade = facade
        # By ticket: whose it is, the connection, and events for its being taken and being done with.
        self._incoming: dict[str, tuple[str | None, Port, asyncio.Event, asyncio.Event]] = {}

    async def session(self, caller: Caller, name: str, link: Link, request: messages.LogIn) -> Exit:
        async def on_stuck(text: str) -> None:
            await link.send(messages.Data(text.encode(errors="replace"), is_stderr=True))

        async def send_output(command: Command) -> None:
            async for chunk in command.output():
                await link.send(messages.Data(chunk.data, chunk.is_stderr))

        agent = partial(self._announce, caller, link) if request.has_agent else None
        login = Login(request.env, request.terminal, agent)
        async with relaying.start(
            self._facade, caller, name, request.command, request.is_sftp, login, on_stuck
        ) as command:
            link.post(messages.Started())
            await first_of(send_output(command), _take_input(link, command))
        return command.exit

    async def dial(self, caller: Caller, name: str, link: Link, request: messages.Dial) -> None:
        async with self._facade.ports.dial(caller, name, request.address) as port:
            await peer_ports.carry(link, port)

    async def listen(self, caller: Caller, name: str, link: Link, request: messages.Listen) -> None:
        async def until_closed() -> bool:
            await link.receive()
            return False

        with contextlib.closing(await self._facade.ports.listen(caller, name, request.address)) as listener:
            link.post(messages.Started(listener.port))
            await first_of(listener.serve(partial(self._announce, caller, link)), until_closed())

    async def pick(self, caller: Caller, link: Link, request: messages.Pick) -> None:
        if (found := self._incoming.pop(request.ticket, None)) is None or found[0] != caller.id:
            raise NotFound("That connection has closed.")
        _, port, is_taken, is_done = found
        is_taken.set()
        try:
            await peer_ports.carry(link, port)
        finally:
            is_done.set()

    async def _announce(self, caller: Caller, link: Link, port: Port) -> None:
        ticket, is_taken, is_done = secrets.token_hex(16), asyncio.Event(), asyncio.Event()
        self._incoming[ticket] = caller.id, port, is_taken, is_done
        try:
            link.post(messages.Incoming(ticket))
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(PICKING_DEADLINE):
                    await is_taken.wait()
                await is_done.wait()
        finally:
            self._incoming.pop(ticket, None)


async def _take_input(link: Link, command: Command) -> None:
    async def write() -> None:
        while (data := await unwritten.get()) is not None:
            await command.write(data)
            link.post(messages.Written())
        await command.close_stdin()
        await asyncio.Future()

    async def read() -> None:
        while True:
            match await link.receive():
                case messages.Data(data):
                    unwritten.put_nowait(data)
                case messages.Eof():
                    unwritten.put_nowait(None)
                case messages.Signal(number):
                    await command.signal(number)
                case messages.Resize(rows, columns):
                    command.resize(rows, columns)
                case messages.CloseStdout():
                    command.close_stdout()

    unwritten: asyncio.Queue[bytes | None] = asyncio.Queue()
    await first_of(read(), write())
