"""Holds callers to their quotas. Every box that a scope covers counts against it, whoever made it."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from box_app.boxes.names import spans
from box_app.boxes.registry import Registry
from box_app.catalog.records import Resources
from box_app.identity.callers import Caller, covers
from box_client.errors import OverQuota
from box_client.units import format_size
from box_storage.archive.documents import Scope


class Claim(NamedTuple):
    boxes: int
    memory: int
    disk: int


class Quotas:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        # What is being made or enlarged, and is not in the registry yet.
        self._claims: dict[str, Claim] = {}

    @contextlib.contextmanager
    def claiming(self, caller: Caller, name: str, resources: Resources) -> Iterator[None]:
        claim = Claim(1, resources.memory, resources.disk)
        for _, scope in caller.lineage:
            self._check(scope, name, claim)
        self._claims[name] = claim
        try:
            yield
        finally:
            self._claims.pop(name, None)

    def _check(self, scope: Scope, name: str, claim: Claim) -> None:
        limits = scope.max_boxes, scope.max_memory, scope.max_disk
        if limits == (None, None, None):
            return
        covered = self._registry.within(spans(scope.boxes))
        used = {box.name: Claim(1, box.record.memory, box.record.disk) for box in covered} | self._claims
        before = used.pop(name, Claim(0, 0, 0))
        others = [usage for each, usage in used.items() if covers(scope, each)]
        for index, (what, limit) in enumerate(zip(Claim._fields, limits, strict=True)):
            total = claim[index] + sum(usage[index] for usage in others)
            if limit is not None and total > limit and claim[index] > before[index]:
                show = str if what == "boxes" else format_size
                raise OverQuota(
                    f"With {name}, your {what} would come to {show(total)}, and your quota is {show(limit)}. "
                    "Delete a box, or ask for less."
                )
