"""Holds callers to their quotas. Every box that a scope covers counts against it, whoever made it."""

import contextlib
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager
from typing import NamedTuple

from box_app.boxes.box import Box
from box_app.boxes.names import spans
from box_app.boxes.registry import Registry
from box_app.catalog.records import Resources
from box_app.identity.callers import Caller, covers
from box_client.errors import OverQuota
from box_client.types import QuotaUse
from box_client.units import format_size
from box_storage.archive.access import Scope


class Claim(NamedTuple):
    boxes: int
    memory: int
    disk: int


NOTHING = Claim(0, 0, 0)


class Quotas:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        # What is being made or enlarged, and is not in the registry yet.
        self._claims: dict[str, Claim] = {}

    @contextlib.asynccontextmanager
    async def reserving(self, caller: Caller, name: str, resources: Resources) -> AsyncIterator[None]:
        """The name and the room of a box that is about to come."""
        with self._registry.reserving(name):
            async with self._claiming(caller, name, Claim(1, resources.memory, resources.disk), None):
                yield

    def resizing(self, caller: Caller, box: Box, resources: Resources) -> AbstractAsyncContextManager[None]:
        before = Claim(1, box.record.memory, box.record.disk)
        return self._claiming(caller, box.name, Claim(1, resources.memory, resources.disk), before)

    async def used(self, scope: Scope) -> QuotaUse:
        sizes = list(self._registry.sizes(spans(scope.boxes)))
        running = [cpus_of(box) for box in self._registry.awake if covers(scope, box.name)]
        memory, disk = (sum(each[place] for each in sizes) for place in (0, 1))
        return QuotaUse(len(sizes), memory, disk, len(running), sum(running))

    @contextlib.asynccontextmanager
    async def _claiming(
        self, caller: Caller, name: str, claim: Claim, before: Claim | None
    ) -> AsyncIterator[None]:
        for scope in limited_scopes(caller):
            covered = self._registry.within(spans(scope.boxes))
            used = {box.name: Claim(1, box.record.memory, box.record.disk) for box in covered} | self._claims
            others = [usage for each, usage in used.items() if each != name and covers(scope, each)]
            require_within(scope, name, claim, before, Claim(*map(sum, zip(NOTHING, *others, strict=True))))
        self._claims[name] = claim
        try:
            yield
        finally:
            self._claims.pop(name, None)


def cpus_of(box: Box) -> int:
    """Those that it runs with, or would resume with."""
    return (box.record.machine or box.record).cpus


def limited_scopes(caller: Caller) -> list[Scope]:
    return [scope for _, scope in caller.lineage if _limits(scope) != (None, None, None)]


def require_within(scope: Scope, name: str, claim: Claim, before: Claim | None, others: Claim) -> None:
    """What does not grow is always allowed."""
    for what, limit, asked, had, used in zip(
        Claim._fields, _limits(scope), claim, before or NOTHING, others, strict=True
    ):
        if limit is not None and asked + used > limit and asked > had:
            show = str if what == "boxes" else format_size
            raise OverQuota(
                f"With {name}, your {what} would come to {show(asked + used)}, and your quota is "
                f"{show(limit)}. Delete a box, or ask for less."
            )


def _limits(scope: Scope) -> tuple[int | None, ...]:
    return scope.max_boxes, scope.max_memory, scope.max_disk
