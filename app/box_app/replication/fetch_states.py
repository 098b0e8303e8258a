"""What a box that is still fetching its disk tells its users, and what it notes for its next start."""

import asyncio
import contextlib
import time
from typing import NoReturn

from msgspec.structs import replace

from box_app.base.error_mapping import explain
from box_app.boxes import changes
from box_app.boxes.box import Box
from box_app.catalog.catalog import Catalog
from box_app.catalog.records import CheckpointRecord
from box_app.replication.archives import Archives
from box_app.replication.fill import Fill
from box_app.replication.fills import Fills
from box_app.replication.uploads import Uploads
from box_client.errors import BucketFailed
from box_storage.archive.checking import Checker
from box_storage.errors import Damaged, StorageError, VolumeError
from box_storage.volumes.block_server import BlockServer, Wait
from box_storage.volumes.lazy import LazyVolumes

# Seconds for which a read has waited, before users are told, and before an operation on the box fails.
NOTICEABLE, PATIENCE = 2, 60
# If the chunk is damaged. The operation may not need it.
SHORT_PATIENCE = 10
MAX_NAMED = 10
# Until the box is on an ordinary volume.
ALMOST = 0.99


class FetchState:
    def __init__(self, box: Box, fills: Fills, server: BlockServer) -> None:
        self.server = server
        # Each fault that has been looked into, with what to do about it.
        self.advice: dict[str, str | None] = {}
        self._box = box
        self._fills = fills

    @property
    def fill(self) -> Fill | None:
        with contextlib.suppress(VolumeError):
            return self._fills.under(self._box.id, self._box.record.head)
        return None

    @property
    def fetched(self) -> float:
        return min(round(fill.fetched, 3), ALMOST) if (fill := self.fill) else 1

    @property
    def damage(self) -> str | None:
        return next(iter(fill.disk.damage.values()), None) if (fill := self.fill) else None

    @property
    def waited_at(self) -> float:
        return self.server.waited_at

    @property
    def is_waiting(self) -> bool:
        wait = self._longest_wait()
        return wait is not None and (wait.error is not None or time.monotonic() - wait.since > NOTICEABLE)

    @property
    def notice(self) -> str | None:
        wait, fill = self._longest_wait() if self.is_waiting else None, self.fill
        if damage := self.damage:
            state = "It is waiting for" if wait else "It cannot fetch"
            risk = "Until that is mended, new work may not reach the bucket."
            return f"{state} a part of its disk. {damage} {risk} {self.advice.get(damage) or ''}".strip()
        if wait:
            cause = explain(wait.error) if wait.error else "The bucket has not answered yet."
            return f"It is waiting for a part of its disk, and will carry on by itself. {cause}"
        if fill and fill.trouble:
            return f"The rest of its disk cannot be fetched for now. {fill.trouble}"
        return None

    async def reads_answered(self) -> None:
        pending = set(self.server.waits)
        while pending & self.server.waits or self.is_waiting:
            await asyncio.sleep(0.005 if not self.is_waiting else 0.25)

    async def give_up(self) -> NoReturn:
        clock, wait, seen_at = self._box.clock, None, 0.0
        while True:
            if (longest := self._longest_wait()) is not wait:
                wait, seen_at = longest, clock.monotonic()
            is_hopeless = wait and isinstance(wait.error, Damaged) and self.advice.get(self.damage or "")
            if wait and clock.monotonic() - seen_at > (SHORT_PATIENCE if is_hopeless else PATIENCE):
                raise BucketFailed(f"{self._box.name}: {self.notice}")
            await asyncio.sleep(0.25)

    def _longest_wait(self) -> Wait | None:
        return min(self.server.waits, key=lambda wait: wait.since, default=None)


class FetchStates:
    def __init__(
        self, catalog: Catalog, archives: Archives, volumes: LazyVolumes, fills: Fills, uploads: Uploads
    ) -> None:
        self._catalog = catalog
        self._archives = archives
        self._volumes = volumes
        self._fills = fills
        self._uploads = uploads
        self._states: dict[Box, FetchState] = {}
        # The boxes whose first reads are being noted, and under which name.
        self._noting: dict[Box, tuple[BlockServer, str]] = {}
        # By image, for a box that has noted none of its own.
        self._usual_start: dict[str, list[int]] = {}

    def follow(self, box: Box) -> FetchState | None:
        """For when its volume has gained or lost a stub."""
        if (server := self._volumes.server(box.id)) is None:
            self._states.pop(box, None)
        elif box not in self._states or self._states[box].server is not server:
            self._states[box] = FetchState(box, self._fills, server)
        box.fetching = state = self._states.get(box)
        return state

    def follow_all(self) -> None:
        for fill in self._fills.all:
            for box in self._fills.boxes_on(fill):
                self.follow(box)

    def prefetch(self, box: Box, fill: Fill, *, is_fresh: bool) -> None:
        reads = box.record.first_reads
        usual = reads.after_start or self._usual_start.get(box.record.image, [])
        fill.disk.prefetch(usual if is_fresh else reads.after_wake)

    def before_start(self, box: Box, *, is_fresh: bool) -> None:
        if (state := self.follow(box)) and (fill := state.fill):
            self.prefetch(box, fill, is_fresh=is_fresh)
            if is_fresh or not state.server.first_reads:  # A later wake has what it needs in its RAM.
                state.server.note_first_reads()
                self._noting[box] = state.server, "after_start" if is_fresh else "after_wake"

    async def tend(self) -> None:
        for box in list(self._states):
            self.follow(box)
        for box in (
            box for fill in self._fills.all if fill.disk.damage for box in self._fills.boxes_on(fill)
        ):
            state = self.follow(box)
            if state and (damage := state.damage) and damage not in state.advice:
                state.advice[damage] = None
                box.spawn("checking", self._advise(box, state, damage))
        for box, (server, kind) in list(self._noting.items()):
            if not (server.is_noting and box.fetching and (box.running or box.is_busy)):
                del self._noting[box]
                if server.first_reads and not box.is_deleted:
                    box.spawn("noting reads", self._note(box, kind, list(server.first_reads)))

    async def _note(self, box: Box, kind: str, reads: list[int]) -> None:
        if kind == "after_start":
            self._usual_start[box.record.image] = reads
        await box.apply(changes.NoteFirstReads(replace(box.record.first_reads, **{kind: reads})))
        self._uploads.request(box)

    async def _advise(self, box: Box, state: FetchState, damage: str) -> None:
        try:
            checker = Checker(await self._archives.current(), read_data=False)
            history = [each for each in await self._catalog.checkpoints(box.id) if not each.is_point]
            whole = [each.id for each in history if await self._is_whole(checker, each)]
        except StorageError:
            del state.advice[damage]
            raise
        mend = "Run `box verify` on any host that has this disk"
        state.advice[damage] = (
            f"{mend}, or restore a checkpoint that is whole: {', '.join(whole[::-1][:MAX_NAMED])}."
            if whole
            else f"{mend}. No checkpoint of {box.name} is whole."
        )

    async def _is_whole(self, checker: Checker, checkpoint: CheckpointRecord) -> bool:
        if checkpoint.snapshot and not self._fills.under(checkpoint.box_id, checkpoint.snapshot):
            return True
        is_stored = self._archives.is_durable(checkpoint)
        return is_stored and not await checker.fault_in(checkpoint.box_id, checkpoint.manifest or "")
