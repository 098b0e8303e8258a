"""Finds a box that a URL or a network rule names. In a fleet, it may be on another host."""

from typing import NamedTuple

from box_app.boxes.box import Box
from box_app.boxes.registry import Registry
from box_storage.archive.documents import Network


class Found(NamedTuple):
    id: str
    name: str
    network: Network


class Finder:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry

    async def named(self, name: str) -> Found | None:
        return self._found(self._registry.find(name))

    async def with_id(self, box_id: str) -> Found | None:
        return self._found(self._registry.with_id(box_id))

    async def has(self, name: str) -> bool:
        return await self.named(name) is not None

    def _found(self, box: Box | None) -> Found | None:
        return Found(box.id, box.name, box.network) if box else None
