"""Quotas that count the boxes of every host."""

import contextlib
from collections.abc import AsyncIterator, Mapping, Sequence

from box_app.boxes.box import Box
from box_app.boxes.names import spans
from box_app.boxes.registry import Registry
from box_app.fleet.listing import Listing
from box_app.fleet.tables import Tables, starts
from box_app.identity.callers import Caller
from box_app.identity.lineages import Lineages
from box_app.identity.quotas import Claim, Quotas, cpus_of, limited_scopes
from box_app.identity.running_quotas import Excess, RunningQuotas, excess
from box_client.errors import DatabaseDown
from box_client.types import QuotaUse
from box_storage.archive.access import Scope


class FleetQuotas(Quotas):
    def __init__(self, registry: Registry, tables: Tables, listing: Listing) -> None:
        super().__init__(registry)
        self._tables = tables
        self._listing = listing

    async def used(self, scope: Scope) -> QuotaUse:
        directory, wanted = self._tables.directory, spans(scope.boxes)
        async with self._tables.database.session() as connection:
            boxes, memory, disk = await directory.sizes(connection, wanted)
            running = await directory.running(connection, wanted)
        return QuotaUse(boxes, memory, disk, len(running), sum(running.values()))

    @contextlib.asynccontextmanager
    async def _claiming(
        self, caller: Caller, name: str, claim: Claim, before: Claim | None
    ) -> AsyncIterator[None]:
        grows = before is not None and (claim.memory > before.memory or claim.disk > before.disk)
        needs_agreement = before is None or (grows and limited_scopes(caller))
        async with (
            self._listing.claiming(caller, name, claim, before)
            if needs_agreement
            else contextlib.nullcontext()
        ):
            yield


class FleetRunningQuotas(RunningQuotas):
    """While the database is down, only this host's boxes count, so that they can still be woken."""

    def __init__(self, host_id: str, lineages: Lineages, tables: Tables, listing: Listing) -> None:
        super().__init__(lineages)
        self._host_id = host_id
        self._tables = tables
        self._listing = listing

    async def claim(self, box: Box, scopes: Sequence[Scope], here: Mapping[str, int]) -> Excess | None:
        if self._tables.database.error is None:
            with contextlib.suppress(DatabaseDown):
                async with self._tables.database.transaction() as connection:
                    starting = await starts.take_turn(connection)
                    widest = spans(scopes[-1].boxes)
                    elsewhere = await self._tables.directory.running(connection, widest, self._host_id)
                    if (over := excess(box, scopes, {**starting, **elsewhere, **here})) is None:
                        await starts.add(connection, box.name, cpus_of(box))
                return over
        return excess(box, scopes, here)

    async def release(self, box: Box) -> None:
        await self._listing.settle(box.name)
        if self._tables.database.error is None:
            with contextlib.suppress(DatabaseDown):
                async with self._tables.database.session() as connection:
                    await starts.remove(connection, box.name)
