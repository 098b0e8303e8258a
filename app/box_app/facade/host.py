"""The state of the service as a whole."""

import contextlib
from dataclasses import dataclass

from msgspec.structs import replace

from box_app.base.clock import Clock
from box_app.base.progress import Progress
from box_app.boxes.registry import Registry
from box_app.facade.guard import Calls, on_host
from box_app.facade.statuses import Statuses
from box_app.facade.types import Caller, EventQuery
from box_app.features import events
from box_app.fleet.parts import Fleet
from box_client.errors import DatabaseDown
from box_client.types import EventPage, Status


@dataclass(frozen=True)
class HostCalls(Calls):
    _clock: Clock
    _registry: Registry
    _statuses: Statuses
    _progress: Progress
    _fleet: Fleet | None

    @on_host("read")
    async def status(self, caller: Caller) -> Status:
        """In a fleet it counts every host's boxes. All else is of the host that answers."""
        status = await self._statuses.of_host(caller)
        if self._fleet and status.fleet and status.fleet.database_error is None:
            with contextlib.suppress(DatabaseDown):
                return replace(status, boxes=dict((await self._fleet.overview.count(caller.spans())).items()))
        return status

    @on_host("operator")
    async def events(self, caller: Caller, query: EventQuery) -> EventPage:
        """Of the service's audit trail."""
        source = self._fleet.trail if self._fleet else self._registry.service_trail
        return await events.of_service(source, query, self._clock.now())

    @on_host("read")
    async def progress(self, caller: Caller) -> list[str]:
        """A line for each long piece of work. They name boxes, so the caller must see all boxes."""
        return self._progress.lines() if caller.sees("*") else []
