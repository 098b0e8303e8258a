"""The boxes of this host, by name.

Nearly all of them rest. Such a box stays an undecoded row until someone asks for it, and indexes name the
others, so that nothing which happens often has to walk them all.
"""

import contextlib
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from datetime import datetime
from typing import get_args

from box_app.audit.service_trail import ServiceTrail
from box_app.audit.trails import Trails
from box_app.base.clock import Clock
from box_app.base.tasks import uninterrupted
from box_app.boxes.box import Box
from box_app.boxes.lease import Lease
from box_app.boxes.names import Names, Span, Timeline, spans
from box_app.catalog.catalog import Catalog
from box_app.catalog.records import BoxRecord, CheckpointRecord
from box_app.catalog.rows import BoxRows
from box_app.config.domain import Domain
from box_app.config.home import Home
from box_client.errors import NameTaken, NotFound
from box_client.types import State
from box_hypervisor.driver import MachineFolder
from box_storage.archive.documents import Config


class Registry:
    def __init__(
        self, catalog: Catalog, home: Home, domain: Domain, clock: Clock, host_name: str, lease: Lease
    ) -> None:
        self.host_name = host_name
        self.lease = lease
        self.trails = Trails(home.events, clock)
        self.service_trail = ServiceTrail(home.service_events, clock)
        # Boxes whose trails may have events that the bucket lacks. Whoever stores those takes them out.
        self.noted: set[Box] = set()
        # The ids of the boxes that an earlier service left. Whoever takes charge of one takes it out.
        self.unadopted: set[str] = set()
        # Called as any operation is queued. One that it queues itself goes first.
        self.before_operation: Callable[[Box], None] = lambda box: None
        self._followers: list[Callable[[Box], None]] = []
        self.domain = domain
        self._catalog = catalog
        self._home = home
        self._clock = clock
        self._reserved: set[str] = set()
        self._lingering: dict[str, Box] = {}
        self._rows = BoxRows()
        self._loaded: dict[str, Box] = {}
        self._name_of: dict[str, str] = {}
        self._states: dict[str, State] = {}
        self._names = Names()
        self._in_state = {state: Names() for state in get_args(State)}
        self._rested, self._wakes, self._timeouts = Timeline(), Timeline(), Timeline()
        self._active: dict[str, Box] = {}
        self._displaced: dict[str, Box] = {}

    async def load(self) -> list[Box]:
        """Returns the boxes that do more than rest, deleted ones too."""
        self._rows, records = await self._catalog.resting_and_other_boxes()
        self._name_of, self._states = self._rows.names_by_id(), self._rows.states()
        self._names = Names(self._states)
        for state in self._in_state:
            self._in_state[state] = Names([name for name, its in self._states.items() if its == state])
        self._rested, self._wakes = Timeline(self._rows.rested_here_at()), Timeline(self._rows.first_wakes())
        self._timeouts = Timeline(self._rows.timeouts())
        boxes = [self.unlisted(record) for record in sorted(records, key=lambda record: record.name)]
        for box in boxes:
            if not box.is_deleted:
                self._enter(box)
        self.unadopted = set(self._name_of)
        return boxes

    def follow(self, follower: Callable[[Box], None]) -> None:
        """It is given each box that comes, goes or may have changed."""
        self._followers.append(follower)

    # One box

    def find(self, name: str) -> Box | None:
        name = name.lower()
        if name not in self._loaded and (record := self._rows.take(name)):
            self._loaded[name] = self.unlisted(record)
        return self._loaded.get(name)

    def with_id(self, box_id: str | None) -> Box | None:
        return self.find(self._name_of[box_id]) if box_id in self._name_of else None

    def get(self, name: str, may_suggest: Callable[[str], bool] = lambda name: False) -> Box:
        """`may_suggest` says which other names the error may give away."""
        if box := self.find(name):
            return box
        close = self._names.closest(name.lower()[:80], self._states, may_suggest)
        hint = f"Did you mean {close}?" if close else "`box list` shows the boxes."
        raise NotFound(f"There is no box named {name[:80]!r}. {hint}")

    # Some boxes, at a cost that does not depend on how many others there are

    @property
    def active(self) -> list[Box]:
        """Those that have a VM, an operation, an intent, or writes that no checkpoint holds."""
        return list(self._active.values())

    @property
    def awake(self) -> list[Box]:
        """Those that have a VM."""
        return [box for box in self._active.values() if box.running]

    @property
    def displaced(self) -> list[Box]:
        return [self._displaced[name] for name in sorted(self._displaced)]

    def due_to_wake(self, now: datetime) -> list[Box]:
        return list(self._named(self._wakes.until(now)))

    def timed_out(self, now: datetime) -> Iterator[Box]:
        """Those that are to be deleted or paused. The longest overdue is first."""
        return self._named(self._timeouts.until(now))

    def resting(self, *, latest_first: bool = False) -> Iterator[Box]:
        """This host's own that are asleep or stopped, by when they last ran. Do not wait while iterating."""
        return self._named(reversed(self._rested) if latest_first else self._rested)

    def within(self, wanted: Sequence[Span], limit: int | None = None) -> Iterator[Box]:
        """By name. One that is deleted while the caller iterates is left out."""
        return self._named(self._names.within(wanted, limit))

    def names(self, wanted: Sequence[Span], limit: int, state: State | None = None) -> list[str]:
        return (self._in_state[state] if state else self._names).within(wanted, limit)

    def labels_of(self, name: str) -> list[str]:
        """A resting box stays undecoded."""
        return box.record.config.labels if (box := self._loaded.get(name)) else self._rows.labels(name)

    def sizes(self, wanted: Sequence[Span]) -> Iterator[tuple[int, int]]:
        """The memory and disk of each. A resting box stays undecoded."""
        for name in self._names.within(wanted, None):
            box = self._loaded.get(name)
            yield (box.record.memory, box.record.disk) if box else self._rows.size(name)

    def is_of_e2b(self, name: str) -> bool:
        box = self._loaded.get(name)
        return box.record.config.e2b is not None if box else self._rows.is_of_e2b(name)

    def count(self, wanted: Sequence[Span]) -> dict[State, int]:
        """Of each state that any is in."""
        return {state: count for state, names in self._in_state.items() if (count := names.count(wanted))}

    # All boxes

    def __iter__(self) -> Iterator[Box]:
        return self.within(spans())

    def owned(self) -> Iterator[Box]:
        """Those whose history in the bucket is this host's to write."""
        return (box for box in self if not box.record.displaced_by and box.record.intent != "create")

    @property
    def ids(self) -> Collection[str]:
        return self._name_of.keys()

    @property
    def loaded(self) -> list[Box]:
        """All that this service has had anything to do with."""
        return list(self._loaded.values())

    def configs_with_secrets(self) -> Iterator[Config]:
        """Of every box that may have any and is still on this host, even if it only lingers."""
        for box in (*self._loaded.values(), *self.lingering):
            yield box.record.config
        yield from self._rows.configs_with_secrets()

    # Coming and going

    @contextlib.contextmanager
    def reserving(self, name: str) -> Iterator[None]:
        if name in self._states or name in self._reserved:
            raise NameTaken(f"There is already a box named {name}. Pick another name, or delete that one.")
        self._reserved.add(name)
        try:
            yield
        finally:
            self._reserved.remove(name)

    async def add(self, record: BoxRecord, checkpoints: Sequence[CheckpointRecord] = ()) -> Box:
        """The caller has reserved the name. An operation that it queues at once is the box's first."""
        has_row = False

        async def add_row() -> None:
            nonlocal has_row
            await self._catalog.add_box(record, checkpoints)
            has_row = True

        try:
            await uninterrupted(add_row())
        finally:
            if has_row:  # In the caller's own task, so that nobody can get in between.
                self.trails.take_back(record.id, record.name)
                self._enter(box := self.unlisted(record))
                self.noted.add(box)
        return self._loaded[record.name]

    def discard(self, box: Box) -> None:
        if self._holds(box):
            self._take_out(box)
            self.noted.discard(box)
            self.unadopted.discard(box.id)  # A recovery may bring the id back.
            for follower in self._followers:
                follower(box)

    @property
    def lingering(self) -> list[Box]:
        """Deleted boxes whose disks stay on this host until the bucket has their last checkpoints."""
        return list(self._lingering.values())

    def start_lingering(self, box: Box) -> None:
        self._lingering[box.id] = box

    def stop_lingering(self, box: Box) -> None:
        self._lingering.pop(box.id, None)

    # What a box tells its keeper

    def refile(self, box: Box) -> None:
        if not self._holds(box):
            return
        name, record = box.name, box.record
        if name != self._name_of[box.id]:
            self._take_out(box)
            return self._enter(box)
        if (before := self._states.get(name)) != box.state:
            if before:
                self._in_state[before].remove(name)
            self._in_state[box.state].add(name)
            self._states[name] = box.state
        is_own = not record.displaced_by
        is_resting = is_own and record.state in ("asleep", "stopped")
        self._rested.set(name, record.rested_at if is_resting else None)
        self._wakes.set(name, record.config.first_wake_at if is_own else None)
        self._timeouts.set(name, record.config.times_out_at if is_own else None)
        if box.running or box.is_busy or box.disk_changed or record.state == "running" or record.intent:
            self._active[name] = box
        else:
            self._active.pop(name, None)
        if not is_own:
            self._displaced[name] = box
        for follower in self._followers:
            follower(box)

    def has_noted(self, box: Box) -> None:
        if self._holds(box):
            self.noted.add(box)

    def _holds(self, box: Box) -> bool:
        return self._loaded.get(self._name_of.get(box.id, "")) is box

    def _take_out(self, box: Box) -> None:
        """From under the name that it was filed by."""
        del self._loaded[name := self._name_of.pop(box.id)]
        self._names.remove(name)
        self._in_state[self._states.pop(name)].remove(name)
        for timeline in (self._rested, self._wakes, self._timeouts):
            timeline.set(name, None)
        self._active.pop(name, None)
        self._displaced.pop(name, None)

    def _enter(self, box: Box) -> None:
        self._loaded[box.name], self._name_of[box.id] = box, box.name
        self._names.add(box.name)
        self.refile(box)

    def _named(self, names: Iterable[str]) -> Iterator[Box]:
        return filter(None, map(self.find, names))

    def unlisted(self, record: BoxRecord) -> Box:
        """A box that this registry does not hold, or not yet."""
        return Box(record, self._catalog, MachineFolder(self._home.machines / record.id), self, self._clock)
