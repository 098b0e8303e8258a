"""When each token and key was last used, and how often since the service started."""

from collections import Counter
from collections.abc import Collection
from datetime import datetime, timedelta

import msgspec

from box_app.base.clock import Clock
from box_app.catalog.catalog import Catalog

FACT = "last_uses"
# How far the stored times may lag, so that a busy token costs few writes.
SLACK = timedelta(minutes=1)


class LastUses:
    def __init__(self, catalog: Catalog, clock: Clock) -> None:
        self.counts: Counter[str] = Counter()
        self._catalog = catalog
        self._clock = clock
        self._last: dict[str, datetime] = {}
        self._stored: dict[str, datetime] = {}

    async def load(self) -> None:
        self._stored = msgspec.json.decode(await self._catalog.fact(FACT) or "{}", type=dict[str, datetime])
        self._last = dict(self._stored)

    def mark(self, credential: str) -> None:
        self._last[credential] = self._clock.now()
        self.counts[credential] += 1

    def of(self, credential: str, added_at: datetime) -> datetime | None:
        """A key may have been used before it was removed and added again."""
        last = self._last.get(credential)
        return last if last and last >= added_at else None

    async def catch_up(self) -> None:
        """With the uses on other hosts, where there are any."""

    async def store(self, present: Collection[str], slack: timedelta = SLACK) -> None:
        for gone in self._last.keys() - set(present):
            del self._last[gone], self.counts[gone]
        last, stored = dict(self._last), self._stored
        if any(each not in stored or at - stored[each] > slack for each, at in last.items()):
            await self._write(last)
            self._stored = last

    async def _write(self, last: dict[str, datetime]) -> None:
        await self._catalog.set_fact(FACT, msgspec.json.encode(last).decode())
