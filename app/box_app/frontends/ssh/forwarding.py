"""Forwarded connections, into a box (-L, -D) and out of it (-R, the agent)."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable

import asyncssh

from box_app.base.error_mapping import explain
from box_app.base.tasks import Tasks, first_of
from box_app.boxes.box import Box
from box_app.frontends.ssh.pipe import Pipe
from box_app.runtime.guests import Guests
from box_app.runtime.ports import FORWARDING
from box_hypervisor.errors import GuestRefused, HypervisorError
from box_hypervisor.guest import Channel, Guest
from box_hypervisor.guest_messages import Accepted

MAX_PER_LISTENER = 128
# How long the box may take to accept the last bytes of a client that has closed.
LAST_BYTES_DEADLINE = 30

Opener = Callable[[Pipe], Awaitable[object]]


async def dial(
    boxes: Guests, find_box: Callable[[], Box], address: tuple[str, int] | str, tasks: Tasks
) -> Pipe:
    pipe = Pipe()
    try:
        async with contextlib.AsyncExitStack() as on_failure:
            box = find_box()
            box.note("forward", to=address if isinstance(address, str) else f"{address[0]}:{address[1]}")
            guest = await on_failure.enter_async_context(boxes.use(box, FORWARDING))
            channel = on_failure.enter_context(contextlib.closing(await guest.dial(address)))
            cleanup = on_failure.pop_all()
    except Exception as error:
        raise asyncssh.ChannelOpenError(asyncssh.OPEN_CONNECT_FAILED, str(explain(error))) from None

    async def carry_once_open() -> None:
        async with cleanup:
            # The client may have left while the box was waking.
            async with asyncio.timeout(LAST_BYTES_DEADLINE):
                await pipe.opened.wait()
            await _carry(pipe, channel)

    tasks.spawn(carry_once_open(), "forwarding")
    return pipe


class Listener(asyncssh.SSHListener):
    """A socket in the box. It lasts through sleeps, and keeps the box awake only while it is connected to."""

    def __init__(self, boxes: Guests, box: Box, guest: Guest, channel: Channel, port: int) -> None:
        super().__init__()
        self._boxes = boxes
        self._box = box
        self._guest = guest
        self._channel = channel
        self._port = port
        self._is_closed = False
        self._places = asyncio.Semaphore(MAX_PER_LISTENER)

    @classmethod
    async def open(cls, boxes: Guests, box: Box, address: int | str) -> "Listener":
        async with boxes.use(box, FORWARDING) as guest:
            channel, listening = await guest.listen(address)
        box.note("forward", listening=listening.port or address)
        return cls(boxes, box, guest, channel, listening.port)

    def get_port(self) -> int:
        return self._port

    def close(self) -> None:
        self._is_closed = True
        self._channel.close()

    async def wait_closed(self) -> None:
        await self._channel.wait_closed()

    async def serve(self, open_to_client: Opener, tasks: Tasks) -> bool:
        """Returns whether it ended because the box stopped."""
        with contextlib.closing(self._channel), contextlib.suppress(HypervisorError, GuestRefused):
            while True:
                accepted = await self._channel.receive(Accepted)
                await self._places.acquire()
                tasks.spawn(self._pass_on(accepted, open_to_client), "forwarding")
        return not self._is_closed

    async def _pass_on(self, accepted: Accepted, open_to_client: Opener) -> None:
        self._box.note("connection", to="an SSH client", through=self._port or "a socket")
        try:
            async with self._boxes.use(self._box, FORWARDING):
                with contextlib.closing(await self._guest.claim(accepted)) as channel:
                    await open_to_client(pipe := Pipe())
                    await _carry(pipe, channel)
        except (asyncssh.Error, HypervisorError, GuestRefused):
            pass  # The program that connected sees its connection close.
        finally:
            self._places.release()


async def _carry(pipe: Pipe, channel: Channel) -> None:
    async def inwards() -> None:
        while (data := await pipe.read()) and await channel.write(data):
            pass
        channel.write_eof()

    async def outwards() -> None:
        with contextlib.suppress(OSError, HypervisorError, GuestRefused):
            while chunk := await channel.read():
                await pipe.write(chunk.data)
            pipe.channel.write_eof()
            await channel.wait_closed()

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
