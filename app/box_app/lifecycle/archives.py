"""The bucket in the settings, and any earlier one that still holds history."""

import asyncio
from pathlib import Path

from box_storage.archive.archive import Archive
from box_storage.buckets.location import Location


class Archives:
    def __init__(self, location: Location, home: Path) -> None:
        self.location = location
        self.is_backup = True
        self._home = home
        self._open: dict[Location, Archive] = {}
        self._preparing = asyncio.Lock()
        self._is_prepared = False

    async def locate(self) -> None:
        """In a thread, since a folder may be on a mount that hangs."""
        self.is_backup = await asyncio.to_thread(self.location.is_apart_from, self._home)

    def at(self, location: Location) -> Archive:
        if location not in self._open:
            self._open[location] = Archive(location.open())
        return self._open[location]

    async def current(self) -> Archive:
        """Checked before its first use."""
        archive = self.at(self.location)
        async with self._preparing:
            if not self._is_prepared:
                await archive.prepare()
                self._is_prepared = True
        return archive

    async def close(self) -> None:
        for archive in self._open.values():
            await archive.close()
