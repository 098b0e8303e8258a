"""Deleting many boxes at once."""

import contextlib
from dataclasses import dataclass
from functools import partial
from types import NoneType

from msgspec.structs import asdict

from box_app.base.error_mapping import explain
from box_app.base.tasks import Tasks, try_each
from box_app.boxes import validation
from box_app.boxes.box import Box
from box_app.boxes.labels import Chosen, Filter
from box_app.facade.boxes import BoxCalls
from box_app.facade.guard import Calls, on_box, on_host
from box_app.facade.types import Caller, messages
from box_app.fleet.parts import Fleet
from box_app.identity import permissions
from box_app.operations.deletion import Deleter
from box_client.errors import Invalid, NotFound
from box_client.types import DeleteBoxes, Deleted, Problem
from box_storage.archive.documents import Network

AT_ONCE = 8


@dataclass(frozen=True)
class DeletionCalls(Calls):
    _tasks: Tasks
    _boxes: BoxCalls
    _deleter: Deleter
    _fleet: Fleet | None

    @on_host("manage")
    async def delete_many(self, caller: Caller, request: DeleteBoxes) -> Deleted:
        """Nothing is deleted if any of the names is wrong, or is not the caller's to delete."""

        async def delete(chosen: Chosen) -> None:
            here = partial(self.delete_chosen, caller, chosen.name, chosen, purge=request.purge)
            try:
                with contextlib.suppress(NotFound):  # It has gone by itself, or has another name.
                    if self._fleet:
                        there = messages.DeleteChosen(chosen, request.purge)
                        await self._fleet.dispatcher.beside(chosen.name, caller, there, NoneType, here)
                        await self._fleet.listing.settle(chosen.name)
                    else:
                        await here()
                    deleted.append(chosen.name)
            except Exception as error:
                problems.append(Problem(chosen.name, str(explain(error))))

        deleted: list[str] = []
        problems: list[Problem] = []
        if request.purge:
            caller.require("admin", doing="Purging")
        await self._tasks.finish(try_each(await self._choose(caller, request), delete, AT_ONCE), "delete")
        return Deleted(sorted(deleted), problems)

    @on_box("manage")
    async def delete_chosen(self, caller: Caller, box: Box, chosen: Chosen, *, purge: bool = False) -> None:
        """One of many, on its own host."""
        if purge:
            caller.require("admin", doing="Purging")
        deleting = self._deleter.delete(box, purge=purge, only_if=chosen.is_still)
        await self._tasks.finish(deleting, "delete", box=box.name)

    async def _choose(self, caller: Caller, request: DeleteBoxes) -> list[Chosen]:
        if not (request.names or request.labels):
            raise Invalid("Give the names of the boxes to delete, or their labels.")
        for name in (names := {validation.valid_name(name) for name in request.names}):
            caller.require("manage", name)
        found = [
            each.info for each in await self._boxes.list_all(caller, only=Filter(request.labels, names=names))
        ]
        if not request.labels and (missing := sorted(names - {info.name for info in found})):
            raise NotFound(f"There is no box named {', '.join(missing[:10])}, so nothing was deleted.")
        for info in found:
            permissions.require_within_reach(caller, info.name, Network(**asdict(info.network)))
        return [Chosen(info.id, info.name, request.labels) for info in found]
