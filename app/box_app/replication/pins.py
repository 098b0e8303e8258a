"""Keeps every host's prune from the disks that this host is still fetching.

Until the bucket has a pin, the checkpoint that it came from protects the disk. So pins are stored before any
change to an owner record, which might take that checkpoint out.
"""

import asyncio
from datetime import timedelta

from blake3 import blake3

from box_app.base.clock import Clock
from box_app.catalog.catalog import Catalog
from box_storage.archive import documents
from box_storage.archive.archive import Archive
from box_storage.archive.documents import Content

# Those of a lost host must not keep purged data for ever. They are renewed daily.
LIFETIME = timedelta(days=90)


class Pins:
    def __init__(self, catalog: Catalog, host_id: str, clock: Clock) -> None:
        self.changed = asyncio.Event()
        self._catalog = catalog
        self._host_id = host_id
        self._clock = clock
        self._pinned: dict[str, tuple[str | None, Content]] = {}
        self._turn = asyncio.Lock()

    def add(self, key: str, bucket_id: str | None, content: Content) -> None:
        self._pinned[key] = bucket_id, content
        self.changed.set()

    def remove(self, key: str) -> None:
        del self._pinned[key]
        self.changed.set()

    async def renew(self) -> None:
        self.changed.set()

    async def store(self, archive: Archive) -> None:
        """Makes no request if the bucket has them."""
        async with self._turn:
            here = [content for bucket_id, content in self._pinned.values() if bucket_id == archive.id]
            pages = sorted({page for content in here for page in content.pages.values()})
            packs, now = sorted({pack for content in here for pack in content.packs}), self._clock.now()
            wanted = blake3(f"{now.date()} {pages} {packs}".encode()).hexdigest() if here else ""
            if wanted != (await self._catalog.fact(fact := f"pins {archive.id}") or ""):
                await self._catalog.set_fact(fact, "unknown")  # The answer may be lost.
                await archive.put_pins(
                    self._host_id, documents.Pins(until=now + LIFETIME, pages=pages, packs=packs)
                )
                await self._catalog.set_fact(fact, wanted)
