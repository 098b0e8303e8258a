"""Forwarded connections, into a box (-L, -D) and out of it (-R, the agent)."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable

import asyncssh

from box_app.base.error_mapping import explain
from box_app.base.tasks import Tasks, first_of
from box_app.facade.types import GUEST_FAILURES, Listener, Port
from box_app.frontends.ssh.pipe import Pipe
from box_app.frontends.ssh.relaying import RemoteListener

# How long the box may take to accept the last bytes of a client that has closed.
LAST_BYTES_DEADLINE = 30

Opener = Callable[[Pipe], Awaitable[object]]


async def into_box(dialling: contextlib.AbstractAsyncContextManager[Port], tasks: Tasks) -> Pipe:
    """Returns the client's channel once the box has accepted the connection."""
    pipe, cleanup = Pipe(), contextlib.AsyncExitStack()
    try:
        port = await cleanup.enter_async_context(dialling)
    except Exception as error:
        raise asyncssh.ChannelOpenError(asyncssh.OPEN_CONNECT_FAILED, str(explain(error))) from None

    async def carry_once_open() -> None:
        async with cleanup:
            # The client may have left while the box was waking.
            async with asyncio.timeout(LAST_BYTES_DEADLINE):
                await pipe.opened.wait()
            await _carry(pipe, port)

    tasks.spawn(carry_once_open(), "forwarding")
    return pipe


async def out_of_box(open_to_client: Opener, port: Port) -> None:
    with contextlib.suppress(asyncssh.Error):  # The program that connected sees its connection close.
        await open_to_client(pipe := Pipe())
        await _carry(pipe, port)


class SshListener(asyncssh.SSHListener):
    def __init__(self, listener: Listener | RemoteListener) -> None:
        super().__init__()
        self._listener = listener

    def get_port(self) -> int:
        return self._listener.port

    def close(self) -> None:
        self._listener.close()

    async def wait_closed(self) -> None:
        await self._listener.wait_closed()


async def _carry(pipe: Pipe, port: Port) -> None:
    async def inwards() -> None:
        while (data := await pipe.read()) and await port.write(data):
            pass
        port.write_eof()

    async def outwards() -> None:
        with contextlib.suppress(OSError, *GUEST_FAILURES):
            while chunk := await port.read():
                await pipe.write(chunk.data)
            pipe.channel.write_eof()
            await port.wait_closed()

    async def client_closed() -> None:
        await pipe.closed.wait()

    feeding = asyncio.create_task(inwards())
    try:
        await first_of(outwards(), client_closed())
        pipe.channel.close()
        await asyncio.wait([feeding], timeout=LAST_BYTES_DEADLINE)
    finally:
        feeding.cancel()
        pipe.channel.close()
