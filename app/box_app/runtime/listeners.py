"""Sockets in a box whose connections are carried out to a client, as for `ssh -R` and a forwarded agent."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable

from box_app.audit.actor import acting_as, current_actor
from box_app.boxes.box import Box
from box_app.runtime.guests import Guests
from box_app.runtime.ports import FORWARDING
from box_hypervisor.errors import GuestRefused, HypervisorError
from box_hypervisor.guest import Channel, Guest
from box_hypervisor.guest_messages import Accepted
from box_hypervisor.network.neighbours import Port as Port

MAX_CONNECTIONS = 128


PortHandler = Callable[[Port], Awaitable[None]]


class Listener:
    """It lasts through sleeps, and keeps the box awake only while it is connected to."""

    def __init__(self, guests: Guests, box: Box, guest: Guest, channel: Channel, port: int) -> None:
        # Zero for a Unix socket.
        self.port = port
        self._guests = guests
        self._box = box
        self._guest = guest
        self._channel = channel
        self._opener = current_actor()
        self._is_closed = False
        self._places = asyncio.Semaphore(MAX_CONNECTIONS)

    async def serve(self, handler: PortHandler) -> bool:
        """Gives each connection to `handler`. Returns whether it ended because the box stopped."""
        with (
            acting_as(self._opener),
            contextlib.closing(self._channel),
            contextlib.suppress(HypervisorError, GuestRefused),
        ):
            while True:
                accepted = await self._channel.receive(Accepted)
                await self._places.acquire()
                passing = self._box.spawn("forwarding", self._pass_on(accepted, handler))
                passing.add_done_callback(lambda _: self._places.release())
        return not self._is_closed

    def close(self) -> None:
        """Connections that are open carry on."""
        self._is_closed = True
        self._channel.close()

    async def wait_closed(self) -> None:
        await self._channel.wait_closed()

    async def _pass_on(self, accepted: Accepted, handler: PortHandler) -> None:
        self._box.note("connection", to="an SSH client", through=self.port or "a socket")
        with contextlib.suppress(HypervisorError, GuestRefused):  # The program sees its connection close.
            async with self._guests.use(self._box, FORWARDING):
                with contextlib.closing(await self._guest.claim(accepted)) as channel:
                    await handler(channel)


async def listen(guests: Guests, box: Box, address: int | str) -> Listener:
    async with guests.use(box, FORWARDING) as guest:
        channel, listening = await guest.listen(address)
    box.note("forward", listening=listening.port or address)
    return Listener(guests, box, guest, channel, listening.port)
