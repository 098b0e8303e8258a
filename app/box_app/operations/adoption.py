"""Takes charge of each box that the last service left, and has the bucket catch up with it.

A box that was doing something is adopted at once. One that rests is adopted before its first operation, or
else by a round in the background. That round hurries for the boxes on which the last service may have left
work: after a crash, for all of them.
"""

import asyncio
import contextlib
import itertools
import time
from collections.abc import AsyncIterator, Iterable
from functools import partial

import msgspec
from sqlalchemy.exc import OperationalError

from box_app.audit.actor import SERVICE, acting_as
from box_app.base.clock import Clock
from box_app.base.tasks import Tasks
from box_app.boxes import changes
from box_app.boxes.box import Box
from box_app.boxes.registry import Registry
from box_app.catalog.catalog import UNSETTLED, Catalog
from box_app.checkpoints.compaction import Compactor
from box_app.checkpoints.snapshots import Snapshots
from box_app.host.vm_files import VmFiles
from box_app.power.power import Power
from box_app.replication.downloads import Downloads
from box_app.replication.uploads import Uploads
from box_app.vms.control import Vms

# So many resting boxes are adopted at once too: those that ran last, and so are likeliest to be used next.
LATEST = 20
# In a hurry, the round still waits this long for operations to end, and for the upload of each box.
GIVING_WAY, UPLOAD_PATIENCE = 0.5, 2
# Seconds between two boxes on which no work was left. All that can be new of one is a take-over.
LEISURELY_PACE = 4


class Adopter:
    def __init__(
        self,
        catalog: Catalog,
        registry: Registry,
        vm_files: VmFiles,
        vms: Vms,
        power: Power,
        snapshots: Snapshots,
        compactor: Compactor,
        uploads: Uploads,
        downloads: Downloads,
        clock: Clock,
    ) -> None:
        self._catalog = catalog
        self._registry = registry
        self._vm_files = vm_files
        self._vms = vms
        self._power = power
        self._snapshots = snapshots
        self._compactor = compactor
        self._uploads = uploads
        self._downloads = downloads
        self._clock = clock
        self._round = Tasks()
        self._has_started = False
        # The ids of boxes that may have work left, and of those that have had no upload.
        self._unsettled: set[str] = set()
        self._unseen: set[str] = set()

    async def recall(self) -> None:
        """Reads what the last service left, and leaves word that this one has not finished."""
        left = await self._catalog.fact(UNSETTLED)
        with contextlib.suppress(OperationalError):  # The disk is full. A crash then slows only the round.
            await self._catalog.set_fact(UNSETTLED, "")
        self._unseen = set(self._registry.ids)
        self._unsettled = set(msgspec.json.decode(left, type=list[str]) if left else self._unseen)

    async def start(self) -> None:
        """Leaves the work on each box queued, so that callers wait only for the box that they use."""
        registry = self._registry
        unstored = await self._uploads.boxes_waiting()
        self._unsettled &= self._unseen
        self._unsettled |= unstored
        registry.before_operation = self._prepare
        to_stop = [box for box in registry.displaced if box.record.state == "asleep"]
        latest = itertools.islice(registry.resting(latest_first=True), LATEST)
        few = registry if len(self._unseen) <= LATEST else ()
        for box in [*registry.active, *to_stop, *latest, *few]:
            self._adopt(box, tidy=True, then_store=True)
        for box_id in unstored & self._unseen:
            if box := registry.with_id(box_id):
                self._store(box)
        self._round.spawn(self._go_round(), "adopting resting boxes")
        self._has_started = True

    async def stop(self) -> None:
        await self._round.close()

    async def hand_over(self) -> None:
        """Tells the next service which boxes have work left. For when all other work has ended."""
        if self._has_started:
            boxes = [*self._registry.noted, *self._downloads.holders]
            boxes += [box for box in self._registry.loaded if box.has_loose_ends]
            left = self._unsettled | self._uploads.unfinished | {box.id for box in boxes}
            with contextlib.suppress(OperationalError):
                await self._catalog.set_fact(UNSETTLED, msgspec.json.encode(sorted(left)).decode())

    async def _go_round(self) -> None:
        # The host's own files come first, so that a dead bucket holds none of that up.
        async for box in self._in_a_hurry(self._unsettled & self._registry.unadopted):
            if adoption := self._adopt(box, tidy=True):
                await asyncio.wait([adoption])
        async for box in self._in_a_hurry(self._unsettled & self._unseen):
            while self._uploads.is_swamped:
                await self._clock.sleep(1)
            self._store(box)
            await self._uploads.wait_a_while(box, UPLOAD_PATIENCE)
        self._unsettled.clear()
        while self._unseen:
            await self._clock.sleep(LEISURELY_PACE)
            if not self._unseen or self._uploads.is_swamped:
                continue
            if next_box := self._registry.with_id(self._unseen.pop()):
                if adoption := self._adopt(next_box, tidy=True):
                    await asyncio.wait([adoption])
                self._store(next_box)

    async def _in_a_hurry(self, ids: Iterable[str]) -> AsyncIterator[Box]:
        """Takes at most half of the service's time, and next to none while any box has an operation."""
        for box in filter(None, map(self._registry.with_id, ids)):
            deadline = time.monotonic() + GIVING_WAY
            while any(each.is_busy for each in self._registry.active) and time.monotonic() < deadline:
                await asyncio.sleep(GIVING_WAY / 10)
            began = time.monotonic()
            yield box
            await asyncio.sleep(min(time.monotonic() - began, GIVING_WAY))

    def _prepare(self, box: Box) -> None:
        self._adopt(box, tidy=box.id in self._unsettled)

    def _adopt(self, box: Box, *, tidy: bool, then_store: bool = False) -> asyncio.Task[None] | None:
        if box.id not in self._registry.unadopted:
            return None
        self._registry.unadopted.remove(box.id)
        if then_store:
            self._unseen.discard(box.id)
            self._unsettled.discard(box.id)
        with acting_as(SERVICE):
            work = partial(self._take_charge, box, tidy, then_store)
            return box.queue("adoption", work, "finishing what the last service began")

    def _store(self, box: Box) -> None:
        self._unseen.discard(box.id)
        if box.id not in self._registry.unadopted:
            self._unsettled.discard(box.id)
        self._uploads.request(box)
        self._registry.has_noted(box)

    async def _take_charge(self, box: Box, tidy: bool, then_store: bool) -> None:
        try:
            if box.record.state == "running":
                await self._vms.adopt(box)
            elif box.record.state == "archived":
                await self._vm_files.remove(box.folder)
            else:
                # It was loaded or saved, and has not run since.
                await self._vm_files.end_stray_vm(box.folder)
                if box.record.state == "stopped":
                    await self._vm_files.drop_ram(box.folder)
            if tidy and not box.disk_lock.locked():  # Its holder may be waiting for this operation.
                async with box.disk_lock:
                    if box.record.state == "archived" and box not in self._downloads.holders:
                        await box.apply(changes.DropLocalCopies())
                    await self._compactor.tidy(box)
        finally:
            if then_store:
                self._store(box)
        await self._power.reconcile(box)
        if box.record.intent == "stop" or (
            box.record.displaced_by and box.record.state in ("running", "asleep")
        ):
            await self._power.stop(box)
        elif box.record.intent == "restart" and box.running:
            await self._power.restart(box)
        if box.running is None:
            self._snapshots.take_if_changed(box)
