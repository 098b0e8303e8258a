"""Reads audit trails. That never wakes a box, nor keeps it awake."""

import asyncio
import contextlib
import difflib
import time
from collections.abc import Collection, Sequence
from datetime import UTC, datetime, timedelta
from typing import NamedTuple, Protocol

from box_app.audit import kinds
from box_app.audit.trail import PACE, id_at
from box_app.boxes.box import Box
from box_app.boxes.registry import Registry
from box_app.identity.callers import Caller
from box_app.vms import process_audit
from box_client import units
from box_client.errors import Invalid, NotFound
from box_client.types import MAX_EVENTS, Event, EventPage

MAX_WAIT = 60
# How often a running box is asked for its processes while someone waits for events.
FOLLOW_INTERVAL = 1
COLLECTION_PATIENCE = 2


class Query(NamedTuple):
    """For the newest events, or with `after` for the oldest of those that follow it."""

    after: int | None = None
    since: str | None = None
    kinds: Sequence[str] = ()
    by: str = ""
    limit: int = 1000
    # Seconds to wait for an event, if there is none.
    wait: float = 0


class Source(Protocol):
    async def read(
        self, after: int, wanted: Collection[str], limit: int, *, oldest: bool, by: str = ""
    ) -> list[Event]: ...


async def of_box(
    registry: Registry, caller: Caller, name: str, query: Query, now: datetime, *, deleted: bool
) -> EventPage:
    start = _start(query, kinds.LANES, now)
    if deleted:
        if not (trails := await registry.trails.of_deleted(name.lower())):
            raise NotFound(f"This host has no events of a deleted box named {name[:80]!r}.")
        return await _page(trails, start, query)
    box, deadline = await _find(registry, caller, name), time.monotonic() + query.wait
    with box.trail.listening() as news:
        while True:
            if box.is_ready and (not query.kinds or set(query.kinds) & set(kinds.GUESTS_WORD)):
                collecting = box.spawn("collecting", process_audit.collect(box))
                await asyncio.wait([collecting], timeout=COLLECTION_PATIENCE)
            news.clear()
            found = await _page([box.trail], start, query)
            if found.events or box.trail.is_closed or (left := deadline - time.monotonic()) <= 0:
                return found
            await asyncio.sleep(PACE)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(min(left, FOLLOW_INTERVAL) if box.running else left):
                    await news.wait()


async def of_service(source: Source, query: Query, now: datetime) -> EventPage:
    start, deadline = _start(query, kinds.SERVICE_LANES, now), time.monotonic() + query.wait
    while not (found := await _page([source], start, query)).events and time.monotonic() < deadline:
        await asyncio.sleep(min(FOLLOW_INTERVAL, deadline - time.monotonic()))
    return found


async def _page(sources: Sequence[Source], start: int, query: Query) -> EventPage:
    oldest, limit = query.after is not None, query.limit
    parts = [await each.read(start, query.kinds, limit + 1, oldest=oldest, by=query.by) for each in sources]
    found = sorted((event for part in parts for event in part), key=lambda event: event.id)
    events = found[:limit] if oldest else found[-limit:]
    following = events[-1].id if events else start
    return EventPage(sorted(events, key=lambda event: event.at), following, len(found) > limit)


async def _find(registry: Registry, caller: Caller, name: str) -> Box:
    try:
        return registry.get(name, caller.sees)
    except NotFound:
        if await registry.trails.of_deleted(name.lower()):
            raise NotFound(f"{name} has been deleted. For its events: box events {name} --deleted") from None
        raise


def _start(query: Query, known: Collection[str], now: datetime) -> int:
    """The id after which it reads. Raises if the query is bad."""
    for kind in query.kinds:
        if kind not in known:
            close = difflib.get_close_matches(kind[:80], known, n=1)
            hint = f"Did you mean {close[0]}?" if close else f"The kinds are: {', '.join(known)}."
            raise Invalid(f"{kind[:80]!r} is not a kind of event. {hint}")
    if not 1 <= query.limit <= MAX_EVENTS:
        raise Invalid(f"The limit must be between 1 and {MAX_EVENTS:,}.")
    if not 0 <= query.wait <= MAX_WAIT:
        raise Invalid(f"The wait must be between 0 and {MAX_WAIT} seconds.")
    return max(query.after or 0, 0 if query.since is None else id_at(_moment(query.since, now)))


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
