"""Takes hosts out of use: drains them of their boxes, and removes them."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from box_app.base.error_mapping import explain
from box_app.boxes.box import Box
from box_app.boxes.registry import Registry
from box_app.fleet.arrivals import Arrivals
from box_app.fleet.images import FleetImages
from box_app.fleet.leases import LeaseKeeper
from box_app.fleet.listing import Listing
from box_app.fleet.moves import PATIENCE, Mover
from box_app.fleet.peers import messages
from box_app.fleet.peers.dialling import Dialler, Peer
from box_app.fleet.tables import Tables
from box_app.fleet.tables.directory import Place
from box_app.fleet.tables.hosts import HostRow
from box_app.identity.tokens import admin_of
from box_app.replication.uploads import Uploads
from box_client.errors import Busy, NotFound
from box_client.types import Drained, HostInfo, Problem
from box_storage.archive import disks

T = TypeVar("T", Box, Place)

AT_ONCE = 4


class Drainer:
    def __init__(
        self,
        host_id: str,
        tables: Tables,
        registry: Registry,
        uploads: Uploads,
        keeper: LeaseKeeper,
        listing: Listing,
        images: FleetImages,
        arrivals: Arrivals,
        mover: Mover,
        dialler: Dialler,
    ) -> None:
        self._host_id = host_id
        self._tables = tables
        self._registry = registry
        self._uploads = uploads
        self._keeper = keeper
        self._listing = listing
        self._images = images
        self._arrivals = arrivals
        self._mover = mover
        self._dialler = dialler
        self._turn = asyncio.Lock()

    async def drain(self, name: str, *, force: bool) -> Drained:
        host = await self._tables.hosts.named(name)
        await self._tables.hosts.set_state(host, "draining")
        if host.is_down:
            return await self._rehouse_all(host)
        if host.id == self._host_id:
            return await self.drain_here(force=force)
        return await self._dialler.ask(Peer.of(host), messages.Drain(force), Drained)

    async def drain_here(self, *, force: bool) -> Drained:
        self._keeper.state = "draining"
        before = [box for box in self._registry if not box.is_lost]
        async with self._turn:
            problems = await self._move_all(None if force else PATIENCE)
        await self._uploads.wait_for_deletions()
        await self._images.reconcile()
        await self._listing.flush()
        return Drained({box.name: box.host_name for box in before if box.record.displaced_by}, problems)

    async def carry_on(self) -> None:
        """Moves the boxes that were in use, or had nowhere to go, when the drain was asked for."""
        if self._keeper.state == "draining" and not self._turn.locked():
            async with self._turn:
                await self._move_all(patience=1)

    async def resume(self, name: str) -> HostInfo:
        await self._tables.hosts.set_state(host := await self._tables.hosts.named(name), "up")
        return next(each for each in await self._tables.hosts.describe_all() if each.name == host.name)

    async def remove(self, name: str) -> None:
        tables = self._tables
        host = await tables.hosts.named(name)
        if len(await tables.hosts.states()) == 1:
            raise Busy(f"{host.name} is the fleet's only host.")
        if host.is_down and (problems := (await self._rehouse_all(host)).problems):
            raise Busy(f"{problems[0].name} could not be taken from {host.name}. {problems[0].message}")
        async with tables.database.transaction() as connection:
            await tables.replica.write(
                connection, {("host", host.id): None, ("token", admin_of(host.name)): None}
            )
            await tables.hosts.remove(connection, host)
        await tables.replica.refresh()

    async def _move_all(self, patience: float | None) -> list[Problem]:
        async def move(box: Box) -> None:
            await self._mover.wait_for(box)
            if self._keeper.state != "draining":
                raise Busy("Its host has been resumed.")
            with contextlib.suppress(NotFound):
                if not (box.is_lost or box.is_deleted):
                    await self._mover.move(box, None, patience=patience)

        # Those that are running come first, since they have the most to lose.
        boxes = sorted((box for box in self._registry if not box.is_lost), key=lambda box: not box.running)
        return await _each(boxes, move)

    async def _rehouse_all(self, host: HostRow) -> Drained:
        async def rehouse(place: Place) -> None:
            await self._arrivals.rehouse(place)
            if (now := await self._tables.directory.find(place.name)) and now.box_id:
                moved[place.name] = now.host_name

        moved: dict[str, str] = {}
        return Drained(moved, await _each(await self._tables.directory.on_host(host.id), rehouse))


async def _each(boxes: Sequence[T], work: Callable[[T], Awaitable[None]]) -> list[Problem]:
    async def attempt(box: T) -> None:
        try:
            await work(box)
        except Exception as error:
            problems.append(Problem(box.name, str(explain(error))))

    problems: list[Problem] = []
    await disks.each(boxes, attempt, lambda: AT_ONCE)
    return problems
