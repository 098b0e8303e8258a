"""What the service knows of a box only in memory. It is all found out again after a restart."""

import asyncio
from dataclasses import dataclass, field
from datetime import datetime
from typing import NoReturn, Protocol

from box_app.base.clock import Clock
from box_hypervisor.driver import Vm
from box_hypervisor.guest_messages import Activity
from box_hypervisor.network.relay import Relay
from box_storage.archive.documents import Alarm


class Uses:
    """The commands, transfers and connections that keep a box awake, and when it was last busy."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._open: dict[object, str] = {}
        self._none_open = asyncio.Event()
        self._none_open.set()
        self._active_at, self._typed_at = clock.monotonic(), float("-inf")

    @property
    def doing(self) -> list[str]:
        return list(dict.fromkeys(self._open.values()))

    @property
    def active_at(self) -> float:
        return self._active_at

    @property
    def typed_at(self) -> float:
        return self._typed_at

    def begin(self, key: object, doing: str) -> None:
        self._open[key] = doing
        self._none_open.clear()

    def end(self, key: object) -> None:
        self._open.pop(key, None)
        if not self._open:
            self._none_open.set()
        self.touch()

    def touch(self) -> None:
        """Restarts the idle time."""
        self._active_at = self._clock.monotonic()

    def note_input(self) -> None:
        self._typed_at = self._active_at = self._clock.monotonic()

    async def ended(self) -> None:
        await self._none_open.wait()


@dataclass
class AwaitedSessions:
    """Those of timed wakes and hooks, until their end is recorded."""

    ids: set[str] = field(default_factory=set)
    # Whether those that an earlier service started have been found.
    is_complete: bool = False


class Fetching(Protocol):
    """How it stands with a box that has part of its disk in the bucket."""

    @property
    def fetched(self) -> float: ...

    @property
    def waited_at(self) -> float:
        """When its VM last read from that part, by the system's monotonic clock."""

    @property
    def is_waiting(self) -> bool:
        """Whether a read has gone unanswered for long enough to matter."""

    @property
    def notice(self) -> str | None: ...

    async def reads_answered(self) -> None:
        """Waits for those that are under way."""

    async def give_up(self) -> NoReturn:
        """Raises once a read has waited so long, or so hopelessly, that a caller should be told."""


@dataclass
class Writes:
    """What a VM has written to its disk."""

    looked_at: float
    count: int = 0
    # No write is older than this that no snapshot holds.
    since: float | None = None
    # When the guest was last asked about its page cache, and since when that has held writes.
    asked_at: float = float("-inf")
    unflushed_since: float | None = None


@dataclass
class SleepHook:
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    is_running: bool = False
    first_asked_at: float | None = None
    # Why it last put the sleep off, and until when that holds.
    excuse: str = ""
    asked_again_at: float = float("-inf")


@dataclass
class OwnSchedule:
    """What the guest last said was due."""

    next_job: Alarm | None = None
    read_at: float = float("-inf")
    # The job that is too close for a sleep.
    waits_for: str = ""
    waits_until: datetime | None = None


@dataclass
class Running:
    """What lasts as long as one VM process."""

    vm: Vm
    relay: Relay
    looked_at: float
    # When the guest is next asked what it has started.
    collect_at: float
    writes: Writes
    collecting: asyncio.Lock = field(default_factory=asyncio.Lock)
    out_of_disk: bool = False
    # Whether a stop has ended its processes, and may have got no further for lack of room.
    is_half_stopped: bool = False
    setup_digest: str | None = None
    hook: SleepHook = field(default_factory=SleepHook)
    schedule: OwnSchedule = field(default_factory=OwnSchedule)
    is_dropping_cache: bool = False
    # Whether the operation in hand is only copying its RAM, which no caller need wait for.
    is_copying_ahead: bool = False
    owes_after_wake: bool = False
    # What the guest was last seen doing, and the counters that its rates are measured from.
    jobs: list[str] = field(default_factory=list)
    load: list[str] = field(default_factory=list)
    counters: tuple[float, Activity] | None = None
