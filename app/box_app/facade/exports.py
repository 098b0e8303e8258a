"""A box as one file, and back."""

import contextlib
from collections.abc import AsyncIterable, AsyncIterator
from dataclasses import dataclass

from box_app.base.tasks import Tasks
from box_app.boxes.box import Box
from box_app.boxes.registry import Registry
from box_app.facade.fleet import NO_FLEET
from box_app.facade.guard import Calls, on_box, on_host
from box_app.facade.types import Caller
from box_app.fleet.parts import Fleet
from box_app.operations import importing
from box_app.operations.exporting import Exporter
from box_client.errors import Invalid
from box_client.types import BoxInfo, ImportBox


@dataclass(frozen=True)
class ExportCalls(Calls):
    _tasks: Tasks
    _registry: Registry
    _exporter: Exporter
    _importer: importing.BoxImporter
    _fleet: Fleet | None

    @on_box("manage")
    @contextlib.asynccontextmanager
    async def export(
        self, caller: Caller, box: Box, checkpoint: str | None
    ) -> AsyncIterator[AsyncIterator[bytes]]:
        """It takes the role that a fork does, since a disk also holds what has been deleted from it."""
        async with self._exporter.exporting(box, checkpoint) as pieces:
            yield pieces

    @on_host("manage")
    async def import_box(self, caller: Caller, request: ImportBox, file: AsyncIterable[bytes]) -> BoxInfo:
        """The caller's scope must cover the new name."""
        if self._fleet:
            return await self._fleet.imports.place(caller, request, file, self._tasks)
        if request.host is not None and request.host.lower() != self._registry.host_name:
            raise Invalid(f"The only host is {self._registry.host_name}. {NO_FLEET}")
        return await self._importer.carry_out(
            caller, await importing.plan(caller, request, file), self._tasks
        )
