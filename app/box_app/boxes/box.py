"""One box, as the running service knows it.

Its record changes only through `apply`. Work on it is an operation, of which one runs at a time, or a
chore, which runs beside operations.
"""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine
from datetime import datetime
from functools import cached_property, partial
from typing import Any, Final, Protocol, TypeVar

from msgspec.structs import asdict, replace

from box_app.audit.kinds import IN_BOTH, Kind
from box_app.audit.service_trail import ServiceTrail
from box_app.audit.trail import Trail
from box_app.audit.trails import Trails
from box_app.base.clock import Clock
from box_app.base.tasks import Tasks, uninterrupted
from box_app.boxes.changes import Change
from box_app.boxes.lease import Lease
from box_app.boxes.running import AwaitedSessions, Fetching, Running, Uses
from box_app.boxes.states import Transition
from box_app.catalog.catalog import Catalog
from box_app.catalog.records import BoxRecord
from box_app.config.domain import Domain
from box_client.errors import Displaced, NotFound, Unreachable
from box_client.types import Sample, State
from box_hypervisor.driver import MachineFolder
from box_hypervisor.guest import Guest
from box_hypervisor.network.address_book import AddressBook
from box_storage.archive.documents import Network

T = TypeVar("T")

DEFAULT_HTTP_PORT = 8080
MAX_SAMPLES = 240


class ClearedAway(Displaced, NotFound):
    """Work that skips deleted boxes skips this one too, but no caller is told that it was deleted."""


class IllegalChange(Exception):
    """A fault in the service: no request should get this far in the wrong state."""


class Keeper(Protocol):
    """The registry, whose indexes must hear of what happens to a box."""

    host_name: str
    domain: Domain
    lease: Lease
    trails: Trails
    service_trail: ServiceTrail
    before_operation: Callable[["Box"], None]

    def refile(self, box: "Box") -> None: ...

    def has_noted(self, box: "Box") -> None: ...


class Box:
    def __init__(
        self,
        record: BoxRecord,
        catalog: Catalog,
        folder: MachineFolder,
        keeper: Keeper,
        clock: Clock,
    ) -> None:
        self.id: Final = record.id
        self.folder: Final = folder
        self.clock: Final = clock
        # Set while any of its disks has blocks that are only in the bucket.
        self.fetching: Fetching | None = None
        self._keeper = keeper
        self._record = record
        self._catalog = catalog
        self._committing = asyncio.Lock()
        self._disk_changed = record.changed
        self._used_at = record.used_at
        self._checkpointed_at = clock.monotonic()
        self._running: Running | None = None
        self._guest: Guest | None = None
        self._is_halt_unrecorded = self._is_abandoned = self._has_loose_ends = False
        self._operations, self._chores = Tasks(), Tasks()
        self._operating = asyncio.Lock()
        self._why = ""

    # The parts that a box which is only listed never needs

    @cached_property
    def trail(self) -> Trail:
        return self._keeper.trails.of(self.id, partial(self._keeper.has_noted, self))

    @property
    def has_opened_trail(self) -> bool:
        return "trail" in vars(self)

    @cached_property
    def uses(self) -> Uses:
        return Uses(self.clock)

    @cached_property
    def awaited_sessions(self) -> AwaitedSessions:
        return AwaitedSessions()

    @cached_property
    def oldest_writes(self) -> dict[str, float]:
        """By the id of a checkpoint that is not yet durable, when the first write that it adds was made."""
        return {}

    @cached_property
    def samples(self) -> deque[Sample]:
        """Of what it has been using, oldest first."""
        return deque(maxlen=MAX_SAMPLES)

    @cached_property
    def address_book(self) -> AddressBook:
        return AddressBook()

    @cached_property
    def disk_lock(self) -> asyncio.Lock:
        """Held, outside operations, by whatever adds to or removes from its disks, such as a download."""
        return asyncio.Lock()

    # Its record

    @property
    def record(self) -> BoxRecord:
        return self._record

    @property
    def name(self) -> str:
        return self._record.name

    @property
    def url(self) -> str:
        return self._keeper.domain.url_of(self.name)

    @property
    def used_at(self) -> datetime | None:
        """When a caller last needed it running. The catalog hears of it with the box's next change."""
        return self._used_at

    def mark_used(self) -> None:
        self._used_at = self.clock.now().replace(microsecond=0)

    @property
    def state(self) -> State:
        """As callers are told it."""
        state = self._record.state
        return "stopped" if state == "deleted" or self._is_halt_unrecorded else state

    @property
    def is_deleted(self) -> bool:
        return self._is_abandoned or self._record.state == "deleted"

    @property
    def host_name(self) -> str:
        return self._record.displaced_by or self._keeper.host_name

    @property
    def is_leased(self) -> bool:
        return not self._keeper.lease.is_for_good

    @property
    def is_lost(self) -> bool:
        """Whether another host has it now, or has been let take it."""
        return bool(self._record.displaced_by) or self._keeper.lease.has_lost(self.id, self._record.epoch)

    @property
    def network(self) -> Network:
        return self._record.config.network

    @property
    def http_port(self) -> int:
        """Where its URL leads."""
        config = self._record.config
        of_services = (service.http_port for service in config.services if service.http_port)
        return config.http_port or next(of_services, DEFAULT_HTTP_PORT)

    async def apply(self, change: Change, then: Callable[[], Awaitable[None]] | None = None) -> None:
        """Commits the change to the catalog and to memory: to both or to neither, even if it is cancelled.

        `then` runs once the catalog has the change, and before anyone can see it.
        """
        async with self._committing:
            self._require_allowed(change)
            record = replace(change.applied_to(self._record), used_at=self._used_at)
            if isinstance(change, Transition):
                record = replace(record, state=change.target)
            await uninterrupted(self._commit(change, record, then))

    def abandon(self) -> None:
        """For a box whose creation has failed. It counts as deleted at once, for those waiting their turn."""
        self._is_abandoned = True

    def require_present(self) -> None:
        if self.is_deleted and self._record.displaced_by:
            raise ClearedAway(f"{self.name} went to another host while this call was under way.")
        if self.is_deleted:
            raise NotFound(f"The box {self.name} has been deleted.")

    def require_owned(self) -> None:
        if self.is_lost:
            raise Displaced(f"{self.name} is no longer this host's. {self._record.notice or ''}".strip())
        self._keeper.lease.require()

    def may_run(self) -> bool:
        """Asked before every write to the network too, so that nothing escapes a host that was paused."""
        return self._keeper.lease.is_held and not self.is_lost

    def note(self, kind: Kind, /, **details: object) -> None:
        """Adds to the audit trail, in the name of the current actor. Never raises, and never waits."""
        self.trail.note(kind, details)
        if kind in IN_BOTH:
            self._keeper.service_trail.note(kind, {"box": self.name, "id": self.id, **details})

    def dated(self, notice: str) -> str:
        return f"At {self.clock.now():%Y-%m-%d %H:%M} UTC {notice}"

    # Its disk

    @property
    def disk_changed(self) -> bool:
        """Whether it may differ from the parent checkpoint. The catalog hears of it when the box rests."""
        return self._disk_changed

    @property
    def checkpointed_at(self) -> float:
        return self._checkpointed_at

    @property
    def is_waiting_for_bucket(self) -> bool:
        return self.fetching is not None and self.fetching.is_waiting

    def mark_disk_changed(self) -> None:
        self._disk_changed = True
        self._keeper.refile(self)

    # Its VM

    @property
    def running(self) -> Running | None:
        return self._running

    @property
    def guest(self) -> Guest | None:
        """The link to its agent. It is kept through a sleep, and with it every open terminal."""
        return self._guest

    @property
    def is_answering(self) -> bool:
        is_linked = self._guest is not None and not self._guest.is_lost
        running = self._running
        return is_linked and running is not None and not (running.out_of_disk or running.is_half_stopped)

    @property
    def is_ready(self) -> bool:
        """Whether the guest takes requests, and no operation is about to change that."""
        return self.is_answering and not self.is_busy

    @property
    def takes_callers(self) -> bool:
        """Whether a command or a connection can begin without waiting for its turn."""
        running = self._running
        return self.is_answering and (not self.is_busy or (running is not None and running.is_copying_ahead))

    @property
    def is_halt_unrecorded(self) -> bool:
        """Whether its VM has gone, and the catalog has had no room to say so."""
        return self._is_halt_unrecorded

    def attach_vm(self, running: Running) -> None:
        self._running = running
        self._keeper.refile(self)

    def detach_vm(self) -> Running | None:
        running, self._running = self._running, None
        self._keeper.refile(self)
        return running

    def link(self, guest: Guest) -> None:
        self._guest = guest

    def unlink(self) -> None:
        if self._guest:
            self._guest.disconnect()
        self._guest = None

    def mark_halted(self) -> None:
        self._is_halt_unrecorded = True
        self._keeper.refile(self)

    # Work on it

    @property
    def is_busy(self) -> bool:
        """Whether an operation is under way, or waiting its turn."""
        return bool(self._operations)

    @property
    def may_have_processes(self) -> bool:
        """Running or asleep. An operation that is under way may be about to start some."""
        return self.record.machine is not None or self.is_busy

    @property
    def has_chores(self) -> bool:
        return bool(self._chores)

    @property
    def has_loose_ends(self) -> bool:
        """Whether work that failed or was cut short may have left files, since it was last tidied."""
        return self._has_loose_ends

    def mark_tidied(self) -> None:
        self._has_loose_ends = False

    @property
    def why(self) -> str:
        """The cause of the operation in hand, as the trail gives it."""
        return self._why

    async def operate(self, doing: str, work: Callable[[], Awaitable[T]], why: str = "") -> T:
        """Queues an operation and waits for it. It finishes even if the caller leaves."""
        return await self._outcome(self.queue(doing, work, why))

    def queue(self, doing: str, work: Callable[[], Awaitable[T]], why: str = "") -> asyncio.Task[T]:
        """Runs `work` when no other operation is changing the box."""

        async def in_turn() -> T:
            async with self._operating:
                self.require_present()
                self._why = why or doing
                return await work()

        def ended(task: asyncio.Task[T]) -> None:
            self._has_loose_ends |= task.cancelled() or task.exception() is not None
            self._keeper.refile(self)

        self._keeper.before_operation(self)
        (task := self._operations.spawn(in_turn(), doing, box=self.name)).add_done_callback(ended)
        self._keeper.refile(self)
        return task

    async def chore(self, doing: str, work: Coroutine[Any, Any, T]) -> T:
        """Starts a chore and waits for it. It finishes even if the caller leaves."""
        return await self._outcome(self.spawn(doing, work))

    def spawn(self, doing: str, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Starts a chore. Deleting the box ends it."""

        def ended(task: asyncio.Task[T]) -> None:
            self._has_loose_ends |= not task.cancelled() and task.exception() is not None

        (task := self._chores.spawn(work, doing, box=self.name)).add_done_callback(ended)
        return task

    async def end_chores(self, grace: float = 0) -> None:
        self._has_loose_ends |= self.disk_lock.locked()
        await self._chores.close(grace)

    async def end_operations(self, grace: float = 0) -> None:
        await self._operations.close(grace)

    def _require_allowed(self, change: Change) -> None:
        if "deleted" not in (change.sources or ()):
            self.require_present()
        if change.needs_ownership:
            self.require_owned()
        if change.sources is not None and self._record.state not in change.sources:
            raise IllegalChange(f"{type(change).__name__} of {self.name}, which is {self._record.state}")

    async def _commit(
        self, change: Change, record: BoxRecord, then: Callable[[], Awaitable[None]] | None
    ) -> None:
        fields = {
            name: value for name, value in asdict(record).items() if value != getattr(self._record, name)
        }
        await self._catalog.update_box(self.id, fields, change.history())
        try:
            if then:
                await then()
        finally:
            self._record = record
            if change.saves_disk:
                self._disk_changed, self._checkpointed_at = False, self.clock.monotonic()
            self._disk_changed |= record.changed
            if isinstance(change, Transition):
                self._is_halt_unrecorded = False
            self._keeper.refile(self)

    async def _outcome(self, task: asyncio.Task[T]) -> T:
        await asyncio.wait([task])
        await self.trail.written()
        if task.cancelled():
            self.require_present()
            raise Unreachable("The service is shutting down.")
        return task.result()
