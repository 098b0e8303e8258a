"""Carries HTTP requests from inside each box to the API, which knows them by the link that they came on."""

import asyncio
import contextlib
from collections.abc import Callable
from functools import partial

from box_app.base import bridge
from box_app.boxes.box import Box
from box_hypervisor.errors import GuestRefused, HypervisorError
from box_hypervisor.guest import Guest
from box_hypervisor.guest_messages import Accepted

MAX_CONNECTIONS = 16
# Seconds between connections, so that no box takes up the service's time.
PACE = 0.02


class Inside:
    def __init__(self) -> None:
        # Set once the API is there. Adopted boxes are linked before that.
        self.protocol_for: asyncio.Future[Callable[[Box], asyncio.Protocol]] = asyncio.Future()

    def offer(self, box: Box, guest: Guest) -> None:
        box.chores.spawn(self._accept(box, guest), "serving the box's own calls", box=box.name)

    async def _accept(self, box: Box, guest: Guest) -> None:
        places = asyncio.Semaphore(MAX_CONNECTIONS)
        with (
            contextlib.suppress(HypervisorError, GuestRefused),
            contextlib.closing(await guest.offer_api()) as listener,
        ):
            while True:
                accepted = await listener.receive(Accepted)
                await places.acquire()
                serving = box.chores.spawn(self._serve(box, guest, accepted), "call", box=box.name)
                serving.add_done_callback(lambda _: places.release())
                await asyncio.sleep(PACE)

    async def _serve(self, box: Box, guest: Guest, accepted: Accepted) -> None:
        protocol = partial(await asyncio.shield(self.protocol_for), box)
        with (
            contextlib.suppress(HypervisorError, GuestRefused),
            contextlib.closing(await guest.claim(accepted)) as channel,
        ):
            async with bridge.as_socket(channel) as (connection, closed):
                await asyncio.get_running_loop().connect_accepted_socket(protocol, connection)
                await closed
