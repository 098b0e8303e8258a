"""How far the bucket is behind each box: the age, in seconds, of the oldest write that it may lack."""

import asyncio
import contextlib
import math

from box_app.boxes.box import Box
from box_app.boxes.registry import Registry
from box_app.boxes.running import Running
from box_app.catalog.catalog import Catalog
from box_app.replication.uploads import Uploads
from box_app.vms.control import HELD_UP, unless_held_up
from box_hypervisor.errors import GuestRefused, HypervisorError

LOOK_DEADLINE = 2
# Nothing shows a change that is only in ext4's open transaction, which it commits after 5 s.
JOURNAL_DELAY = 7
# For all boxes together, which may be asked for often and must not wait long for a VM that hangs.
LOOK_INTERVAL, QUIET_LOOK_INTERVAL, BRIEF_LOOK_DEADLINE = 1, 5, 0.25


class Lags:
    def __init__(self, catalog: Catalog, registry: Registry, uploads: Uploads) -> None:
        self._catalog = catalog
        self._registry = registry
        self._uploads = uploads
        self._looks: dict[Box, asyncio.Task[None]] = {}

    async def of(self, box: Box) -> float:
        if running := box.running:
            with contextlib.suppress(TimeoutError):
                async with box.clock.timeout(LOOK_DEADLINE):
                    await _look(box, running)
        return max(await self._of_checkpoints(box), _of_disk(box))

    async def of_all(self) -> dict[Box, float]:
        """Of those that are behind. The cost does not depend on how many others there are."""
        self._looks = {box: look for box, look in self._looks.items() if not look.done()}
        new = {
            box: box.spawn("look", _look(box, box.running))
            for box in self._registry.awake
            if box.running and box not in self._looks and _is_due_a_look(box, box.running)
        }
        self._looks |= new
        if new:
            await asyncio.wait(new.values(), timeout=BRIEF_LOOK_DEADLINE)
        lags = {box: _of_disk(box) for box in self._registry.active}
        for box_id, backlog in (await self._uploads.backlogs()).items():
            if (box := self._registry.with_id(box_id)) and backlog.since:
                if box in lags:
                    lags[box] = max(await self._of_checkpoints(box), lags[box])
                else:  # After a change of bucket there can be thousands, too many to read one by one.
                    lags[box] = shown((box.clock.now() - backlog.since).total_seconds())
        return {box: lag for box, lag in lags.items() if lag}

    async def _of_checkpoints(self, box: Box) -> float:
        ages = [0.0]
        for each in reversed(await self._catalog.checkpoints(box.id)):
            if self._uploads.is_durable(each):
                break
            since = box.oldest_writes.get(each.id)
            age = (box.clock.now() - each.created_at).total_seconds()
            ages.append(shown(age if since is None else box.clock.monotonic() - since))
        return max(ages)


async def look_at_writes(box: Box, running: Running) -> None:
    writes, asked_at = running.writes, box.clock.monotonic()
    with contextlib.suppress(HypervisorError):
        count = await running.vm.writes()
        if count != writes.count and writes.since is None:
            writes.since = writes.looked_at
        writes.count = count
    writes.looked_at = asked_at


async def _look(box: Box, running: Running) -> None:
    """The guest is asked first, so that what it flushes meanwhile is seen on the disk."""
    writes, asked_at, has_unflushed = running.writes, box.clock.monotonic(), False
    if _of_flushed(box):
        writes.asked_at, writes.unflushed_since = -math.inf, None
        return
    if box.guest and box.is_ready and not box.is_waiting_for_bucket:
        with contextlib.suppress(HypervisorError, GuestRefused, *HELD_UP):
            seen = await unless_held_up(box, box.guest.activity(with_unflushed=True))
            has_unflushed = seen.has_unflushed
            if seen.disk_changed and box.running is running and not box.is_busy:
                box.mark_disk_changed()
    await look_at_writes(box, running)
    is_unbroken = asked_at - writes.asked_at < 2 * QUIET_LOOK_INTERVAL
    since = writes.unflushed_since if is_unbroken and writes.unflushed_since else asked_at
    writes.asked_at, writes.unflushed_since = asked_at, since if has_unflushed else None


def _is_due_a_look(box: Box, running: Running) -> bool:
    writes = running.writes
    was_just_used = box.uses.active_at + JOURNAL_DELAY >= writes.asked_at
    may_have_news = box.uses.doing or was_just_used or writes.unflushed_since
    return box.clock.monotonic() - writes.asked_at >= (
        LOOK_INTERVAL if may_have_news else QUIET_LOOK_INTERVAL
    )


def _of_disk(box: Box) -> float:
    """Of the writes that no snapshot holds. Those in the page cache count from when they were seen."""
    since = box.running.writes.unflushed_since if box.running else None
    return _of_flushed(box) or (shown(box.clock.monotonic() - since) if since else 0)


def _of_flushed(box: Box) -> float:
    if not box.disk_changed:
        return 0
    if box.running is None:
        return shown((box.clock.now() - box.record.rested_at).total_seconds())
    since = box.running.writes.since
    return 0 if since is None else shown(box.clock.monotonic() - since)


def shown(age: float) -> float:
    """Never 0, which means that the bucket has everything."""
    return max(round(age, 1), 0.1)
