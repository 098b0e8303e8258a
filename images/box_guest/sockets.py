"""Connections into the box and listeners inside it, for forwarding, URLs and its own `box` command."""

import asyncio
import contextlib
import errno
import itertools
import os
import socket
import struct
from collections.abc import Awaitable, Callable

from box_guest import descriptors, messages, users
from box_guest.inside import Inside
from box_guest.messages import Message
from box_guest.wire import API_SOCKET
from box_guest.wire.frames import MAX_PAYLOAD
from box_guest.wire.streams import Stream

CONNECT_DEADLINE = 20
# The host claims each accepted connection at once, unless it has too many.
CLAIM_DEADLINE = 30


class Sockets:
    def __init__(self, inside: Inside) -> None:
        self._inside = inside
        self._unclaimed: dict[int, socket.socket] = {}
        self._tickets = itertools.count(1)
        self._offering_api = asyncio.Lock()

    async def connect(self, stream: Stream, request: Message) -> None:
        if request.get("ticket"):
            connection = self._unclaimed.pop(request["ticket"])
        elif request.get("path"):
            connection = await self._inside.run(None, lambda _: _connect_unix(request["path"]))
        else:
            connection = await self._connect_tcp(request["host"], request["port"])
        with connection:
            connection.setblocking(False)
            messages.send(stream)
            await _carry(stream, connection)

    async def listen(self, stream: Stream, request: Message) -> None:
        path = request.get("path")
        if path:
            listeners = [await self._inside.run(None, lambda _: _listen_unix(path))]
        else:
            listeners = await _listen_tcp(request["port"])
        await self._serve(stream, listeners, port=0 if path else listeners[0].getsockname()[1])
        if path:
            await self._inside.run(None, lambda _: os.unlink(path))

    async def offer_api(self, stream: Stream) -> None:
        """It can start services as root, so it is only for those who can be root anyway."""

        async def is_trusted(connection: socket.socket) -> bool:
            _, uid, _ = struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
            # Not an image's own user, who is there to keep its program from being root.
            return bool(uid in (0, await self._inside.run("root", lambda _: users.default(users.AGENT).uid)))

        async with self._offering_api:  # The last link's listener may not have closed yet.
            await self._serve(stream, [socket.create_server(API_SOCKET, family=socket.AF_UNIX)], is_trusted)

    async def _serve(
        self,
        stream: Stream,
        listeners: list[socket.socket],
        admits: Callable[[socket.socket], Awaitable[bool]] | None = None,
        port: int = 0,
    ) -> None:
        async def accept(listener: socket.socket) -> None:
            loop = asyncio.get_running_loop()
            while True:
                connection, _ = await loop.sock_accept(listener)
                if admits and not await admits(connection):
                    connection.close()
                    continue
                ticket = next(self._tickets)
                self._unclaimed[ticket] = connection
                loop.call_later(CLAIM_DEADLINE, self._drop, ticket)
                messages.send(stream, ticket=ticket)

        with contextlib.ExitStack() as closing:
            for listener in listeners:
                closing.enter_context(listener).setblocking(False)
            messages.send(stream, port=port)
            accepting = [asyncio.create_task(accept(listener)) for listener in listeners]
            await stream.wait_closed()
            for task in accepting:
                task.cancel()
            await asyncio.wait(accepting)

    def _drop(self, ticket: int) -> None:
        if connection := self._unclaimed.pop(ticket, None):
            connection.close()

    async def _connect_tcp(self, host: str, port: int) -> socket.socket:
        loop = asyncio.get_running_loop()
        addresses = await self._inside.run(None, lambda _: _from_hosts_file(host))
        if not addresses:
            addresses = [
                str(info[4][0]) for info in await loop.getaddrinfo(host, port, type=socket.SOCK_STREAM)
            ]
        failure = errno.EHOSTUNREACH
        for address in addresses:
            connection = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET)
            connection.setblocking(False)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            try:
                await asyncio.wait_for(loop.sock_connect(connection, (address, port)), CONNECT_DEADLINE)
            except OSError as error:
                connection.close()
                failure = error.errno or errno.ETIMEDOUT
            else:
                return connection
        raise OSError(failure, os.strerror(failure), f"{host}:{port}")


def _from_hosts_file(name: str) -> list[str]:
    with contextlib.suppress(OSError), open("/etc/hosts", "rb") as file:
        rows = [line.partition("#")[0].split() for line in file.read().decode(errors="replace").splitlines()]
        if found := [row[0] for row in rows if name.lower() in row[1:]]:
            return found
    return ["127.0.0.1", "::1"] if name == "localhost" else []


def _connect_unix(path: str) -> socket.socket:
    with contextlib.ExitStack() as on_failure:
        connection = on_failure.enter_context(socket.socket(socket.AF_UNIX))
        connection.settimeout(CONNECT_DEADLINE)
        connection.connect(path)
        on_failure.pop_all()
    return connection


async def _listen_tcp(port: int) -> list[socket.socket]:
    """On both loopbacks, as with sshd: nothing else can reach a box anyway."""
    try:
        listeners = [socket.create_server(("127.0.0.1", port))]
    except OSError:
        # Word of the last listener's end may have woken the box along with this request.
        await asyncio.sleep(0.5)
        listeners = [socket.create_server(("127.0.0.1", port))]
    with contextlib.suppress(OSError):  # The box may have turned IPv6 off.
        listeners.append(socket.create_server(("::1", listeners[0].getsockname()[1]), family=socket.AF_INET6))
    return listeners


def _listen_unix(path: str) -> socket.socket:
    with contextlib.ExitStack() as on_failure:
        listener = on_failure.enter_context(socket.socket(socket.AF_UNIX))
        listener.bind(path)
        os.chmod(path, 0o600)
        listener.listen()
        on_failure.pop_all()
    return listener


async def _carry(stream: Stream, connection: socket.socket) -> None:
    async def outwards() -> None:
        try:
            size = MAX_PAYLOAD  # A larger read is slower, unless there is that much.
            while data := await descriptors.read(connection.fileno(), size):
                size = MAX_PAYLOAD if len(data) < MAX_PAYLOAD else descriptors.BULK_SIZE
                await stream.write(data)
            stream.write_eof()
        except OSError:
            stream.close()

    sending = asyncio.create_task(outwards())
    with contextlib.suppress(OSError):
        while chunk := await stream.read():
            await descriptors.write(connection.fileno(), chunk.data)
        connection.shutdown(socket.SHUT_WR)
    # The peer may have stopped reading with its answer still to be sent.
    closing = asyncio.create_task(stream.wait_closed())
    await asyncio.wait([sending, closing], return_when=asyncio.FIRST_COMPLETED)
    for task in (sending, closing):
        task.cancel()
    await asyncio.wait([sending, closing])
