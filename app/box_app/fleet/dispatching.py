"""Takes a request that names no box in its path to the host that must carry it out."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Sequence
from types import NoneType
from typing import TypeVar

from msgspec.structs import replace

from box_app.boxes import validation
from box_app.boxes.box import Box
from box_app.boxes.registry import Registry
from box_app.boxes.sandboxes import NewSandbox
from box_app.fleet.images import FleetImages
from box_app.fleet.leases import LeaseKeeper
from box_app.fleet.listing import Listing
from box_app.fleet.moves import Mover
from box_app.fleet.peers import messages
from box_app.fleet.peers.dialling import Dialler, Peer, passed
from box_app.fleet.placement import Placement
from box_app.fleet.routing import Router
from box_app.identity.callers import Caller
from box_app.operations.creation import Creator, Starting
from box_app.operations.deletion import Deleter
from box_app.operations.descriptions import describe
from box_app.runtime.variables import Warn
from box_client.errors import BoxError, NoMemory
from box_client.types import BoxInfo, BoxSettings, CreateBox, Fork

T = TypeVar("T")
U = TypeVar("U")


class Dispatcher:
    def __init__(
        self,
        registry: Registry,
        creator: Creator,
        deleter: Deleter,
        keeper: LeaseKeeper,
        listing: Listing,
        images: FleetImages,
        placement: Placement,
        dialler: Dialler,
        router: Router,
        mover: Mover,
    ) -> None:
        self._registry = registry
        self._creator = creator
        self._deleter = deleter
        self._keeper = keeper
        self._listing = listing
        self._images = images
        self._placement = placement
        self._dialler = dialler
        self._router = router
        self._mover = mover

    async def beside(
        self,
        name: str,
        caller: Caller,
        request: messages.Message,
        kind: type[T],
        here: Callable[[], Awaitable[U]],
    ) -> T | U:
        """On the host that has the box of that name. If there is none, here."""
        if not caller.sees(name):
            return await here()  # It is refused, without learning whether there is such a box.
        async with self._router.reach(messages.Open(name.lower(), caller=passed(caller))) as link:
            return await (link.ask(request, kind) if link else here())

    async def create(self, caller: Caller, request: CreateBox, warn: Warn) -> BoxInfo:
        async def create_on(peer: Peer) -> BoxInfo:
            if peer.name != self._registry.host_name:
                there = _message(replace(request, host=peer.name))
                return await self._dialler.ask(peer, there, BoxInfo, caller)
            self._registry.lease.require()
            await self._images.fetch(image)
            return (await self._start_all(caller, [await self._creator.create(caller, request, warn)], None))[
                0
            ]

        async def copy() -> BoxInfo:
            box = await self._creator.create(caller, request, warn, self._starting(request.host))
            return (await self._start_all(caller, [box], request.host))[0]

        caller.require("manage", validation.valid_box_name(request.name))
        chosen = None if request.host is None else await self._placement.named(request.host)
        if request.source is not None:
            return await self.beside(
                request.source.partition("@")[0], caller, _message(request), BoxInfo, copy
            )
        await self._images.require_known(image := request.image or validation.DEFAULT_IMAGE)
        if chosen:
            return await create_on(chosen)
        memory = validation.changed_resources(request, validation.default_resources(), has_disk=False).memory
        return await self._placement.on_first_with_room(create_on, memory, image=image.lower())

    async def fork(
        self, caller: Caller, source: Box, request: Fork, settings: BoxSettings | None = None
    ) -> list[BoxInfo]:
        forks = await self._creator.fork(caller, source, request, settings, starting=self._starting(None))
        return await self._start_all(caller, forks, None)

    def _starting(self, host: str | None) -> Starting:
        if host is not None:
            return "here" if host.lower() == self._registry.host_name else "elsewhere"
        return "elsewhere" if self._keeper.state == "draining" else "if there is room"

    async def _start_all(self, caller: Caller, forks: Sequence[Box], host: str | None) -> list[BoxInfo]:
        """Lists new boxes, and moves those that were left at rest. If that fails for any, none is kept."""

        async def start(box: Box) -> BoxInfo:
            await self._listing.require_listed(box)  # Or nobody would start it if this host died.
            if box.record.state == "running":
                return describe(box)
            await self._mover.wait_for(box)
            return await self._mover.move(box, host, goal="running")

        async def discard(box: Box) -> None:
            purge = caller.has("admin")
            with contextlib.suppress(BoxError):
                await self.beside(
                    box.name,
                    caller,
                    messages.Delete(purge),
                    NoneType,
                    lambda: self._deleter.delete(box, purge=purge),
                )
            await self._listing.settle(box.name)  # Or another host would find the name taken.

        outcomes = await asyncio.gather(*map(start, forks), return_exceptions=True)
        for failure in (outcome for outcome in outcomes if isinstance(outcome, BaseException)):
            await asyncio.gather(*map(discard, forks))
            if isinstance(failure, NoMemory) and host is None:
                raise NoMemory(f"The host of the original has no room for the copy. {failure}")
            raise failure
        return [outcome for outcome in outcomes if isinstance(outcome, BoxInfo)]


def _message(request: CreateBox) -> messages.Message:
    return messages.CreateSandbox(request) if isinstance(request, NewSandbox) else messages.Create(request)
