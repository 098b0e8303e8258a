"""Archives the boxes that have rested long enough, or whose room the host needs."""

import math
from weakref import WeakKeyDictionary

from box_app.boxes.box import Box
from box_app.boxes.registry import Registry
from box_app.checkpoints.compaction import Compactor
from box_app.host.capacity import Capacity
from box_app.operations.archiving import Archiver
from box_app.power import alarms
from box_app.replication.archives import Archives
from box_app.replication.downloads import Downloads
from box_app.replication.uploads import Uploads
from box_client.errors import BoxError, Busy

RETRY_INTERVAL = 3600


class AutoArchiver:
    def __init__(
        self,
        registry: Registry,
        capacity: Capacity,
        archives: Archives,
        uploads: Uploads,
        downloads: Downloads,
        compactor: Compactor,
        archiver: Archiver,
        after: float | None,
    ) -> None:
        self._registry = registry
        self._capacity = capacity
        self._archives = archives
        self._uploads = uploads
        self._downloads = downloads
        self._compactor = compactor
        self._archiver = archiver
        self._after = after
        self._failed_at: WeakKeyDictionary[Box, float] = WeakKeyDictionary()

    async def drop_stale_downloads(self) -> None:
        for box in list(self._downloads.holders):
            is_free = not (box.is_busy or box.is_deleted)
            if is_free and self._downloads.claim_stale(box) and box.record.state == "archived":
                box.spawn("tidying", self._compactor.drop_fetched(box))
        await self._downloads.drop_stale_staged()

    async def archive_one(self) -> None:
        """The box that has rested longest."""
        has_room_to_copy_memory = not self._capacity.is_disk_full()
        candidates = (
            box
            for box in self._registry.resting()
            if (has_room_to_copy_memory or not box.record.machine)
            and not (box.record.intent or box.is_busy)
            and not (box.record.kept_until and box.record.kept_until > box.clock.now())
            and not ((alarm := box.record.config.alarm) and alarm.at - box.clock.now() < alarms.DISTANT)
            and box.clock.monotonic() - self._failed_at.get(box, -math.inf) > RETRY_INTERVAL
        )
        if self._uploads.last_error or (box := next(candidates, None)) is None:
            return
        rested_for = (box.clock.now() - box.record.rested_at).total_seconds()
        is_due = self._after is not None and rested_for >= self._after
        # Moving it to a bucket on the same disk would use up the last of the room.
        if is_due or (self._archives.is_backup and await self._capacity.is_disk_low()):
            try:
                await box.chore("archive", self._archiver.archive(box))
            except BoxError as error:
                if not isinstance(error, Busy):
                    self._failed_at[box] = box.clock.monotonic()
