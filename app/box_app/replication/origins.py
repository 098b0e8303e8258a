"""A box's origins are its image, and the checkpoints at which it was forked or had forks made.

The bucket keeps each origin's list of chunks, though not the chunks. A host that fetches boxes can then tell
which of their data they share by descent, and store just that once. Nothing but room depends on it.
"""

import contextlib
import itertools
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from weakref import WeakKeyDictionary

from box_app.boxes.box import Box
from box_app.catalog.records import BoxRecord, CheckpointRecord
from box_app.replication.archives import Archives
from box_app.replication.order import History
from box_storage.archive import disks, documents, leases
from box_storage.archive.archive import Archive
from box_storage.errors import Damaged
from box_storage.threads import opened_in_thread
from box_storage.volumes.extents import FileReader

# A long lineage loses its middle.
OLDEST_KEPT, NEWEST_KEPT = 2, 6


def origin_of(checkpoint: CheckpointRecord) -> str:
    """With its time, since two hosts that each think a box theirs give the same ids to different disks."""
    return f"{checkpoint.box_id}@{checkpoint.id}@{checkpoint.created_at.astimezone(UTC).isoformat()}"


def ancestry(history: Sequence[CheckpointRecord], checkpoint_id: str | None) -> list[CheckpointRecord]:
    """A checkpoint, its parent, and so on."""
    unseen, found = {each.id: each for each in history}, []
    while checkpoint := unseen.pop(checkpoint_id or "", None):
        found.append(checkpoint)
        checkpoint_id = checkpoint.parent
    return found


def lineage_at(
    record: BoxRecord, history: Sequence[CheckpointRecord], checkpoint_id: str | None
) -> list[str]:
    """Those of the box's origins that one of its checkpoints descends from too."""
    earlier = {each.id: each.created_at for each in ancestry(history, checkpoint_id)}
    present = {each.id for each in ancestry(history, record.parent)}
    parted_at = next((made_at for name, made_at in earlier.items() if name in present), record.created_at)
    # Times decide only for forgotten ones, since a clock can step back. A copy has another box's id.
    descends = {origin_of(each).partition("@")[2]: each.id in earlier for each in history}

    def is_earlier(origin: str) -> bool:
        name = origin.partition("@")[2]
        return not name or descends.get(name, datetime.fromisoformat(name.partition("@")[2]) <= parted_at)

    return list(filter(is_earlier, record.lineage))


def lineage_of_a_fork(
    record: BoxRecord, history: Sequence[CheckpointRecord], checkpoint: CheckpointRecord
) -> list[str]:
    origin = origin_of(checkpoint)
    lineage = [*itertools.takewhile(origin.__ne__, lineage_at(record, history, checkpoint.id)), origin]
    return [*lineage[:OLDEST_KEPT], *lineage[OLDEST_KEPT:][-NEWEST_KEPT:]]


class Origins:
    """It forgets what it was to store when the service stops. Any later box of that origin stores it too."""

    def __init__(self, archives: Archives) -> None:
        self._archives = archives
        # A new box's last origin, as the image's file or as the id of the box's first checkpoint.
        self._expected: WeakKeyDictionary[Box, tuple[str, Path | str]] = WeakKeyDictionary()

    def expect(self, box: Box, source: Path | str) -> None:
        self._expected[box] = box.record.lineage[-1], source

    async def store(self, box: Box, history: History) -> None:
        """Once the box has anything in the bucket."""
        if box in self._expected and any(map(self._archives.is_durable, history.values())):
            (origin, source), archive = self._expected[box], await self._archives.current()
            if not await archive.bucket.exists(archive.origin_key(origin)):
                async with leases.shared(archive) as lease:
                    with contextlib.suppress(Damaged, FileNotFoundError):
                        if disk := await self._disk(archive, source, history):
                            if not await lease.admits(contents=[disk]):
                                return  # The box's next upload tries again.
                            await archive.write(archive.origin_key(origin), documents.Origin(disk=disk))
            del self._expected[box]

    async def _disk(self, archive: Archive, source: Path | str, history: History) -> documents.Content | None:
        if isinstance(source, Path):
            async with opened_in_thread(FileReader, source) as reader:
                return await disks.upload_pages(archive, reader)
        if (first := history.get(source)) and self._archives.is_durable(first):
            return (await archive.manifest(first.box_id, first.manifest or "")).disk
        return None
