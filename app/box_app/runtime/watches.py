"""Watches on folders. The box's agent holds them, so they last as long as its processes."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from box_app.boxes.box import Box
from box_app.runtime.entries import checked
from box_app.runtime.guests import Guests
from box_client.errors import NotFound, VmFailed
from box_client.types import FileChange, FileChanges, StartWatch, WatchInfo
from box_hypervisor.guest import ANSWER_DEADLINE

WATCHING = "its files are being watched"


@contextlib.asynccontextmanager
async def started(guests: Guests, box: Box, request: StartWatch, *, held: bool) -> AsyncIterator[WatchInfo]:
    """One that is `held` ends with the block, even if the box is asleep by then."""
    box.note("transfer", action="watch", user=request.user, path=checked(request.path))
    async with guests.use(box, WATCHING) as guest:
        channel, watch = await guest.start_watch(request.path, request.user, request.recursive, held=held)
        with contextlib.closing(channel):
            yield WatchInfo(watch.id, watch.path)


async def read(guests: Guests, box: Box, watch: str, wait: float) -> FileChanges:
    _require_processes(box, watch)
    try:
        async with guests.use(box, WATCHING) as guest, asyncio.timeout(wait + ANSWER_DEADLINE):
            found = await guest.read_watch(watch, wait)
    except TimeoutError:
        raise VmFailed(f"{box.name} did not answer in time. It may have been put to sleep.") from None
    changes = [FileChange(each.kind, each.name) for each in found.changes]
    return FileChanges(found.path, changes, found.more, found.lost)


async def stop(guests: Guests, box: Box, watch: str) -> None:
    _require_processes(box, watch)
    async with guests.use(box, WATCHING) as guest:
        await guest.stop_watch(watch)


def _require_processes(box: Box, watch: str) -> None:
    if not box.may_have_processes:
        raise NotFound(f"{box.name} has no watch {watch[:80]!r}. It has been stopped, which ends them all.")
