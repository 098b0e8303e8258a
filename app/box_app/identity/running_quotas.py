"""Holds callers to their quotas of running boxes and CPUs."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

from box_app.audit.actor import current_actor
from box_app.boxes.box import Box
from box_app.identity.callers import covers
from box_app.identity.lineages import Lineages
from box_app.identity.quotas import cpus_of
from box_storage.archive.access import Scope


class Excess(NamedTuple):
    scope: Scope
    message: str


class RunningQuotas:
    def __init__(self, lineages: Lineages) -> None:
        self._lineages = lineages
        self._last_starter: WeakKeyDictionary[Box, list[str]] = WeakKeyDictionary()

    def scopes_for(self, box: Box) -> list[Scope]:
        """Those of whoever is starting it. For a timer or a visitor, of its last starter or its creator."""
        if credential := current_actor().credential:
            self._last_starter[box] = [each for each, _ in self._lineages.of(credential)]
        lineage = self._lineages.of_first([*self._last_starter.get(box, ()), *box.record.config.makers])
        limited = (scope for _, scope in lineage if (scope.max_running, scope.max_cpus) != (None, None))
        return [scope for scope in limited if covers(scope, box.name)]

    async def claim(self, box: Box, scopes: Sequence[Scope], here: Mapping[str, int]) -> Excess | None:
        """`here` has the CPUs of this host's running boxes. Unless it is refused, `release` follows."""
        return excess(box, scopes, here)

    async def release(self, box: Box) -> None:
        """It is running now, or has failed to start."""


def excess(box: Box, scopes: Sequence[Scope], running: Mapping[str, int]) -> Excess | None:
    for scope in scopes:
        others = [cpus for name, cpus in running.items() if name != box.name and covers(scope, name)]
        totals = (
            ("running boxes", scope.max_running, len(others) + 1),
            ("running CPUs", scope.max_cpus, sum(others) + cpus_of(box)),
        )
        for what, limit, total in totals:
            if limit is not None and total > limit:
                remedy = "Put a box to sleep, or try again later." if others else "Ask for a larger quota."
                message = f"With {box.name}, the {what} would come to {total}, and the quota is {limit}."
                return Excess(scope, f"{message} {remedy}")
    return None
