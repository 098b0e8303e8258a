"""One box, as the running service knows it."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Coroutine, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from box_app.audit.kinds import Kind
from box_app.audit.trail import Trail
from box_app.base.tasks import Tasks
from box_app.catalog.catalog import Catalog
from box_app.catalog.records import BoxRecord, CheckpointRecord
from box_client.errors import Displaced, NotFound, TooLarge, Unreachable
from box_client.types import State
from box_hypervisor.driver import MachineFolder, Vm
from box_hypervisor.guest import Guest
from box_hypervisor.guest_messages import Activity
from box_hypervisor.network.address_book import AddressBook
from box_hypervisor.network.relay import Relay
from box_storage.archive.documents import Config

T = TypeVar("T")

DEFAULT_HTTP_PORT = 8080
MAX_CONFIG = 512 * 1024
SIZED_TOGETHER = ("services", "wakes", "before_sleep", "after_wake", "env")
# Seconds until a guest is first asked what it has started: not while it serves whatever woke it.
FIRST_COLLECTION = 2


@dataclass
class SleepHook:
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    is_running: bool = False
    first_asked_at: float | None = None
    # Why it last put the sleep off, and until when that holds.
    excuse: str = ""
    asked_again_at: float = 0


@dataclass
class Running:
    """What lasts as long as one VM process."""

    vm: Vm
    relay: Relay
    out_of_disk: bool = False
    setup_digest: str | None = None
    hook: SleepHook = field(default_factory=SleepHook)
    looked_at: float = field(default_factory=time.monotonic)
    collect_at: float = field(default_factory=lambda: time.monotonic() + FIRST_COLLECTION)
    collecting: asyncio.Lock = field(default_factory=asyncio.Lock)
    # What the guest was last seen doing, and the counters that its rates are measured from.
    jobs: list[str] = field(default_factory=list)
    load: list[str] = field(default_factory=list)
    counters: tuple[float, Activity] | None = None


def check_size(config: Config) -> Config:
    """The policy and secrets have limits of their own, so a box cannot crowd out its owner's rules."""
    own = {name: getattr(config, name) for name in SIZED_TOGETHER}
    if len(msgspec.json.encode(own)) > MAX_CONFIG:
        raise TooLarge("A box's services, wakes, hooks and variables may come to at most 512 KiB.")
    return config


class Box:
    def __init__(
        self, record: BoxRecord, catalog: Catalog, folder: MachineFolder, url: str, trail: Trail
    ) -> None:
        self.id = record.id
        self.name = record.name
        self.record = record
        self.folder = folder
        self.url = url
        self.trail = trail
        self.running: Running | None = None
        # Kept through a sleep, and with it every open terminal.
        self.guest: Guest | None = None
        self.address_book = AddressBook()
        self.is_deleted = record.state == "deleted"
        self.disk_changed = record.changed
        self.init_failed = False
        # Its VM has gone, and the catalog has had no room to say so.
        self.is_halt_unrecorded = False
        # Of timed wakes and hooks, until their end is recorded. Those from before a restart must be found.
        self.awaited_sessions: set[str] = set()
        self.knows_awaited_sessions = False
        self.uses: dict[object, str] = {}
        self.unused = asyncio.Event()
        self.unused.set()
        self.active_at = self.checkpointed_at = time.monotonic()
        self.typed_at = self.retried_at = self.archive_failed_at = float("-inf")
        self.operations = Tasks()
        # The cause of the operation in hand, as the trail gives it.
        self.why = ""
        self.chores = Tasks()
        # Held, outside operations, by whatever adds to or removes from its disks: downloads, merges, tidying.
        self.disk_lock = asyncio.Lock()
        self.committing = asyncio.Lock()
        self.is_returning = False
        # Once the bucket is told of its deletion, any other write to its record would bring it back.
        self.is_buried = False
        self.fetched_at = float("inf")
        self._catalog = catalog
        self._operating = asyncio.Lock()
        self._updating = asyncio.Lock()

    @property
    def state(self) -> State:
        """As callers are told it."""
        state = self.record.state
        return "stopped" if state == "deleted" or self.is_halt_unrecorded else state

    @property
    def is_ready(self) -> bool:
        """Whether the guest takes requests, and no operation is about to change that."""
        connected = self.guest is not None and not self.guest.is_lost
        return connected and self.running is not None and not self.running.out_of_disk and not self.operations

    @property
    def http_port(self) -> int:
        """Where its URL leads."""
        config = self.record.config
        of_services = (service.http_port for service in config.services if service.http_port)
        return config.http_port or next(of_services, DEFAULT_HTTP_PORT)

    def note(self, kind: Kind, /, **details: object) -> None:
        """Adds to the audit trail, in the name of the current caller. Never raises, and never waits."""
        self.trail.note(kind, details)

    def touch(self) -> None:
        self.active_at = time.monotonic()

    def require_present(self) -> None:
        if self.is_deleted:
            raise NotFound(f"The box {self.name} has been deleted.")

    def require_owned(self) -> None:
        if self.record.displaced_by:
            raise Displaced(f"{self.name} is no longer this host's. {self.record.notice}")

    async def operate(self, doing: str, work: Callable[[], Awaitable[T]], why: str = "") -> T:
        """Queues `work` and waits for it. It finishes even if the caller leaves."""
        return await self._outcome(self.queue(doing, work, why))

    def queue(self, doing: str, work: Callable[[], Awaitable[T]], why: str = "") -> asyncio.Task[T]:
        """Runs `work` when no other operation is changing the box."""

        async def in_turn() -> T:
            async with self._operating:
                self.require_present()
                self.why = why or doing
                return await work()

        return self.operations.spawn(in_turn(), doing, box=self.name)

    async def chore(self, doing: str, work: Coroutine[Any, Any, T]) -> T:
        """Runs slow work beside operations. Deleting the box ends it."""
        return await self._outcome(self.chores.spawn(work, doing, box=self.name))

    async def update(self, new_checkpoints: Sequence[CheckpointRecord] = (), **fields: Any) -> None:
        async with self._changing(fields):
            await self._catalog.update_box(self.id, fields, new_checkpoints)

    async def change_config(self, change: Callable[[Config], Config], **fields: Any) -> None:
        async with self._changing(fields):
            fields["config"] = check_size(change(self.record.config))
            await self._catalog.update_box(self.id, fields)

    async def update_around(self, step: Callable[[], Awaitable[None]], **fields: Any) -> None:
        """Commits the fields before the step, and shows them to readers after it."""
        async with self._changing(fields):
            await self._catalog.update_box(self.id, fields)
            await step()

    async def forget(
        self, checkpoints: Collection[str], new_parents: Mapping[str, str | None], **fields: Any
    ) -> None:
        async with self._changing(fields):
            await self._catalog.forget(self.id, checkpoints, new_parents, fields)

    async def leave_host(self, **fields: Any) -> None:
        async with self._changing(fields):
            await self._catalog.disown_local_copies(self.id, fields)

    async def mark_deleted(self, *, purge: bool, changed: bool = False) -> None:
        """`changed` says that its disk has writes which no checkpoint holds."""
        async with self._updating:
            await self._catalog.update_box(self.id, {"state": "deleted", "purge": purge, "changed": changed})
            self.record = replace(self.record, state="deleted", purge=purge, changed=changed)
            self.is_deleted = True

    async def add_last_checkpoint(self, checkpoint: CheckpointRecord, **fields: Any) -> None:
        """The one change that a deleted box takes."""
        async with self._updating:
            await self._catalog.update_box(self.id, fields, [checkpoint])
            self.record = replace(self.record, **fields)

    @contextlib.asynccontextmanager
    async def _changing(self, fields: Mapping[str, Any]) -> AsyncIterator[None]:
        async with self._updating:
            self.require_present()
            yield
            self.record = replace(self.record, **fields)
            if "state" in fields:
                self.is_halt_unrecorded = False

    async def _outcome(self, task: asyncio.Task[T]) -> T:
        await asyncio.wait([task])
        await self.trail.written()
        if task.cancelled():
            self.require_present()
            raise Unreachable("The service is shutting down.")
        return task.result()
