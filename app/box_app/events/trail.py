"""One box's events: noted in memory at once, and written out soon after."""

import asyncio
import contextlib
import contextvars
import heapq
import itertools
import time
from collections import Counter, deque
from collections.abc import Collection, Iterable, Iterator, Mapping
from datetime import UTC, datetime, timedelta
from pathlib import Path

import msgspec
import structlog

from box_app.callers import current
from box_app.events import kinds, lanes
from box_app.events.details import fitted
from box_client.types import Event

# For each lane. With the pace, it also bounds what a flood can make the host write.
MAX_WAITING = 256 * 1024
PACE = 0.25
RETRY_INTERVAL = 5
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

log = structlog.get_logger()
_decoder = msgspec.json.Decoder(Event)


def id_at(moment: datetime) -> int:
    return (moment - EPOCH) // timedelta(microseconds=1)


class Trail:
    """At rest it holds no file, task or event."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._last_id = 0
        self._waiting: dict[str, bytearray] = {}
        self._dropped: Counter[str] = Counter()
        self._writer: asyncio.Task[None] | None = None
        self._files = asyncio.Lock()
        self._listeners: set[asyncio.Event] = set()
        self._is_closed = False

    def note(self, kind: str, details: Mapping[str, object]) -> None:
        """Never raises, and never waits."""
        try:
            lane, by = kinds.LANES[kind], None
            if kind not in kinds.UNATTRIBUTED:
                by = caller.label if (caller := current.get()) else None
                # A box can cause these too, by a call or through a timer, so it gets lanes of its own.
                lane += "-unasked" if caller is None else "-inside" if caller.inside else ""
            if self._dropped[lane] or len(self._waiting.get(lane, b"")) >= MAX_WAITING:
                self._dropped[lane] += 1
            else:
                self._add(lane, kind, by, details)
        except Exception:
            log.exception("an event could not be noted", kind=kind)

    def note_dropped(self, kind: str, count: int) -> None:
        """For events of the guest's that never got this far."""
        if count:
            self._dropped[kinds.LANES[kind]] += count
            self._write_soon()

    async def read(self, after: int, wanted: Collection[str], limit: int, *, oldest: bool) -> list[Event]:
        """The newest events with ids above `after`, or the oldest of them. In order either way."""

        def gather(waiting: dict[str, bytes]) -> list[Event]:
            names = lanes.names(self.folder) | set(waiting)
            if wanted and kinds.DROPPED not in wanted:
                of_kinds = {kinds.LANES[kind] for kind in wanted}
                names = {name for name in names if name.partition("-")[0] in of_kinds}
            in_lanes = (
                itertools.chain(
                    reversed(waiting.get(name, b"").split(b"\n")), lanes.newest_first(self.folder, name)
                )
                for name in names
            )
            merged = heapq.merge(*(_decoded(each, after) for each in in_lanes), key=lambda each: -each.id)
            found = (event for event in merged if not wanted or event.kind in wanted)
            return list(deque(found, limit) if oldest else itertools.islice(found, limit))[::-1]

        async with self._files:
            return await asyncio.to_thread(gather, self._copy_of_waiting())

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
        self._is_closed = True
        if self._writer:
            async with self._files:  # Not in the middle of a write.
                if self._writer:
                    self._writer.cancel()
            if await self._write() and self._waiting:  # The counts of what was dropped.
                await self._write()
        for news in self._listeners:
            news.set()

    def _add(self, lane: str, kind: str, by: str | None, details: Mapping[str, object]) -> None:
        self._last_id = max(self._last_id + 1, time.time_ns() // 1000)
        event = Event(
            id=self._last_id,
            at=EPOCH + timedelta(microseconds=self._last_id),
            kind=kind,
            by=by and str(fitted({"by": by})["by"]),
            source="guest" if kind in kinds.GUESTS_WORD else "host",
            details=fitted(details),
        )
        line = msgspec.json.encode(event) + b"\n"
        self._waiting.setdefault(lane, bytearray()).extend(line)
        self._write_soon()
        for news in self._listeners:
            news.set()

    def _write_soon(self) -> None:
        if self._writer is None and not self._is_closed:
            self._writer = asyncio.create_task(self._keep_writing(), context=contextvars.Context())

    async def _keep_writing(self) -> None:
        try:
            while self._waiting or self._dropped:
                await asyncio.sleep(PACE if await self._write() else RETRY_INTERVAL)
        finally:
            self._writer = None

    async def _write(self) -> bool:
        """What the disk has no room for goes on waiting."""

        def write(waiting: dict[str, bytes]) -> dict[str, int]:
            written = {}
            for lane, lines in waiting.items():
                with contextlib.suppress(OSError):
                    lanes.append(self.folder, lane, lines)
                    written[lane] = len(lines)
            return written

        async with self._files:
            written = await asyncio.to_thread(write, waiting := self._copy_of_waiting())
            for lane, size in written.items():
                del self._waiting[lane][:size]
                if not self._waiting[lane]:
                    del self._waiting[lane]
        for lane in [lane for lane in self._dropped if lane in written or lane not in waiting]:
            self._add(lane, kinds.DROPPED, None, {"lane": lane, "count": self._dropped.pop(lane)})
        return len(written) == len(waiting)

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
