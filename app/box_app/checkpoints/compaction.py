"""Forgets checkpoints, and gives back the room on this host that nothing needs."""

import asyncio
import contextlib
from collections.abc import Collection
from datetime import datetime, timedelta
from functools import partial
from typing import NamedTuple
from weakref import WeakKeyDictionary

import structlog

from box_app.boxes import changes
from box_app.boxes.box import Box
from box_app.boxes.registry import Registry
from box_app.catalog.catalog import Catalog
from box_app.catalog.records import CheckpointRecord
from box_app.checkpoints.retention import Retention, expired, next_review
from box_app.host.memory_snapshots import MemorySnapshots
from box_app.replication.order import spent_points
from box_app.replication.uploads import Uploads
from box_app.vms.control import Vms
from box_client.errors import BoxError, Busy
from box_storage.volumes.interface import Device, Volumes

log = structlog.get_logger()


class _Review(NamedTuple):
    """Retention will find nothing before `at`, unless the box's history moves on from `place`."""

    at: float
    place: tuple[object, ...]


class Compactor:
    def __init__(
        self,
        catalog: Catalog,
        volumes: Volumes,
        memory_snapshots: MemorySnapshots,
        vms: Vms,
        uploads: Uploads,
        retention: Retention,
    ) -> None:
        self._catalog = catalog
        self._volumes = volumes
        self._memory_snapshots = memory_snapshots
        self._vms = vms
        self._uploads = uploads
        self._retention = retention
        self._reviews: WeakKeyDictionary[Box, _Review] = WeakKeyDictionary()

    async def forget(self, box: Box, checkpoint: CheckpointRecord) -> None:
        box.require_owned()
        await box.operate("forget", partial(self._forget, box, {checkpoint.id}))
        is_held_up = box.disk_lock.locked()  # By a download, perhaps, which the caller need not wait for.
        tidying = box.spawn("tidying", self.compact(box, has_forgotten=True))
        await asyncio.wait([tidying], timeout=5 if is_held_up else None)

    async def drop_fetched(self, box: Box) -> None:
        """Removes what was downloaded of a box that is still archived."""

        async def drop() -> None:
            if box.record.state == "archived":
                await box.apply(changes.DropLocalCopies())
                await self.tidy(box)

        async with box.disk_lock:
            await box.operate("tidying", drop)

    async def apply_retention_where_due(self, registry: Registry, now: datetime) -> None:
        for box_id in await self._catalog.boxes_with_old_checkpoints(_before(now, self._retention.all)):
            if (box := registry.with_id(box_id)) and not box.record.displaced_by:
                review = self._reviews.get(box)
                if review is None or review.place != _place(box) or review.at <= now.timestamp():
                    with contextlib.suppress(BoxError):
                        await box.chore("retention", self.apply_retention(box))

    async def apply_retention(self, box: Box) -> None:
        async def choose_and_forget() -> bool:
            history = [each for each in await self._catalog.checkpoints(box.id) if not each.is_point]
            # While newer ones are only on this host, an old one may be all that the bucket has.
            if box.record.displaced_by or not all(
                self._uploads.is_durable(each) or each.damage for each in history
            ):
                return False
            whole = [each for each in history if not each.damage]
            now = box.clock.now()
            if unwanted := expired(whole, now, self._retention) - {box.record.parent}:
                await self._forget(box, unwanted)
            if len(whole) == len(history):  # One that is mended may make another unwanted.
                self._reviews[box] = _Review(next_review(whole, now, self._retention), _place(box))
            return bool(unwanted)

        if await box.operate("retention", choose_and_forget):
            await self.compact(box, has_forgotten=True)

    async def follow_uploads(self) -> None:
        """Drops each recovery point once something later is durable. Never returns."""
        while True:
            if not (box := await self._uploads.caught_up.get()).is_deleted:
                box.spawn("tidying", self._drop_points(box))

    async def tidy(self, box: Box) -> None:
        """For operations, when no download or merge is under way."""
        history = await self._catalog.checkpoints(box.id)
        keep = [name for name in (box.record.head, *(each.snapshot for each in history)) if name]
        await (self._volumes.tidy(box.id, keep) if keep else self._volumes.delete(box.id))
        await self._memory_snapshots.tidy(box.id, [each.memory for each in history if each.memory])
        box.mark_tidied()

    async def _forget(self, box: Box, unwanted: Collection[str]) -> None:
        if box.record.state == "archived" and box.record.parent in unwanted:
            raise Busy(f"{box.name} is archived, and {box.record.parent} is its only disk. Wake it first.")
        history = await self._catalog.checkpoints(box.id)
        # Only an undo checkpoint shows that the points before it are of a disk that a restore has replaced.
        restored_at = max(
            (each.position for each in history if each.id in unwanted and each.kind == "undo"), default=0
        )
        replaced = [each.id for each in history if each.is_point and each.position < restored_at]
        await box.apply(changes.Forget({*unwanted, *replaced}, {each.id: each.parent for each in history}))
        box.note("forgotten", checkpoints=sorted(unwanted))
        log.info("forgotten", box=box.name, ids=sorted(unwanted))
        self._uploads.request(box)

    async def _drop_points(self, box: Box) -> None:
        async def drop() -> None:
            history = {each.id: each for each in await self._catalog.checkpoints(box.id)}
            parents = {name: each.parent for name, each in history.items()}
            await box.apply(changes.Forget(spent_points(history, self._uploads.is_durable), parents))

        await box.operate("tidying", drop)
        await self.compact(box, has_forgotten=True)

    async def compact(self, box: Box, *, has_forgotten: bool = False) -> None:
        """Merges layers of the box's volume, so that its chain stays short and what is forgotten can go."""

        async def settled_head() -> str:
            await self._vms.use_head(box)  # No layer that a VM writes may be merged.
            return box.record.head

        async def finish(head: str, base: Device | None) -> None:
            # If not now, the VM keeps the old layers open until the next merge.
            if base and box.record.head == head and not box.is_waiting_for_bucket:
                await self._vms.use_base(box, base)
            await self.tidy(box)

        async with box.disk_lock:
            try:
                head = await box.operate("tidying", settled_head)
                keep = [each.snapshot for each in await self._catalog.checkpoints(box.id) if each.snapshot]
                base = await self._volumes.compact(box.id, head, keep) if head else None
                if base or has_forgotten or box.has_loose_ends:
                    await box.operate("tidying", partial(finish, head, base))
            except Exception:
                # The VM has died or the disk is full, perhaps. What nothing needs any more can still go.
                await box.operate("tidying", partial(self.tidy, box))
                raise


def _place(box: Box) -> tuple[object, ...]:
    return box.record.parent, box.record.next_version, box.record.next_automatic


def _before(now: datetime, seconds: float) -> datetime:
    return now - timedelta(seconds=min(seconds, now.timestamp()))
