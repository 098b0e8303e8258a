"""Answers the exchanges that other hosts begin."""

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager

from box_app.base.error_mapping import explain
from box_app.base.tasks import Tasks
from box_app.fleet.peers.dialling import READ_BUFFER
from box_app.fleet.peers.link import Link, LinkLost
from box_app.fleet.peers.messages import Accepted, Elsewhere, Failed, Message, Open
from box_app.fleet.peers.trust import Trust

HANDSHAKE_DEADLINE = 10
# For exchanges that are under way as the service stops.
GRACE = 2

# Gives whether the exchange is this host's to answer, and goes around all of it.
Admitting = Callable[[Open], AbstractAsyncContextManager[bool]]
Answering = Callable[[Link, Open, Message], Awaitable[object]]


@contextlib.asynccontextmanager
async def listening(
    listener: socket.socket, trust: Trust, admitting: Admitting, answering: Answering
) -> AsyncIterator[None]:
    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        member = trust.members.get(host_id := trust.host_behind(writer) or "")
        link = Link(reader, writer, member.name if member else "")
        with contextlib.closing(link), contextlib.suppress(LinkLost):
            while True:
                opening = await link.receive()
                if host_id not in trust.members or not server.is_serving():
                    return
                if isinstance(opening, Open):  # Anything else is what the last exchange left unread.
                    await exchanges.finish(exchange(link, opening), "answering a host")

    async def exchange(link: Link, opening: Open) -> None:
        with link.beating():
            try:
                async with admitting(opening) as is_here:
                    if not is_here:
                        return link.post(Elsewhere())
                    link.post(Accepted())
                    result = await answering(link, opening, await link.receive())
                await link.answer(result)
            except Exception as error:
                link.post(Failed((cause := explain(error)).code, str(cause)))

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        connections.spawn(serve(reader, writer), "serving a host")

    connections, exchanges = Tasks(), Tasks()
    server = await asyncio.start_server(
        accept,
        sock=listener,
        ssl=trust.as_server,
        ssl_handshake_timeout=HANDSHAKE_DEADLINE,
        limit=READ_BUFFER,
    )
    try:
        yield
    finally:
        server.close()
        await exchanges.close(GRACE)
        await connections.close()
