"""`box recover --fetch`: brings all of a box onto this host, so that it needs the bucket no more."""

import asyncio
from datetime import timedelta
from functools import partial

from box_app.base.error_mapping import explain
from box_app.base.progress import Progress
from box_app.boxes import changes
from box_app.boxes.box import Box
from box_app.catalog.catalog import Catalog
from box_app.catalog.records import CheckpointRecord
from box_app.checkpoints.compaction import Compactor
from box_app.operations.restoring import Restorer
from box_app.power.power import Power
from box_app.replication.downloads import Downloads
from box_app.replication.fills import Fills
from box_client.errors import BoxError, BucketFailed, Busy, NotFound
from box_client.types import Problem
from box_storage.errors import Damaged

POLL_INTERVAL = 0.1
# For a download that keeps failing. It carries on in the background afterwards.
PATIENCE = 60
# Archiving it would put the only copy back in the bucket that is about to be lost.
KEPT_FOR = timedelta(days=14)


class _Archived(Busy):
    pass


class Fetcher:
    def __init__(
        self,
        catalog: Catalog,
        fills: Fills,
        downloads: Downloads,
        power: Power,
        restorer: Restorer,
        compactor: Compactor,
        progress: Progress,
    ) -> None:
        self._catalog = catalog
        self._fills = fills
        self._downloads = downloads
        self._power = power
        self._restorer = restorer
        self._compactor = compactor
        self._progress = progress

    async def fetch(self, box: Box, problems: list[Problem], *, is_new: bool) -> None:
        """A box just recovered from a damaged checkpoint is put back to the newest one that is whole."""
        current, whole, failure = box.record.parent, [], None
        try:
            await box.apply(changes.KeepOnHost(box.clock.now() + KEPT_FOR))
            await box.operate("download", partial(self._power.make_reachable, box))
        except BoxError as error:
            return problems.append(Problem(box.name, str(error)))
        history = [each for each in await self._catalog.checkpoints(box.id) if not each.is_point]
        for checkpoint in self._fills.in_order(history, current):
            try:
                await self._fetch_disk(box, checkpoint)
                whole.append(checkpoint)
                if checkpoint.machine:
                    await self._downloads.ensure_memory(box, checkpoint)
            except NotFound:
                continue  # It has been forgotten meanwhile.
            except _Archived:
                break
            except Exception as error:
                problems.append(Problem(f"{box.name}@{checkpoint.id}", str(explain(error))))
                if checkpoint.id == current and checkpoint not in whole:
                    failure = error
        try:
            _require_kept(box)
            if failure is None:
                await self._wait_for(box, None)
            elif isinstance(failure, Damaged) and whole and is_new:
                await self._fall_back(box, current, max(whole, key=lambda each: each.position).id)
        except Exception as error:
            problems.append(Problem(box.name, str(explain(error))))

    async def _fall_back(self, box: Box, damaged: str | None, whole: str) -> None:
        if box.record.parent == damaged and not box.disk_changed:
            await self._restorer.restore(box, whole, disk_only=True)
            notice = f"It was recovered from {whole}: {damaged} is damaged in the bucket."
            await box.apply(changes.SetNotice(notice))

    async def _fetch_disk(self, box: Box, checkpoint: CheckpointRecord) -> None:
        source = await self._restorer.locate(box, checkpoint)
        await box.operate("download", partial(self._restorer.snapshot_of, box, checkpoint.id, source))
        try:
            await self._wait_for(box, checkpoint.id)
        except Damaged:
            if source:  # Each that can never be finished would keep nearly a whole disk's room.
                await box.operate("download", partial(self._let_go, box, checkpoint.id))
                await self._compactor.compact(box, has_forgotten=True)
            raise

    async def _let_go(self, box: Box, checkpoint_id: str) -> None:
        checkpoint = await self._catalog.checkpoint(box.id, checkpoint_id)
        fill = self._fills.under(box.id, checkpoint.snapshot or "") if checkpoint else None
        if checkpoint and fill and fill is not self._fills.under(box.id, box.record.head):
            await self._catalog.update_checkpoint(checkpoint, snapshot=None)

    async def _wait_for(self, box: Box, checkpoint_id: str | None) -> None:
        """Until that checkpoint, or else the head, is on an ordinary volume."""
        went_well_at = box.clock.monotonic()
        with self._progress.reporting() as report:
            while True:
                checkpoint = await self._catalog.checkpoint(box.id, checkpoint_id) if checkpoint_id else None
                _require_kept(box)
                if checkpoint and not checkpoint.snapshot:  # Another fetch has found it damaged.
                    raise Damaged(f"{box.name}@{checkpoint.id} is damaged in the bucket.")
                name = (checkpoint and checkpoint.snapshot) if checkpoint_id else box.record.head
                if (fill := self._fills.under(box.id, name or "")) is None:
                    return
                self._fills.start(fill, at_once=True)
                report(
                    f"Fetching {box.name}{f'@{checkpoint_id}' if checkpoint_id else ''}: {fill.fetched:.0%}"
                )
                if fill.trouble is None:
                    went_well_at = box.clock.monotonic()
                elif fill.disk.damage:
                    raise Damaged(str(fill.trouble))
                elif box.clock.monotonic() - went_well_at > PATIENCE:
                    raise BucketFailed(str(fill.trouble))
                await asyncio.sleep(POLL_INTERVAL)


def _require_kept(box: Box) -> None:
    box.require_present()
    if box.record.kept_until is None:
        raise _Archived(f"{box.name} was archived while it was being fetched.")
