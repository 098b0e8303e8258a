"""Carries one guest's outbound TCP and DNS, which its namespace redirects to the service."""

import asyncio
import contextlib
from collections.abc import Coroutine

from box_hypervisor.network.address_book import AddressBook
from box_hypervisor.network.connection import Connection
from box_hypervisor.network.handshakes import Handshakes, Syn
from box_hypervisor.network.namespace import DNS_PORT, GATEWAY, Listeners
from box_hypervisor.network.resolver import Resolver
from box_hypervisor.network.streams import SocketStream
from box_hypervisor.network.terms import Note, Terms

MAX_CONNECTIONS = 1024
MAX_QUERIES = 64
QUERY_DEADLINE = 30


class Relay:
    def __init__(self, listeners: Listeners, terms: Terms, book: AddressBook, note: Note) -> None:
        self.connections: dict[Connection, asyncio.Task[None]] = {}
        self._listeners = listeners
        self._terms = terms
        self._book = book
        self._note = note
        self._resolver = Resolver(book, note)
        self._loop = asyncio.get_running_loop()
        self._carrying: set[asyncio.Task[None]] = set()
        self._answering: set[asyncio.Task[None]] = set()
        # The SYNs that have a task, so that their retransmissions get none.
        self._judged: set[object] = set()
        self._handshakes = Handshakes(listeners, self._answer_syn)
        listeners.dns.setblocking(False)
        self._loop.add_reader(listeners.dns.fileno(), self._receive_query)

    def enforce(self, terms: Terms) -> None:
        """On the connections that are open, too."""
        self._terms = terms
        for connection, task in self.connections.items():
            if not connection.survives(terms):
                task.cancel()

    async def close(self) -> None:
        self._handshakes.close()
        self._loop.remove_reader(self._listeners.dns.fileno())
        tasks = self._carrying | self._answering
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _answer_syn(self, syn: Syn) -> None:
        if syn.identity in self._judged:
            return
        if len(self._carrying) < MAX_CONNECTIONS:
            self._judged.add(syn.identity)
            _own(self._carrying, self._carry(syn))
        else:
            self._note("refused", reason=f"the box has {MAX_CONNECTIONS} connections open")
            self._handshakes.refuse(syn)

    def _receive_query(self) -> None:
        async def reply(packet: bytes, sender: tuple[str, int]) -> None:
            if response := await self._resolver.answer(packet, self._terms, over_tcp=False):
                with contextlib.suppress(OSError):
                    self._listeners.dns.sendto(response, sender)

        with contextlib.suppress(OSError):
            packet, sender = self._listeners.dns.recvfrom(4096)
            if len(self._answering) < MAX_QUERIES:
                _own(self._answering, reply(packet, sender))

    async def _carry(self, syn: Syn) -> None:
        is_accepted = False

        async def accept() -> SocketStream:
            nonlocal is_accepted
            guest, is_accepted = await self._handshakes.accept(syn), True
            cleanup.enter_context(guest.socket)
            return guest

        with contextlib.ExitStack() as cleanup, contextlib.suppress(OSError):
            cleanup.callback(self._judged.remove, syn.identity)
            if (str(syn.address), syn.port) == (GATEWAY, DNS_PORT):
                await self._answer_over_tcp(guest := await accept())
                return guest.reset_on_close(False)
            connection = Connection(syn.address, syn.port, self._terms, self._book, self._note)
            task = asyncio.current_task()
            assert task
            self.connections[connection] = task
            cleanup.callback(self.connections.pop, connection)
            await connection.carry(accept)
            if not is_accepted:
                self._handshakes.refuse(syn)

    async def _answer_over_tcp(self, guest: SocketStream) -> None:
        pending = b""
        while data := await _read_in_time(guest):
            pending += data
            while len(pending) >= (end := 2 + int.from_bytes(pending[:2])):
                response = await self._resolver.answer(pending[2:end], self._terms, over_tcp=True)
                if response is None:
                    return
                await guest.write(len(response).to_bytes(2) + response)
                pending = pending[end:]
                await asyncio.sleep(0)  # A refusal waits for nothing, so a flood of them would hold the loop.


def _own(tasks: set[asyncio.Task[None]], work: Coroutine[None, None, None]) -> None:
    task = asyncio.create_task(work)
    tasks.add(task)
    task.add_done_callback(tasks.discard)


async def _read_in_time(guest: SocketStream) -> bytes:
    async with asyncio.timeout(QUERY_DEADLINE):
        return await guest.read()
