"""One box's events: noted in memory at once, and written out soon after."""

import asyncio
import contextlib
import contextvars
import heapq
import itertools
import os
import re
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import ClassVar, NamedTuple

import msgspec
import structlog

from box_app.audit import kinds, segments
from box_app.audit.actor import Actor, current_actor
from box_app.audit.details import fitted
from box_app.base.clock import Clock
from box_client.types import Event

# Seconds between writes. A lane takes half a file's worth in that time, which bounds what a flood costs.
PACE = 0.25
RETRY_INTERVAL = 5
# How long a caller waits for its events, so that a stalled disk does not stop commands.
WRITE_PATIENCE = 2
LOGIN_LENGTH = 3600
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

log = structlog.get_logger()
_decoder = msgspec.json.Decoder(Event)


def id_at(moment: datetime) -> int:
    return (moment - EPOCH) // timedelta(microseconds=1)


def is_by(event: Event, text: str) -> bool:
    """Whether the text is among the words that say who caused it. Every event matches an empty one."""
    words = rf"(?<![\w-]){re.escape(text)}(?![\w-])"
    return (
        not text
        or re.search(words, f"{event.by or ''} {event.details.get('for', '')}", re.IGNORECASE) is not None
    )


class Lane(NamedTuple):
    last_id: int
    lines: bytes


class Trail:
    """At rest it holds no file, task or event."""

    lanes: ClassVar[Mapping[str, str]] = kinds.LANES
    most_recent: ClassVar[int] = 32

    def __init__(self, folder: Path, clock: Clock, on_news: Callable[[], None] | None = None) -> None:
        self.folder = folder
        self._clock = clock
        self._on_news = on_news
        self.last_id = 0
        self._waiting: dict[str, bytearray] = {}
        self._unsynced: set[str] = set()
        self._dropped: Counter[str] = Counter()
        self._quiet_until: dict[int, float] = {}
        self._writer: asyncio.Task[None] | None = None
        self._files = asyncio.Lock()
        self._listeners: set[asyncio.Event] = set()
        self.is_closed = False

    def note(self, kind: str, details: Mapping[str, object], seconds_ago: float = 0) -> None:
        """Never raises, and never waits."""
        try:
            lane, by = self.lanes[kind], None
            if kind not in kinds.UNATTRIBUTED:
                by = (actor := current_actor()).label
                lane += self._lane_suffix(actor)
                if actor.credential and kind not in ("login", "denied"):  # Outlasts what they then do.
                    self.note_unless_recent("login", {}, LOGIN_LENGTH)
            if self._dropped[lane] or not self._has_room(lane):
                self._dropped[lane] += 1
            else:
                self._add(lane, kind, by, details, seconds_ago)
        except Exception:
            log.exception("an event could not be noted", kind=kind)

    def note_unless_recent(self, kind: str, details: Mapping[str, object], seconds: float) -> None:
        """For what one caller does over and over."""
        key, now = hash((kind, current_actor().label, *details.values())), self._clock.monotonic()
        if now >= self._quiet_until.get(key, now):
            self._quiet_until[key] = now + seconds
            if len(self._quiet_until) > self.most_recent:
                del self._quiet_until[next(iter(self._quiet_until))]
            self.note(kind, details)

    def note_dropped(self, kind: str, count: int) -> None:
        """For events of the guest's that never got this far."""
        if count:
            self._dropped[lane := self.lanes[kind]] += count
            if self._has_room(lane):
                self._count_dropped([lane])

    async def written(self) -> None:
        """Waits until what a token or key has done is in the files. A box's own calls keep to the pace."""
        actor = current_actor()
        if self._waiting and actor.credential and not (actor.is_inside or self.is_closed):
            await asyncio.wait([asyncio.create_task(self._write())], timeout=WRITE_PATIENCE)

    async def read(
        self, after: int, wanted: Collection[str], limit: int, *, oldest: bool, by: str = ""
    ) -> list[Event]:
        """The newest events with ids above `after`, or the oldest of them. In order either way."""

        def gather(waiting: dict[str, bytes]) -> list[Event]:
            names = segments.names(self.folder) | set(waiting)
            if wanted:
                of_kinds = {self.lanes[kind] for kind in wanted}
                names = {name for name in names if name.partition("-")[0] in of_kinds}
            in_lanes = (self._newest_first(name, waiting) for name in names)
            merged = heapq.merge(*(_decoded(each, after) for each in in_lanes), key=lambda each: -each.id)
            matching = (event for event in merged if not wanted or event.kind in (*wanted, kinds.DROPPED))
            found = (event for event in matching if is_by(event, by))
            return list(deque(found, limit) if oldest else itertools.islice(found, limit))[::-1]

        async with self._files:
            return await asyncio.to_thread(gather, self._copy_of_waiting())

    async def export(self, known: Mapping[str, int]) -> dict[str, Lane]:
        """The whole of each lane whose newest event is not the known one."""

        def gather(waiting: dict[str, bytes]) -> dict[str, Lane]:
            found = {}
            for name in segments.names(self.folder) | set(waiting):
                newest = next(_decoded(self._newest_first(name, waiting), 0), None)
                if newest and newest.id != known.get(name):
                    lines = [line + b"\n" for line in self._newest_first(name, waiting) if line]
                    found[name] = Lane(newest.id, b"".join(reversed(lines)))
            return found

        async with self._files:
            return await asyncio.to_thread(gather, self._copy_of_waiting())

    async def merge(self, lane: str, lines: bytes) -> None:
        """Adds events that another host noted."""

        def merge() -> None:
            both = itertools.chain(lines.split(b"\n"), segments.newest_first(self.folder, lane))
            events = {event.id: line for line in both for event in _decoded([line], 0)}
            segments.replace(self.folder, lane, [events[each] for each in sorted(events)])

        async with self._files:
            await asyncio.to_thread(merge)

    @contextlib.contextmanager
    def listening(self) -> Iterator[asyncio.Event]:
        """Set whenever there is something new, or never will be again."""
        self._listeners.add(news := asyncio.Event())
        try:
            yield news
        finally:
            self._listeners.remove(news)

    async def close(self) -> None:
        """Writes out what it can. Nothing that is noted later is kept."""
        self.is_closed = True
        async with self._files:  # Not in the middle of a write.
            if self._writer:
                self._writer.cancel()
        for _ in range(2):  # The second is for the counts of what was dropped.
            if self._waiting or self._dropped:
                await self._write()
        await self._sync()
        for news in self._listeners:
            news.set()

    async def move(self, folder: Path) -> None:
        """If it can. The folder's time is then that of the move."""
        async with self._files:
            with contextlib.suppress(OSError):
                self.folder = self.folder.rename(folder)
                os.utime(folder)

    def _lane_suffix(self, actor: Actor) -> str:
        """A box can cause events too, by a call or through a timer, so it gets lanes of its own."""
        return "-unasked" if actor.label is None else "-inside" if actor.is_inside else ""

    def _add(
        self, lane: str, kind: str, by: str | None, details: Mapping[str, object], seconds_ago: float = 0
    ) -> None:
        self.last_id = max(self.last_id + 1, id_at(self._clock.now()))
        event = Event(
            id=self.last_id,
            at=EPOCH + timedelta(microseconds=self.last_id) - timedelta(seconds=seconds_ago),
            kind=kind,
            by=by and str(fitted({"by": by})["by"]),
            source="guest" if kind in kinds.GUESTS_WORD else "host",
            details=fitted(details),
        )
        line = msgspec.json.encode(event) + b"\n"
        self._waiting.setdefault(lane, bytearray()).extend(line)
        self._write_soon()
        if self._on_news:
            self._on_news()
        for news in self._listeners:
            news.set()

    def _newest_first(self, lane: str, waiting: Mapping[str, bytes]) -> Iterator[bytes]:
        yield from reversed(waiting.get(lane, b"").split(b"\n"))
        yield from segments.newest_first(self.folder, lane)

    def _has_room(self, lane: str) -> bool:
        return len(self._waiting.get(lane, b"")) < segments.file_size(lane) // 2

    def _write_soon(self) -> None:
        if self._writer is None and not self.is_closed:
            self._writer = asyncio.create_task(self._keep_writing(), context=contextvars.Context())

    async def _keep_writing(self) -> None:
        try:
            while self._waiting or self._dropped or self._unsynced:
                is_written = await self._write()
                await self._sync()
                await asyncio.sleep(PACE if is_written else RETRY_INTERVAL)
        finally:
            self._writer = None

    async def _write(self) -> bool:
        """What the disk has no room for goes on waiting."""

        def write(waiting: dict[str, bytes]) -> dict[str, int]:
            written = {}
            for lane, lines in waiting.items():
                with contextlib.suppress(OSError):
                    segments.append(self.folder, lane, lines)
                    written[lane] = len(lines)
            return written

        async with self._files:
            written = await asyncio.to_thread(write, waiting := self._copy_of_waiting())
            self._unsynced |= written.keys()
            for lane, size in written.items():
                del self._waiting[lane][:size]
                if not self._waiting[lane]:
                    del self._waiting[lane]
        self._count_dropped(lane for lane in self._dropped if lane in written or lane not in waiting)
        return len(written) == len(waiting)

    async def _sync(self) -> None:
        """Outside the lock, so that no caller waits for the disk."""
        unsynced, self._unsynced = self._unsynced, set()
        if unsynced:
            await asyncio.to_thread(segments.sync, self.folder, unsynced)

    def _count_dropped(self, in_lanes: Iterable[str]) -> None:
        for lane in list(in_lanes):
            self._add(lane, kinds.DROPPED, None, {"lane": lane, "count": self._dropped.pop(lane)})

    def _copy_of_waiting(self) -> dict[str, bytes]:
        return {lane: bytes(lines) for lane, lines in self._waiting.items()}


def _decoded(lines: Iterable[bytes], after: int) -> Iterator[Event]:
    for line in lines:
        try:
            event = _decoder.decode(line)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            continue
        if event.id <= after:
            return
        yield event
