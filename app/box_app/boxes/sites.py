"""Which box and port each label under the domain stands for.

`NAME` is a box's main URL, and `PORT-NAME` is that of one port. No new box gets a name of the second form. A
box that has one from an earlier release keeps its URL. The port whose label it has is at `PORT--ID` instead,
as is one whose label would be too long. No name starts with a hyphen, so that is never read as `PORT-NAME`.
"""

import re
from typing import NamedTuple

from box_app.boxes.box import Box
from box_app.boxes.finder import Finder
from box_app.config.domain import MAX_LABEL, Domain, port_and_rest
from box_client.errors import Invalid


class Site(NamedTuple):
    name: str
    # None for the box's main URL.
    port: int | None = None


class Sites:
    def __init__(self, finder: Finder, domain: Domain) -> None:
        self._finder = finder
        self._domain = domain

    async def url_of(self, box: Box, port: int | None) -> str:
        if port is None:
            return box.url
        if not 1 <= port <= 65535:
            raise Invalid(f"A port is between 1 and 65535, not {port}.")
        label = f"{port}-{box.name}"
        if len(label) > MAX_LABEL or await self._finder.has(label):
            label = f"{port}--{box.id}"
        return self._domain.url_of(label)

    async def at(self, label: str) -> Site:
        """There may be no box of that name."""
        if (parts := port_and_rest(label)) is None or await self._finder.has(label):
            return Site(label)
        port, rest = parts
        if re.fullmatch("-[0-9a-f]+", rest) and (found := await self._finder.with_id(rest[1:])):
            return Site(found.name, port)
        return Site(rest, port)
