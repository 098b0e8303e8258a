"""Tells hosts when to check whose their running boxes are, so that each need watch only one object."""

import secrets

from box_app.boxes.registry import Registry
from box_app.replication.archives import Archives
from box_app.replication.uploads import Uploads
from box_storage.archive import documents
from box_storage.archive.archive import Archive
from box_storage.errors import StorageError
from box_storage.single_flight import NextFlight

KEY = "take-overs.json"


class TakeOvers:
    def __init__(self, registry: Registry, archives: Archives, uploads: Uploads) -> None:
        self._registry = registry
        self._archives = archives
        self._uploads = uploads
        self._seen: str | None = "nothing yet"
        self._announcing = NextFlight()

    async def announce(self, archive: Archive) -> None:
        """For after a claim."""
        await self._announcing.run(
            lambda: archive.write(KEY, documents.TakeOvers(nonce=secrets.token_hex(8)))
        )

    async def watch_for_take_overs(self) -> None:
        if self._registry.awake:
            seen = self._seen
            try:
                self._seen = await (await self._archives.current()).bucket.glance(KEY)
            except StorageError:
                self._seen = secrets.token_hex(8)  # The uploads then say what is wrong, and keep trying.
            for box in self._registry.awake if self._seen != seen else ():
                self._uploads.request(box)
