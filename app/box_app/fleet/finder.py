"""Finds a box on any host of the fleet."""

from collections import OrderedDict

from box_app.boxes.box import Box
from box_app.boxes.finder import Finder, Found
from box_app.boxes.registry import Registry
from box_app.fleet.tables.directory import Directory
from box_client.errors import DatabaseDown
from box_storage.archive.documents import Network

MOST_REMEMBERED = 10_000


class FleetFinder(Finder):
    def __init__(self, registry: Registry, directory: Directory) -> None:
        super().__init__(registry)
        self._directory = directory
        # So that the URLs which were in use still work while the database is down.
        self._had: OrderedDict[str, bool] = OrderedDict()

    async def named(self, name: str) -> Found | None:
        if found := await super().named(name):
            return found
        place = await self._directory.find(name)
        return await self.with_id(place.box_id) if place and place.box_id else None

    async def with_id(self, box_id: str) -> Found | None:
        if found := await super().with_id(box_id):
            return found
        if (entry := await self._directory.entry(box_id)) is None:
            return None
        policy = entry.row.listed.info.network
        return Found(box_id, entry.place.name, Network(policy.mode, policy.allow, policy.deny))

    async def has(self, name: str) -> bool:
        try:
            self._had[name] = await super().has(name)
        except DatabaseDown:
            if name not in self._had:
                raise
        self._had.move_to_end(name)
        if len(self._had) > MOST_REMEMBERED:
            self._had.popitem(last=False)
        return self._had[name]

    def _found(self, box: Box | None) -> Found | None:
        return None if box is None or box.is_lost else super()._found(box)
