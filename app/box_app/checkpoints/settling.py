"""Moves a box onto an ordinary volume, once the disk that it started from has been downloaded."""

import math
from functools import partial
from weakref import WeakKeyDictionary

import structlog

from box_app.base.error_mapping import explain
from box_app.boxes.box import Box
from box_app.catalog.catalog import Catalog
from box_app.checkpoints.compaction import Compactor
from box_app.checkpoints.zfs_moves import ZfsMove
from box_app.replication.fetch_states import FetchStates
from box_app.replication.fill import Fill
from box_app.replication.fills import Fills
from box_app.vms.control import Vms
from box_storage.volumes.lazy import LazyVolumes

FIRST_RETRY, LONGEST_RETRY = 2, 600

log = structlog.get_logger()


class Settler:
    def __init__(
        self,
        catalog: Catalog,
        volumes: LazyVolumes,
        fills: Fills,
        fetch_states: FetchStates,
        vms: Vms,
        compactor: Compactor,
    ) -> None:
        self._catalog = catalog
        self._volumes = volumes
        self._fills = fills
        self._fetch_states = fetch_states
        self._vms = vms
        self._compactor = compactor
        self._due_at: WeakKeyDictionary[Box, float] = WeakKeyDictionary()
        self._delays: WeakKeyDictionary[Box, float] = WeakKeyDictionary()

    async def settle_where_due(self) -> None:
        for fill in self._fills.all:
            for box in self._fills.boxes_on(fill) if fill.disk.whole else ():
                if box.clock.monotonic() >= self._due_at.get(box, -math.inf):
                    self._due_at[box] = math.inf
                    box.spawn("settling", self._settle(box, fill))

    async def _settle(self, box: Box, fill: Fill) -> None:
        try:
            async with box.disk_lock:
                if box.id in self._volumes.users(fill.stub):
                    await self._move(box, fill)
        except BaseException as error:
            self._delays[box] = delay = min(2 * self._delays.get(box, FIRST_RETRY / 2), LONGEST_RETRY)
            self._due_at[box] = box.clock.monotonic() + delay
            if isinstance(error, Exception):
                fill.trouble = error = explain(error)
            raise error from None
        del self._due_at[box]
        self._delays.pop(box, None)
        fill.trouble = None
        self._fetch_states.follow(box)
        log.info("fetched", box=box.name)
        await self._compactor.compact(box)

    async def _move(self, box: Box, fill: Fill) -> None:
        chunks = fill.disk.chunks
        await self._catalog.hints.note_chunks(box.id, {at: await chunks.entry(at) for at in chunks.stored()})
        if self._volumes.kind == "qcow2":
            return await box.operate("settling", partial(self._replace_stub, box, fill))
        await self._note_shared(box, fill)
        try:
            await ZfsMove(self._catalog, self._volumes, self._vms, box, fill).run()
        finally:
            await box.operate("tidying", partial(self._tidy, box))

    async def _replace_stub(self, box: Box, fill: Fill) -> None:
        assert fill.record.snapshot
        await self._vms.require_in_hand(box)
        await self._volumes.replace_stub(box.id, fill.stub, fill.volume, fill.record.snapshot)
        await self._note_shared(box, fill)  # Only now does its volume have those layers.
        if box.running:
            await self._vms.use_base(box, await self._volumes.base_of(box.id, box.record.head))
        await self._volumes.release_stub(box.id, fill.stub)

    async def _note_shared(self, box: Box, fill: Fill) -> None:
        for origin, snapshot in fill.record.shared.items():
            await self._catalog.hints.note_shared(origin, box.id, snapshot)

    async def _tidy(self, box: Box) -> None:
        await self._vms.require_in_hand(box)
        await self._compactor.tidy(box)
