"""Connections to a box's TCP ports, as if made from inside it."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator

from box_app.boxes.box import Box
from box_app.runtime.guests import Guests
from box_client.errors import Invalid, NotListening
from box_hypervisor.errors import GuestRefused
from box_hypervisor.guest import Channel, Guest

FORWARDING = "a forwarded connection is open"
# For a service that the connection has just started, by starting its box.
SERVICE_DEADLINE = 120
# A service with no port of its own counts as running before it listens.
YOUNG = 10
VISIT_LENGTH = 600


@contextlib.asynccontextmanager
async def connected(
    guests: Guests, box: Box, port: int, doing: str, host: str = "localhost"
) -> AsyncIterator[Channel]:
    """Wakes the box, and keeps it awake."""
    if not 1 <= port <= 65535:
        raise Invalid(f"A port is between 1 and 65535, not {port}.")
    if doing == FORWARDING:
        box.note("forward", to=f"{host}:{port}")
    else:  # Each request to its URL is a connection.
        box.trail.note_unless_recent("visit", {"port": port}, VISIT_LENGTH)
    async with guests.use(box, doing) as guest:
        with contextlib.closing(await _dial(box, guest, host, port)) as channel:
            yield channel


@contextlib.asynccontextmanager
async def dialled(guests: Guests, box: Box, address: tuple[str, int] | str) -> AsyncIterator[Channel]:
    """Like `connected`, but it waits for no service. Text is the path of a Unix socket."""
    box.note("forward", to=address if isinstance(address, str) else f"{address[0]}:{address[1]}")
    async with guests.use(box, FORWARDING) as guest:
        with contextlib.closing(await guest.dial(address)) as channel:
            yield channel


async def _dial(box: Box, guest: Guest, host: str, port: int) -> Channel:
    deadline, pause, is_last_try = time.monotonic() + SERVICE_DEADLINE, 0.05, False
    while True:
        try:
            return await guest.dial((host, port))
        except GuestRefused as refusal:
            if refusal.code != "ECONNREFUSED":
                raise
        if is_last_try:
            raise NotListening(f"Nothing in {box.name} is listening on port {port}.")
        if time.monotonic() < deadline and await _is_coming_up(box, guest, port):
            await asyncio.sleep(pause := min(2 * pause, 1))
        else:
            is_last_try = True  # It may have come up since it refused.


async def _is_coming_up(box: Box, guest: Guest, port: int) -> bool:
    """Whether a service that may listen there is on its first try, or has only just begun to run."""
    services = [each for each in box.record.config.services if each.enabled]
    names = {each.name for each in services if each.http_port == port} or {
        each.name for each in services if each.http_port is None
    }
    return bool(names) and any(
        each.name in names
        and each.status != "failed"
        and (each.status != "running" or time.time() - (each.started_at or 0) < YOUNG)
        and each.restarts < 2
        for each in await guest.services()
    )
