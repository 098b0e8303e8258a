"""The bucket in the settings, and any earlier one that still holds history."""

import asyncio
from collections import defaultdict
from pathlib import Path

from box_storage.archive.archive import Archive
from box_storage.buckets.interface import Bucket
from box_storage.buckets.location import Location


class Archives:
    def __init__(self, location: Location, passphrase: str | None, home: Path) -> None:
        self.location = location
        self.is_backup = True
        self.is_encrypted = passphrase is not None
        self._passphrase = passphrase
        self._home = home
        self._buckets: dict[Location, Bucket] = {}
        self._archives: dict[Location, Archive] = {}
        self._opening: defaultdict[Location, asyncio.Lock] = defaultdict(asyncio.Lock)

    @property
    def serves_one_host(self) -> bool:
        return self.location in self._archives and not self._archives[self.location].fences_hosts

    async def locate(self) -> None:
        """In a thread, since a folder may be on a mount that hangs."""
        self.is_backup = await asyncio.to_thread(self.location.is_apart_from, self._home)

    async def current(self) -> Archive:
        return await self.at(self.location)

    async def at(self, location: Location) -> Archive:
        async with self._opening[location]:
            if location not in self._buckets:
                self._buckets[location] = await asyncio.to_thread(location.open)
            if location not in self._archives:
                opening = Archive.for_writing if location == self.location else Archive.for_reading
                self._archives[location] = await opening(self._buckets[location], self._passphrase)
        return self._archives[location]

    async def close(self) -> None:
        for bucket in self._buckets.values():
            await bucket.close()
