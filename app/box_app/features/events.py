"""Reads a box's audit trail. That never wakes the box, nor keeps it awake."""

import asyncio
import contextlib
import difflib
import time
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from box_app.audit import kinds
from box_app.audit.trail import PACE, Trail, id_at
from box_app.boxes.box import Box
from box_app.boxes.registry import Registry
from box_app.identity.callers import Caller
from box_app.vms import process_audit
from box_client import units
from box_client.errors import Invalid, NotFound
from box_client.types import MAX_EVENTS, EventPage

MAX_WAIT = 60
# How often a running box is asked for its processes while someone waits for events.
FOLLOW_INTERVAL = 1
COLLECTION_PATIENCE = 2


async def read(
    registry: Registry,
    caller: Caller,
    name: str,
    now: datetime,
    *,
    after: int | None,
    since: str | None,
    wanted: Sequence[str],
    limit: int,
    wait: float,
    deleted: bool,
) -> EventPage:
    """The newest events, or with `after` the oldest of those that follow it."""

    async def page(trails: list[Trail]) -> EventPage:
        oldest = after is not None
        parts = [await trail.read(start, wanted, limit + 1, oldest=oldest) for trail in trails]
        found = sorted((event for part in parts for event in part), key=lambda event: event.id)
        events = found[:limit] if oldest else found[-limit:]
        following = events[-1].id if events else start
        return EventPage(sorted(events, key=lambda event: event.at), following, len(found) > limit)

    _check(wanted, limit, wait)
    start = max(after or 0, 0 if since is None else id_at(_moment(since, now)))
    if deleted:
        if not (trails := await registry.trails.of_deleted(name.lower())):
            raise NotFound(f"This host has no events of a deleted box named {name[:80]!r}.")
        return await page(trails)
    box, deadline = await _find(registry, caller, name), time.monotonic() + wait
    with box.trail.listening() as news:
        while True:
            if box.is_ready and (not wanted or set(wanted) & set(kinds.GUESTS_WORD)):
                collecting = box.spawn("collecting", process_audit.collect(box))
                await asyncio.wait([collecting], timeout=COLLECTION_PATIENCE)
            news.clear()
            found = await page([box.trail])
            if found.events or box.trail.is_closed or (left := deadline - time.monotonic()) <= 0:
                return found
            await asyncio.sleep(PACE)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(min(left, FOLLOW_INTERVAL) if box.running else left):
                    await news.wait()


async def _find(registry: Registry, caller: Caller, name: str) -> Box:
    try:
        return registry.get(name, caller.sees)
    except NotFound:
        if await registry.trails.of_deleted(name.lower()):
            raise NotFound(f"{name} has been deleted. For its events: box events {name} --deleted") from None
        raise


def _check(wanted: Sequence[str], limit: int, wait: float) -> None:
    for kind in wanted:
        if kind not in kinds.LANES:
            close = difflib.get_close_matches(kind[:80], kinds.LANES, n=1)
            hint = f"Did you mean {close[0]}?" if close else f"The kinds are: {', '.join(kinds.LANES)}."
            raise Invalid(f"{kind[:80]!r} is not a kind of event. {hint}")
    if not 1 <= limit <= MAX_EVENTS:
        raise Invalid(f"The limit must be between 1 and {MAX_EVENTS:,}.")
    if not 0 <= wait <= MAX_WAIT:
        raise Invalid(f"The wait must be between 0 and {MAX_WAIT} seconds.")


def _moment(text: str, now: datetime) -> datetime:
    with contextlib.suppress(Invalid, OverflowError):
        return now - timedelta(seconds=units.parse_duration(text))
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise Invalid(
            f"{text[:80]!r} is not a time. Give one such as 2030-01-31T09:00, or 10m for ago."
        ) from None
    return moment.replace(tzinfo=moment.tzinfo or UTC)
