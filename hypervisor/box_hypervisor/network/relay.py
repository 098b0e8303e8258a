"""Carries one guest's outbound TCP and DNS, which its namespace redirects to the service."""

import asyncio
import contextlib
import socket
import struct
import time
from collections.abc import Coroutine
from dataclasses import dataclass, field
from ipaddress import IPv4Address

from box_hypervisor.network import resolver
from box_hypervisor.network.namespace import DNS_PORT, GATEWAY, Listeners
from box_hypervisor.network.policy import Policy

SO_ORIGINAL_DST = 80
MAX_CONNECTIONS = 1024
MAX_QUERIES = 64
DIAL_DEADLINE = 30
BUFFER_SIZE = 128 * 1024


@dataclass(eq=False)
class Connection:
    address: IPv4Address
    port: int
    moved_bytes_at: float = field(default_factory=time.monotonic)


class Relay:
    def __init__(self, listeners: Listeners, policy: Policy) -> None:
        self.connections: set[Connection] = set()
        self._listeners = listeners
        self._policy = policy
        self._loop = asyncio.get_running_loop()
        self._carrying: set[asyncio.Task[None]] = set()
        self._answering: set[asyncio.Task[None]] = set()
        for listener, on_ready in ((listeners.tcp, self._accept), (listeners.dns, self._receive_query)):
            listener.setblocking(False)
            self._loop.add_reader(listener.fileno(), on_ready)

    async def close(self) -> None:
        for listener in self._listeners:
            self._loop.remove_reader(listener.fileno())
        tasks = self._carrying | self._answering
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            guest, _ = self._listeners.tcp.accept()
            # Unless both ends finish, the guest gets a reset: even if this process is killed.
            _reset_on_close(guest, True)
            if len(self._carrying) < MAX_CONNECTIONS:
                _own(self._carrying, self._carry(guest))
            else:
                guest.close()

    def _receive_query(self) -> None:
        async def reply(packet: bytes, sender: tuple[str, int]) -> None:
            if response := await resolver.answer(packet, self._policy, over_tcp=False):
                with contextlib.suppress(OSError):
                    self._listeners.dns.sendto(response, sender)

        with contextlib.suppress(OSError):
            packet, sender = self._listeners.dns.recvfrom(4096)
            if len(self._answering) < MAX_QUERIES:
                _own(self._answering, reply(packet, sender))

    async def _carry(self, guest: socket.socket) -> None:
        with guest, contextlib.suppress(OSError):
            guest.setblocking(False)
            port, packed = struct.unpack("!2xH4s8x", guest.getsockopt(socket.SOL_IP, SO_ORIGINAL_DST, 16))
            address = IPv4Address(packed)
            if (str(address), port) == (GATEWAY, DNS_PORT):
                await self._answer_over_tcp(guest)
            elif destination := await self._policy.destination(address, port):
                await self._dial(guest, Connection(destination, port))
            else:
                return
            _reset_on_close(guest, False)

    async def _dial(self, guest: socket.socket, connection: Connection) -> None:
        with socket.socket() as remote:
            remote.setblocking(False)
            async with asyncio.timeout(DIAL_DEADLINE):
                await self._loop.sock_connect(remote, (str(connection.address), connection.port))
            for end in (guest, remote):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self.connections.add(connection)
            try:
                async with asyncio.TaskGroup() as directions:
                    directions.create_task(self._pump(guest, remote, connection))
                    directions.create_task(self._pump(remote, guest, connection))
            except* OSError as failures:
                raise failures.exceptions[0] from None
            finally:
                self.connections.discard(connection)

    async def _pump(self, source: socket.socket, sink: socket.socket, connection: Connection) -> None:
        while data := await self._loop.sock_recv(source, BUFFER_SIZE):
            connection.moved_bytes_at = time.monotonic()
            try:
                await self._loop.sock_sendall(sink, data)
            except (BrokenPipeError, ConnectionResetError):
                return  # The other direction still has the sink's last words to deliver.
            await asyncio.sleep(0)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_WR)

    async def _answer_over_tcp(self, guest: socket.socket) -> None:
        pending = b""
        while data := await asyncio.wait_for(self._loop.sock_recv(guest, 4096), DIAL_DEADLINE):
            pending += data
            while len(pending) >= (end := 2 + int.from_bytes(pending[:2])):
                response = await resolver.answer(pending[2:end], self._policy, over_tcp=True)
                if response is None:
                    return
                await self._loop.sock_sendall(guest, len(response).to_bytes(2) + response)
                pending = pending[end:]


def _reset_on_close(connection: socket.socket, reset: bool) -> None:
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", reset, 0))


def _own(tasks: set[asyncio.Task[None]], work: Coroutine[None, None, None]) -> None:
    task = asyncio.create_task(work)
    tasks.add(task)
    task.add_done_callback(tasks.discard)
