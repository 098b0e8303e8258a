"""Accepts the connections of the `box` command inside each box. The link that they come on says who calls."""

import asyncio
import contextlib
import socket

from box_app.base import bridge
from box_app.boxes.box import Box
from box_hypervisor.errors import GuestRefused, HypervisorError
from box_hypervisor.guest import Guest
from box_hypervisor.guest_messages import Accepted

MAX_CONNECTIONS = 16
# Seconds between connections, so that no box takes up the service's time.
PACE = 0.02


class GuestCalls:
    """A listener, for the front end that serves the API to boxes. Calls wait until that is there."""

    def __init__(self) -> None:
        self._waiting: asyncio.Queue[tuple[Box, socket.socket]] = asyncio.Queue()

    async def accept(self) -> tuple[Box, socket.socket]:
        """The socket is the caller's to close."""
        return await self._waiting.get()

    def offer(self, box: Box, guest: Guest) -> None:
        box.spawn("serving the box's own calls", self._listen(box, guest))

    async def _listen(self, box: Box, guest: Guest) -> None:
        places = asyncio.Semaphore(MAX_CONNECTIONS)
        with (
            contextlib.suppress(HypervisorError, GuestRefused),
            contextlib.closing(await guest.offer_api()) as listener,
        ):
            while True:
                accepted = await listener.receive(Accepted)
                await places.acquire()
                serving = box.spawn("call", self._serve(box, guest, accepted))
                serving.add_done_callback(lambda _: places.release())
                await asyncio.sleep(PACE)

    async def _serve(self, box: Box, guest: Guest, accepted: Accepted) -> None:
        with (
            contextlib.suppress(HypervisorError, GuestRefused),
            contextlib.closing(await guest.claim(accepted)) as channel,
        ):
            async with bridge.as_socket(channel) as (connection, closed):
                self._waiting.put_nowait((box, connection))
                await closed
