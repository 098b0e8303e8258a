"""The boxes of this host, by name."""

import contextlib
import difflib
from collections.abc import Iterable, Iterator, Sequence

from box_app.audit.trails import Trails
from box_app.boxes.box import Box
from box_app.catalog.catalog import Catalog
from box_app.catalog.records import BoxRecord, CheckpointRecord
from box_app.config.domain import Domain
from box_app.config.home import Home
from box_app.identity import callers
from box_client.errors import NameTaken, NotFound
from box_hypervisor.driver import MachineFolder


class Registry:
    def __init__(self, catalog: Catalog, home: Home, domain: Domain) -> None:
        self._domain = domain
        self._catalog = catalog
        self._home = home
        self.trails = Trails(home.events)
        self._by_name: dict[str, Box] = {}
        self._reserved: set[str] = set()

    def __iter__(self) -> Iterator[Box]:
        return iter(list(self._by_name.values()))

    async def load(self) -> list[Box]:
        """Returns every box in the catalog, deleted ones too."""
        boxes = [self._box(record) for record in await self._catalog.boxes()]
        self._keep_in_order(box for box in boxes if not box.is_deleted)
        return boxes

    def find(self, name: str) -> Box | None:
        return self._by_name.get(name.lower())

    def get(self, name: str) -> Box:
        if box := self.find(name):
            return box
        close = difflib.get_close_matches(name.lower()[:80], [box.name for box in callers.visible(self)], n=1)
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
        """The caller has reserved the name."""
        await self._catalog.add_box(record, checkpoints)
        self.trails.take_back(record.id, record.name)
        self._keep_in_order([*self, box := self._box(record)])
        return box

    def discard(self, box: Box) -> None:
        if self._by_name.get(box.name) is box:
            del self._by_name[box.name]

    def _keep_in_order(self, boxes: Iterable[Box]) -> None:
        self._by_name = {box.name: box for box in sorted(boxes, key=lambda box: box.name)}

    def _box(self, record: BoxRecord) -> Box:
        folder = MachineFolder(self._home.machines / record.id)
        return Box(record, self._catalog, folder, self._domain.url_of(record.name), self.trails.of(record.id))
