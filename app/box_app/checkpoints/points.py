"""Keeps the bucket seconds behind each running box, with recovery points.

A point is a snapshot of a disk that was not frozen, so it holds what a power cut would have left. It is
stored like any checkpoint, but users never see it, and it goes once anything later is durable.
"""

import contextlib
from functools import partial
from weakref import WeakSet

from box_app.audit.actor import SERVICE, acting_as
from box_app.boxes import changes
from box_app.boxes.box import Box
from box_app.boxes.running import Running
from box_app.checkpoints.lags import look_at_writes
from box_app.checkpoints.snapshots import Snapshots
from box_app.replication.uploads import Uploads
from box_app.vms.control import HELD_UP, Vms, unless_held_up
from box_client.errors import BoxError
from box_hypervisor.errors import GuestRefused, HypervisorError
from box_storage.volumes.interface import Volumes

LOOKS_PER_INTERVAL = 3
RETRY_INTERVAL = 10


class Points:
    def __init__(self, volumes: Volumes, vms: Vms, snapshots: Snapshots, uploads: Uploads) -> None:
        # Bytes that points have held since the last prune. Most of that is garbage in the bucket by now.
        self.churn = 0
        self._volumes = volumes
        self._vms = vms
        self._snapshots = snapshots
        self._uploads = uploads
        self._looking: WeakSet[Box] = WeakSet()

    def take_if_due(self, box: Box, interval: float) -> None:
        running, now = box.running, box.clock.monotonic()
        if running is None or box in self._looking:
            return
        writes = running.writes
        is_due = writes.since is not None and now - writes.since >= interval and self._may_take(box)
        if is_due or (writes.since is None and now - writes.looked_at >= interval / LOOKS_PER_INTERVAL):
            self._looking.add(box)
            task = box.spawn(
                "recovery point",
                self._check_and_take(box, running) if is_due else look_at_writes(box, running),
            )
            task.add_done_callback(lambda _: self._looking.discard(box))

    async def _check_and_take(self, box: Box, running: Running) -> None:
        await look_at_writes(box, running)
        if not box.disk_changed and box.guest:
            # A freeze and a thaw write to the disk too. Only the guest knows whether anything else did.
            with contextlib.suppress(HypervisorError, GuestRefused, *HELD_UP):
                if not (await unless_held_up(box, box.guest.activity())).disk_changed:
                    running.writes.since = None
                    return
            if box.running is running:
                box.mark_disk_changed()
        try:
            with acting_as(SERVICE):
                await box.operate("recovery point", partial(self._take, box, running))
        except BoxError:
            await box.clock.sleep(RETRY_INTERVAL)  # The operation has logged it.

    def _may_take(self, box: Box) -> bool:
        """While the bucket is behind or away, more points would only pile up."""
        is_held_up = box.is_waiting_for_bucket or not box.is_answering or self._uploads.is_under_way(box)
        return not (is_held_up or box.record.displaced_by or box.record.intent)

    async def _take(self, box: Box, running: Running) -> None:
        if box.running is running and box.disk_changed and running.writes.since is not None:
            count = await running.vm.writes()
            since, began = running.writes.since, box.clock.monotonic()
            point = await self._snapshots.next_point(box, snapshot := await self._vms.seal_head(box))
            await box.apply(changes.AddPoint(point))
            box.oldest_writes[point.id] = since
            running.writes.count, running.writes.looked_at, running.writes.since = count, began, None
            self.churn += await self._volumes.written(box.id, snapshot)
            self._uploads.request(box, is_only_a_point=True)
