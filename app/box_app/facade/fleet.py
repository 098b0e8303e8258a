"""Hosts, and moves between them. A host that is in no fleet lists only itself."""

from collections.abc import Awaitable
from dataclasses import dataclass
from importlib.metadata import version
from typing import TypeVar

from box_app.base.tasks import Tasks
from box_app.boxes.box import Box
from box_app.boxes.names import spans
from box_app.boxes.registry import Registry
from box_app.facade.guard import Calls, on_box, on_host
from box_app.facade.types import Caller
from box_app.fleet.moves import PATIENCE
from box_app.fleet.parts import Fleet
from box_app.host.capacity import Capacity
from box_client.errors import Invalid
from box_client.types import BoxInfo, Drained, HostInfo, Move, Rebuilt

T = TypeVar("T")

NO_FLEET = "This host is in no fleet. To make several hosts one service, set BOX_FLEET: see docs/fleet.md."


@dataclass(frozen=True)
class FleetCalls(Calls):
    _tasks: Tasks
    _registry: Registry
    _capacity: Capacity
    _fleet: Fleet | None

    @on_host("operator")
    async def list_hosts(self, caller: Caller) -> list[HostInfo]:
        if self._fleet:
            return await self._fleet.tables.hosts.describe_all()
        counts, capacity = self._registry.count(spans()), self._capacity
        boxes = sum(counts.values()), counts.get("running", 0)
        room = max(capacity.memory_left(), 0), max(capacity.disk_left(), 0)
        return [HostInfo(self._registry.host_name, "up", *boxes, version("box"), None, *room, 0)]

    @on_box("manage", holds=False)
    async def move(self, caller: Caller, box: Box, request: Move) -> BoxInfo:
        return await self._required().mover.move(
            box, request.to, patience=None if request.force else PATIENCE
        )

    @on_host("operator")
    async def drain(self, caller: Caller, host: str, *, force: bool = False) -> Drained:
        draining = self._required().drainer.drain(host, force=force)
        return await self._tasks.finish(self._noting(draining, "drained", host), "drain")

    @on_host("operator")
    async def resume(self, caller: Caller, host: str) -> HostInfo:
        resuming = self._required().drainer.resume(host)
        return await self._tasks.finish(self._noting(resuming, "resumed", host), "resuming a host")

    @on_host("operator")
    async def remove(self, caller: Caller, host: str) -> None:
        removing = self._required().drainer.remove(host)
        await self._tasks.finish(self._noting(removing, "removed", host), "removing a host")

    @on_host("operator")
    async def rebuild(self, caller: Caller) -> Rebuilt:
        rebuilding = self._required().rebuilder.rebuild()
        return await self._tasks.finish(self._noting(rebuilding, "rebuilt the database"), "rebuild")

    async def _noting(self, work: Awaitable[T], action: str, host: str | None = None) -> T:
        return await self._guard.trail.recording(work, "host", lambda _: {"action": action, "name": host})

    def _required(self) -> Fleet:
        if self._fleet is None:
            raise Invalid(NO_FLEET)
        return self._fleet
