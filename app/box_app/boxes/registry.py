"""The boxes of this host, by name."""

import contextlib
import difflib
from collections.abc import Callable, Iterable, Iterator, Sequence

from box_app.audit.trails import Trails
from box_app.base.clock import Clock
from box_app.base.tasks import uninterrupted
from box_app.boxes.box import Box
from box_app.catalog.catalog import Catalog
from box_app.catalog.records import BoxRecord, CheckpointRecord
from box_app.config.domain import Domain
from box_app.config.home import Home
from box_client.errors import NameTaken, NotFound
from box_hypervisor.driver import MachineFolder
from box_storage.archive.documents import Config


class Registry:
    def __init__(self, catalog: Catalog, home: Home, domain: Domain, clock: Clock) -> None:
        self.trails = Trails(home.events, clock)
        self._domain = domain
        self._catalog = catalog
        self._home = home
        self._clock = clock
        self._by_name: dict[str, Box] = {}
        self._reserved: set[str] = set()
        self._lingering: dict[str, Box] = {}

    def __iter__(self) -> Iterator[Box]:
        return iter(list(self._by_name.values()))

    async def load(self) -> list[Box]:
        """Returns every box in the catalog, deleted ones too."""
        boxes = [self._box(record) for record in await self._catalog.boxes()]
        self._keep_in_order(box for box in boxes if not box.is_deleted)
        return boxes

    def owned(self) -> list[Box]:
        """Those whose history in the bucket is this host's to write."""
        return [box for box in self if not box.record.displaced_by and box.record.intent != "create"]

    def find(self, name: str) -> Box | None:
        return self._by_name.get(name.lower())

    def get(self, name: str, may_suggest: Callable[[str], bool] = lambda name: False) -> Box:
        """`may_suggest` says which other names the error may give away."""
        if box := self.find(name):
            return box
        close = difflib.get_close_matches(name.lower()[:80], filter(may_suggest, self._by_name), n=1)
        hint = f"Did you mean {close[0]}?" if close else "`box list` shows the boxes."
        raise NotFound(f"There is no box named {name[:80]!r}. {hint}")

    @contextlib.contextmanager
    def reserving(self, name: str) -> Iterator[None]:
        if name in self._by_name or name in self._reserved:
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
                self._keep_in_order([*self, self._box(record)])
        return self._by_name[record.name]

    def discard(self, box: Box) -> None:
        if self._by_name.get(box.name) is box:
            del self._by_name[box.name]

    @property
    def lingering(self) -> list[Box]:
        """Deleted boxes whose disks stay on this host until the bucket has their last checkpoints."""
        return list(self._lingering.values())

    def start_lingering(self, box: Box) -> None:
        self._lingering[box.id] = box

    def stop_lingering(self, box: Box) -> None:
        self._lingering.pop(box.id, None)

    def configs(self) -> list[Config]:
        """Of every box that is still on this host, even if it only lingers."""
        return [box.record.config for box in (*self, *self.lingering)]

    def _keep_in_order(self, boxes: Iterable[Box]) -> None:
        self._by_name = {box.name: box for box in sorted(boxes, key=lambda box: box.name)}

    def _box(self, record: BoxRecord) -> Box:
        folder, url = MachineFolder(self._home.machines / record.id), self._domain.url_of(record.name)
        return Box(record, self._catalog, folder, url, self.trails.of(record.id), self._clock)
