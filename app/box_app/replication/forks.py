"""Orders the uploads around a fork: the forks start, the source's checkpoint is stored, and they share it.

Nothing here outlasts the service. After a restart, a fork that is still waiting stores its own disk.
"""

import asyncio
import contextlib
from collections.abc import Iterator
from typing import Literal, NamedTuple
from weakref import WeakKeyDictionary

from box_app.boxes.box import Box
from box_app.catalog.catalog import Catalog
from box_app.catalog.records import CheckpointRecord
from box_app.replication.archives import Archives
from box_app.replication.publishing import Publisher
from box_app.replication.upload_queue import UploadQueue

# The longest that an upload waits for the forks of its box to start.
START_PATIENCE = 15


class _Origin(NamedTuple):
    """A fork's first checkpoint, and the one of its source that has the same disk."""

    first: CheckpointRecord
    original: CheckpointRecord


class ForkUploads:
    def __init__(
        self, catalog: Catalog, archives: Archives, publisher: Publisher, queue: UploadQueue
    ) -> None:
        self._catalog = catalog
        self._archives = archives
        self._publisher = publisher
        self._queue = queue
        self._started: WeakKeyDictionary[Box, asyncio.Event] = WeakKeyDictionary()
        self._origins: WeakKeyDictionary[Box, _Origin] = WeakKeyDictionary()

    @contextlib.contextmanager
    def starting_first(self, source: Box) -> Iterator[None]:
        """Reading all of the source's RAM would slow its forks' start, the more the larger it is."""
        self._started[source] = started = asyncio.Event()
        try:
            yield
        finally:
            started.set()

    def note(self, fork: Box, first: CheckpointRecord, original: CheckpointRecord) -> None:
        """So that the disk which they share is read and stored once, however many forks there are."""
        waits_for = {box.id: origin.original.box_id for box, origin in self._origins.items()}
        awaited: str | None = original.box_id
        while awaited not in (None, fork.id):  # Two boxes may each be restored from the other.
            awaited = waits_for.pop(awaited, None)
        if awaited is None and not self._archives.is_durable(first):
            self._origins[fork] = _Origin(first, original)

    async def before_upload(self, box: Box) -> None:
        if started := self._started.pop(box, None):
            with contextlib.suppress(TimeoutError):
                async with box.clock.timeout(START_PATIENCE):
                    await started.wait()
        if origin := self._origins.get(box):
            async with self._queue.turn():
                await self._publisher.commit(box)  # The bucket knows of the box meanwhile.
            await self._share_manifest(*origin)
            if self._origins[box] is origin:
                del self._origins[box]

    async def _share_manifest(self, first: CheckpointRecord, original: CheckpointRecord) -> None:
        """Waits for the source's upload only while that goes well. Otherwise the fork stores its own disk."""

        async def is_settled(_: str | None) -> Literal[True] | None:
            is_going_well = self._queue.is_going_well(original.box_id)
            now = await self._catalog.checkpoint(original.box_id, original.id)
            if now and self._archives.is_durable(now):
                await self._catalog.update_checkpoint(
                    first, manifest=now.manifest, stored_in=now.stored_in, stored_under=now.stored_under
                )
            elif now and not now.damage and is_going_well:
                return None
            return True

        await self._queue.wait_for(original.box_id, is_settled)
