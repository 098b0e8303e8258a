"""Makes one audit trail of all the hosts' own. Each keeps its events too, so an outage loses none."""

import asyncio
from collections.abc import Collection

from msgspec.structs import replace

from box_app.audit.service_trail import ServiceTrail
from box_app.fleet.tables.events import EventTable
from box_client.types import Event
from box_storage.archive.documents import Host

AT_A_TIME = 500


class FleetTrail:
    def __init__(self, host: Host, own: ServiceTrail, table: EventTable) -> None:
        self._host = host
        self._own = own
        self._table = table
        self._sent_up_to: int | None = None
        self._sending = asyncio.Lock()

    async def read(
        self, after: int, wanted: Collection[str], limit: int, *, oldest: bool, by: str = ""
    ) -> list[Event]:
        await self.send_news()
        return await self._table.read(after, wanted, limit, oldest=oldest, by=by)

    async def send_news(self) -> None:
        if self._sent_up_to != self._own.last_id:
            await self.send_all()

    async def send_all(self) -> None:
        """All that the database lacks, as it does after a rebuild."""
        async with self._sending:
            reached, last = self._own.last_id, await self._table.last_of(self._host.id)
            while events := await self._own.read(last, (), AT_A_TIME, oldest=True):
                here = {"on": self._host.name}
                await self._table.add(
                    self._host.id, [replace(each, details=each.details | here) for each in events]
                )
                last = events[-1].id
            self._sent_up_to = reached
