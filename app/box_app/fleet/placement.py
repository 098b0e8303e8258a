"""Chooses hosts for boxes."""

from collections.abc import Awaitable, Callable, Collection
from typing import TypeVar

from box_app.fleet.peers.dialling import NotBegun, Peer
from box_app.fleet.tables.hosts import HostTable
from box_app.host.capacity import LEAST_CHARGE
from box_client.errors import BoxError, Busy, DiskFull, NoMemory

T = TypeVar("T")

MOST_TRIED = 8


class Unsuitable(Busy):
    """Another host may do."""


class Placement:
    def __init__(self, hosts: HostTable) -> None:
        self._hosts = hosts

    async def named(self, name: str) -> Peer:
        host = await self._hosts.named(name)
        if host.is_down:
            raise Busy(f"The host {host.name} is down.")
        if host.state == "draining":
            raise Busy(
                f"The host {host.name} is draining. To have it take boxes: box host resume {host.name}"
            )
        return Peer.of(host)

    async def on_first_with_room(
        self,
        attempt: Callable[[Peer], Awaitable[T]],
        memory: int,
        *,
        image: str | None = None,
        unwanted: Collection[str] = (),
    ) -> T:
        """Room is known only as of each host's last renewal, so one that turns out to lack it is passed."""
        refusals: list[BoxError] = []
        for host in await self._hosts.roomiest(memory, LEAST_CHARGE, image, unwanted, MOST_TRIED):
            try:
                return await attempt(Peer.of(host))
            except (NoMemory, DiskFull, NotBegun, Unsuitable) as refusal:
                refusals.append(refusal)
        if refusals:
            raise type(refusals[0])(f"No host can take the box. {refusals[0]}")
        other = "other " * bool(unwanted)
        raise NoMemory(f"No {other}host is up and taking boxes. `box host list` shows them.")
