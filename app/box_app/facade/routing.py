"""Where a request about a box is answered. The caller's rights are for the box's host to decide."""

import contextlib
import socket
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass

from box_app.base.tasks import first_of
from box_app.boxes.lease import Lease
from box_app.boxes.sites import Sites
from box_app.facade.guard import Rule
from box_app.facade.types import Caller, Link, Site, messages
from box_app.features.neighbours import Neighbours
from box_app.fleet import neighbours
from box_app.fleet.parts import Fleet
from box_app.fleet.peers import listening
from box_app.fleet.peers.dialling import passed


@dataclass(frozen=True)
class Routing:
    _lease: Lease
    _sites: Sites
    _neighbours: Neighbours
    _fleet: Fleet | None

    @property
    def is_in_a_fleet(self) -> bool:
        return self._fleet is not None

    def require_healthy(self) -> None:
        """A load balancer should send nothing to a host that is cut off."""
        self._lease.require()

    async def site_at(self, label: str) -> Site:
        """Where the URL with that label leads."""
        return await self._sites.at(label)

    def is_here(self, name: str) -> bool:
        return self._fleet is None or self._fleet.router.own(name.lower()) is not None

    @contextlib.asynccontextmanager
    async def reach(self, caller: Caller | None, name: str, rule: Rule) -> AsyncIterator[Link | None]:
        """Gives a link to the box's host, or None if the request is to be answered here.

        There is no caller for a visitor of the box's URL, since only its host knows whether that is public.
        """
        name = name.lower()
        is_own = caller is not None and caller.inside is not None and caller.inside.name == name
        if self._fleet is None:
            yield None
        elif caller and not (is_own or caller.sees(name)):
            # It is refused at once, and so learns nothing of whether there is such a box.
            self._fleet.router.tell_of_refusal(name, passed(caller))
            yield None
        else:
            may = caller is None or is_own or (rule.role != "operator" and caller.has(rule.role))
            opening = messages.Open(name, rule.wakes and may, rule.holds, passed(caller))
            async with self._fleet.router.reach(opening, is_from_inside=is_own) as link:
                if caller and may and not (link or rule.may_be_gone or self.is_here(name)):
                    await self._fleet.overview.suggest(name, caller)
                yield link

    async def settle(self, name: str) -> None:
        """For before an answer, so that every host's list shows what the request has changed."""
        if self._fleet:
            await self._fleet.listing.settle(name)

    def listening(
        self, listener: socket.socket, for_callers: listening.Answering
    ) -> AbstractAsyncContextManager[None]:
        """Answers the other hosts. What they ask on a caller's behalf goes to `for_callers`."""
        fleet = self._fleet
        assert fleet

        async def answer(link: Link, opening: messages.Open, request: messages.Message) -> object:
            if isinstance(request, messages.Neighbour):
                await first_of(neighbours.answer(self._neighbours, link, request), link.until_lost())
                return None
            if opening.caller or opening.box:
                return await for_callers(link, opening, request)
            return await fleet.answerer.answer(request)

        return listening.listening(listener, fleet.trust, fleet.router.admitting, answer)
