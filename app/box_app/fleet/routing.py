"""Finds the host that answers for a box. A caller waits while the box moves, or its host is replaced."""

import asyncio
import contextlib
from collections import OrderedDict
from collections.abc import AsyncIterator
from types import NoneType

from box_app.base.tasks import Tasks
from box_app.boxes.box import Box
from box_app.boxes.registry import Registry
from box_app.fleet.arrivals import Arrivals
from box_app.fleet.doors import Doors
from box_app.fleet.moves import Mover
from box_app.fleet.peers.dialling import Dialler, NotBegun, NotThere, Peer
from box_app.fleet.peers.link import Link
from box_app.fleet.peers.messages import Open, Passed, Refused
from box_app.fleet.tables.directory import Directory, Place
from box_client.errors import BoxError, DatabaseDown, Unreachable

MOST_REMEMBERED = 10_000
FIRST_PAUSE, LONGEST_PAUSE = 0.02, 0.5
# A host whose service was only held up has its lease again within a beat.
LEASE_PATIENCE = 5
MOST_REFUSALS_AT_ONCE = 32


class Router:
    def __init__(
        self,
        host_id: str,
        patience: float,
        registry: Registry,
        directory: Directory,
        dialler: Dialler,
        doors: Doors,
        arrivals: Arrivals,
        mover: Mover,
    ) -> None:
        """`patience` is how long a caller waits for a host that does not answer to be replaced."""
        self._host_id = host_id
        self._patience = patience
        self._registry = registry
        self._directory = directory
        self._dialler = dialler
        self._doors = doors
        self._arrivals = arrivals
        self._mover = mover
        # A host refuses what is not its own, so a place that is out of date costs only a try.
        self._places: OrderedDict[str, Place] = OrderedDict()
        self._telling, self._refusals = Tasks(), 0

    @contextlib.asynccontextmanager
    async def reach(self, opening: Open, *, is_from_inside: bool = False) -> AsyncIterator[Link | None]:
        """Gives an exchange that the box's host has accepted. None if that is this host, or no host."""
        assert opening.box is not None
        loop, pause = asyncio.get_running_loop(), FIRST_PAUSE
        deadline = loop.time() + self._patience
        async with contextlib.AsyncExitStack() as visit:
            while True:
                try:
                    link = await self._try(opening.box, opening, is_from_inside, visit)
                    break
                except NotBegun as error:
                    if loop.time() > deadline:
                        raise Unreachable(f"{opening.box} cannot be reached. {error}") from None
                await asyncio.sleep(pause)
                pause = min(2 * pause, LONGEST_PAUSE)
            yield link

    @contextlib.asynccontextmanager
    async def admitting(self, opening: Open) -> AsyncIterator[bool]:
        """For an exchange that another host begins. Gives whether it is this host's to answer."""
        async with contextlib.AsyncExitStack() as visit:
            is_here = opening.box is None or await self._enter(opening.box, opening, visit)
            if opening.box and not is_here and self._registry.lease.is_held:
                with contextlib.suppress(DatabaseDown):
                    place = await self._directory.find(opening.box)
                    if place and place.host_id == self._host_id:
                        is_here = not place.box_id or await self._take(place, opening, visit)
            yield is_here

    def tell_of_refusal(self, name: str, caller: Passed | None) -> None:
        """In the background, so that the trail of a box on another host has it too."""

        async def tell() -> None:
            try:
                with contextlib.suppress(BoxError):
                    if (place := await self._directory.find(name)) and place.box_id and not place.is_down:
                        async with self._dialler.exchange(
                            Peer.of(place), Open(name, holds=False, caller=caller)
                        ) as link:
                            await link.ask(Refused(), NoneType)
            finally:
                self._refusals -= 1

        if caller and not self.own(name) and self._refusals < MOST_REFUSALS_AT_ONCE:
            self._refusals += 1
            self._telling.spawn(tell(), "noting a refusal")

    async def _try(
        self, name: str, opening: Open, is_from_inside: bool, visit: contextlib.AsyncExitStack
    ) -> Link | None:
        if self.own(name) and not self._registry.lease.is_held:
            await self._wait_for_lease()
        if await self._enter(name, opening, visit, waits=not is_from_inside):
            return None
        if place := self._places.get(name):
            with contextlib.suppress(NotBegun):
                return await self._visit(place, opening, visit)
            self._places.pop(name, None)
        if (place := await self._directory.find(name)) is None:
            return None
        if place.host_id == self._host_id:
            if not place.box_id or await self._take(place, opening, visit):
                return None
        elif not place.box_id:
            with contextlib.suppress(NotBegun):
                return await self._visit(place, opening, visit)
            return None
        elif place.is_down:
            await self._arrivals.rehouse(place)
        else:
            return await self._visit(place, opening, visit)
        raise NotThere("It keeps changing hosts.")

    async def _visit(self, place: Place, opening: Open, visit: contextlib.AsyncExitStack) -> Link:
        link = await visit.enter_async_context(self._dialler.exchange(Peer.of(place), opening))
        if place.box_id:
            self._places[place.name] = place
            self._places.move_to_end(place.name)
            if len(self._places) > MOST_REMEMBERED:
                self._places.popitem(last=False)
        return link

    async def _take(self, place: Place, opening: Open, visit: contextlib.AsyncExitStack) -> bool:
        """The directory lists the box here, and this host lacks it."""
        await self._arrivals.take(place.box_id)
        return await self._enter(place.name, opening, visit)

    async def _enter(
        self, name: str, opening: Open, visit: contextlib.AsyncExitStack, *, waits: bool = True
    ) -> bool:
        """Whether the box is here. It then stays for as long as the visit lasts."""
        if opening.wakes and (box := self.own(name)) and box.may_run():
            await self._mover.move_if_short_of_room(box)
        if waits and (box := self._registry.find(name)):
            await self._doors.wait_until_open(box)
        if not ((box := self.own(name)) and box.may_run()):
            return False
        if opening.holds:
            visit.enter_context(self._doors.visiting(box))
        return True

    def own(self, name: str) -> Box | None:
        return box if (box := self._registry.find(name)) and not box.is_lost else None

    async def _wait_for_lease(self) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(LEASE_PATIENCE):
                while not self._registry.lease.is_held:
                    await asyncio.sleep(0.05)
        self._registry.lease.require()
