"""Gives a box, or one of its checkpoints, as one file."""

import contextlib
from collections.abc import AsyncGenerator, AsyncIterator
from functools import partial

from box_app.base.progress import Progress
from box_app.boxes.box import Box
from box_app.checkpoints.history import History
from box_app.operations import portable
from box_app.operations.checkpointing import Checkpointer
from box_app.operations.restoring import Restorer
from box_app.vms.scratch import scratch_volume
from box_client.exports import END
from box_client.units import format_size
from box_storage.exports import writing
from box_storage.volumes.interface import SnapshotReader, Volumes


class Exporter:
    def __init__(
        self,
        volumes: Volumes,
        history: History,
        checkpointer: Checkpointer,
        restorer: Restorer,
        progress: Progress,
    ) -> None:
        self._volumes = volumes
        self._history = history
        self._checkpointer = checkpointer
        self._restorer = restorer
        self._progress = progress

    @contextlib.asynccontextmanager
    async def exporting(self, box: Box, checkpoint_id: str | None) -> AsyncIterator[AsyncIterator[bytes]]:
        """It reads a clone, so the box may meanwhile be changed, archived or deleted."""

        async def content(disk: SnapshotReader) -> AsyncGenerator[bytes]:
            described, sent = portable.description_of(box.record, checkpoint.id, disk.size), 0
            with self._progress.reporting() as report:
                async for piece in writing.export(described, checkpoint.created_at, disk):
                    report(f"Exporting {box.name}@{checkpoint.id}: {format_size(sent := sent + len(piece))}")
                    yield piece
            yield END

        if checkpoint_id is None:
            taking = partial(self._checkpointer.current, box, "for an export")
            checkpoint = await box.operate("checkpoint", taking)
        else:
            checkpoint = await self._history.find(box, checkpoint_id)
        async with scratch_volume(self._volumes) as volume:
            snapshot = await self._volumes.seal(
                volume, await self._restorer.clone(box, checkpoint.id, volume)
            )
            async with (
                self._volumes.read(volume, snapshot, None) as disk,
                contextlib.aclosing(content(disk)) as pieces,
            ):
                box.note("exported", checkpoint=checkpoint.id)
                yield pieces
