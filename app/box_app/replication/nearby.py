"""Finds a stored disk's chunks on this host. Whatever it finds is checked against its digest."""

import asyncio
import contextlib
import itertools
from collections.abc import Iterable

from box_app.boxes.registry import Registry
from box_app.catalog.catalog import Catalog
from box_app.host.vm_files import VmFiles
from box_storage.archive import disks
from box_storage.archive.archive import Archive
from box_storage.archive.blobs import CHUNK_SIZE
from box_storage.archive.chunk_maps import ChunkMap
from box_storage.errors import VolumeError
from box_storage.single_flight import SingleFlight
from box_storage.threads import opened_in_thread, to_the_end
from box_storage.volumes.extents import FileReader
from box_storage.volumes.interface import Editor, SnapshotReader
from box_storage.volumes.lazy import LazyVolumes

# Each of the likely ones costs a read and a hash for every chunk that none of them has.
MAX_LIKELY_BOXES, MAX_BOXES_SEARCHED, MAX_BOXES_OPEN = 6, 50, 64
# Any of these may go at any moment, and none is needed.
GONE = (OSError, VolumeError)


def holds(
    archive: Archive, disk: SnapshotReader | Editor, index: int, entry: bytes, length: int
) -> bytes | None:
    """The chunk, if the disk has it there. Blocks."""
    with contextlib.suppress(*GONE):
        if index * CHUNK_SIZE + length <= disk.size:
            data = disk.read(index * CHUNK_SIZE, length)
            return data if len(data) == length and disks.entry_of(archive, data) == entry else None
    return None


class Nearby:
    """It looks where the catalog last saw the chunk, and at the same place in images and likely boxes."""

    def __init__(
        self,
        catalog: Catalog,
        registry: Registry,
        volumes: LazyVolumes,
        vm_files: VmFiles,
        chunks: ChunkMap,
        relatives: Iterable[str],
    ) -> None:
        self._catalog = catalog
        self._registry = registry
        self._volumes = volumes
        self._vm_files = vm_files
        self._chunks = chunks
        self._relatives = list(relatives)
        self._likely: list[SnapshotReader] | None = None
        self._boxes: dict[str, SnapshotReader | None] = {}
        self._places: dict[int, dict[bytes, tuple[str, int]]] = {}  # By page.
        self._opening = SingleFlight[object, None]()
        self._opened = contextlib.AsyncExitStack()

    async def find(self, archive: Archive, index: int, entry: bytes) -> bytes | None:
        def search(places: list[tuple[SnapshotReader, int]]) -> bytes | None:
            return next(filter(None, (holds(archive, disk, at, entry, length) for disk, at in places)), None)

        length, page = self._chunks.length_of(index), index // disks.CHUNKS_PER_PAGE
        if self._likely is None:
            await self._opening.run(None, self._open_likely)
        if page not in self._places:
            await self._opening.run(page, lambda: self._look_up(page))
        places = [(disk, index) for disk in self._likely or ()]
        if (place := self._places[page].get(entry)) and (disk := await self._disk_of(place[0])):
            places = list(dict.fromkeys([(disk, place[1]), *places]))
        places = [
            (disk, at) for disk, at in places if not disk.is_hole(at * CHUNK_SIZE, at * CHUNK_SIZE + length)
        ]
        return await to_the_end(search, places) if places else None

    async def close(self) -> None:
        await self._opening.close()
        await self._opened.aclose()

    async def _look_up(self, page: int) -> None:
        entries = filter(None, map(self._chunks.known, self._chunks.stored(page)))
        self._places[page] = await self._catalog.hints.places_of(entries)

    async def _open_likely(self) -> None:
        likely: list[SnapshotReader] = []
        for path in await asyncio.to_thread(self._vm_files.images):
            with contextlib.suppress(*GONE):
                likely.append(await self._opened.enter_async_context(opened_in_thread(FileReader, path)))
        awake = sorted(self._registry.awake, key=lambda box: -box.uses.active_at)
        resting = itertools.islice(self._registry.resting(latest_first=True), MAX_BOXES_SEARCHED)
        boxes = dict.fromkeys([*filter(None, map(self._registry.with_id, self._relatives)), *awake, *resting])
        here = [box.id for box in boxes if box.record.head and box.record.parent]
        found = await asyncio.gather(*map(self._disk_of, here[:MAX_LIKELY_BOXES]))
        self._likely = [*likely, *filter(None, found)]

    async def _disk_of(self, box_id: str) -> SnapshotReader | None:
        """Its newest checkpoint that is whole on this host."""

        async def open_disk() -> None:
            snapshots = [each.snapshot for each in await self._catalog.checkpoints(box_id) if each.snapshot]
            disk = None
            with contextlib.suppress(*GONE):
                whole = (each for each in reversed(snapshots) if not self._volumes.stub_under(box_id, each))
                if snapshot := next(whole, None):
                    disk = await self._opened.enter_async_context(self._volumes.peek(box_id, snapshot))
            self._boxes[box_id] = disk

        if box_id not in self._boxes and sum(map(bool, self._boxes.values())) < MAX_BOXES_OPEN:
            await self._opening.run(box_id, open_disk)
        return self._boxes.get(box_id)
