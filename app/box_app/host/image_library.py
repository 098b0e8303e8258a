"""The images that boxes can start from. A box links to its image's file or copies it, so any can go."""

import asyncio
import contextlib
import secrets
from collections import Counter
from collections.abc import AsyncIterator, Callable, Collection, Coroutine, Iterable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from msgspec import structs

from box_app.base.error_mapping import HOST_DISK_FULL
from box_app.base.tasks import first_of
from box_app.boxes.validation import valid_name
from box_app.catalog.catalog import Catalog
from box_app.catalog.records import ImageDefaults, ImageRecord
from box_app.host.capacity import Capacity
from box_app.host.vm_files import VmFiles
from box_client.errors import Busy, DiskFull, Invalid, NameTaken, NotFound
from box_client.types import ImageInfo
from box_client.units import format_size
from box_images import debian
from box_images.builder import digest_of, min_disk
from box_storage import durable
from box_storage.archive.documents import Config
from box_storage.threads import to_the_end
from box_storage.volumes.interface import Volumes

# More than is written between two looks, so that work on an image ends before any box must sleep for room.
ROOM_MARGIN, ROOM_INTERVAL = 256 << 20, 0.1

# The other built-in images came after users could give their own those names, and so give way to them.
RESERVED = ("debian", "debian-systemd")

# An image's variables, and its other defaults.
Made = tuple[dict[str, str], ImageDefaults]
# Writes a disk at that path, in a folder of its own.
Making = Callable[[Path], Coroutine[Any, Any, Made]]


class Image(NamedTuple):
    name: str
    min_disk: int
    env: dict[str, str]
    defaults: ImageDefaults
    # None for a built-in one, which may not have been built yet.
    file: Path | None

    @property
    def config(self) -> Config:
        return Config(env=self.env, user=self.defaults.user, workdir=self.defaults.workdir)

    def require_fit(self, disk_size: int) -> None:
        if disk_size < self.min_disk:
            raise Invalid(f"The image {self.name} needs a disk of at least {format_size(self.min_disk)}.")


class ImageLibrary:
    def __init__(
        self, folder: Path, catalog: Catalog, volumes: Volumes, vm_files: VmFiles, capacity: Capacity
    ) -> None:
        self.changed = asyncio.Event()
        self._folder = folder
        self._catalog = catalog
        self._volumes = volumes
        self._vm_files = vm_files
        self._capacity = capacity
        self._records: dict[str, ImageRecord] = {}
        self._being_made: set[str] = set()
        self._in_use: Counter[Path | None] = Counter()
        self._changing = asyncio.Lock()

    async def load(self) -> None:
        self._records = {record.name: record for record in await self._catalog.images()}
        for path in self._folder.glob(f"*{durable.PARTIAL_SUFFIX}"):
            await asyncio.to_thread(durable.remove_folder, path)
        for path in self._folder.glob("image-*"):
            self._drop_if_unused(path)

    def records(self) -> list[ImageRecord]:
        return list(self._records.values())

    def describe_all(self) -> list[ImageInfo]:
        return describe_all(self.records())

    @contextlib.contextmanager
    def using(self, name: str) -> Iterator[Image]:
        """It stays as it is for the block, even if it is removed or replaced."""
        if record := self._records.get(name := name.lower()):
            image = Image(name, record.min_disk, record.env, record.defaults, self.file_of(record))
        elif recipe := debian.IMAGES.get(name):
            image = Image(name, min_disk(name), {}, ImageDefaults(user=recipe.user), None)
        else:
            raise Invalid(not_found(name, self._records))
        with self._holding(image.file):
            yield image

    async def new_head(self, image: Image, volume: str, disk_size: int) -> str:
        return await self._volumes.from_image(volume, await self.file_for(image, disk_size))

    async def file_for(self, image: Image, disk_size: int) -> Path:
        """It is named for its content."""
        image.require_fit(disk_size)
        if image.file and not image.file.exists():
            raise NotFound(f"The file of the image {image.name} has gone. Make it again, with --replace.")
        return image.file or await self._vm_files.image(image.name, disk_size)

    def available(self, name: str, *, replace: bool) -> str:
        if (name := valid_name(name)) in RESERVED:
            raise NameTaken(f"{name} is a built-in image. Pick another name.")
        if name in self._being_made:
            raise Busy(f"The image {name} is being made already.")
        if name in self._records and not replace:
            raise NameTaken(f"There is already an image named {name}. Pick another name, or add --replace.")
        return name

    async def add(self, name: str, source: str, make: Making, *, replace: bool) -> ImageInfo:
        """If this fails, an image of that name stays as it was."""
        async with self._workspace(name := self.available(name, replace=replace)) as disk:
            env, defaults = await first_of(self._run_out_of_room(), make(disk))
            digest, status = await to_the_end(digest_of, disk), disk.stat()
            record = ImageRecord(
                name, digest, source, status.st_size, status.st_blocks * 512, env, datetime.now(UTC), defaults
            )
            await self._keep(record, disk)
        return _describe(record)

    async def adopt(self, record: ImageRecord, fetch: Callable[[Path], Coroutine[Any, Any, None]]) -> None:
        """One that another host made."""
        async with self._workspace(self.available(record.name, replace=False)) as disk:
            await first_of(self._run_out_of_room(), fetch(disk))
            # Its holes, which the digest covers, lie elsewhere after a download.
            await self._keep(structs.replace(record, digest=await to_the_end(digest_of, disk)), disk)

    async def remove(self, name: str) -> None:
        require_removable(name := name.lower(), self._records)
        await asyncio.shield(self._set(name, None))

    async def _keep(self, record: ImageRecord, disk: Path) -> None:
        disk.chmod(0o444)
        with self._holding(file := self.file_of(record)):
            await to_the_end(durable.publish, disk, file)
            await asyncio.shield(self._set(record.name, record))

    async def _set(self, name: str, record: ImageRecord | None) -> None:
        with self._holding(self.file_of(record) if record else None):
            async with self._changing:
                await self._catalog.set_image(name, record)
                previous = self._records.pop(name, None)
                self._records |= {name: record} if record else {}
        self.changed.set()
        if previous:
            self._drop_if_unused(self.file_of(previous))

    @contextlib.asynccontextmanager
    async def _workspace(self, name: str) -> AsyncIterator[Path]:
        folder = self._folder / f"{secrets.token_hex(8)}{durable.PARTIAL_SUFFIX}"
        folder.mkdir(mode=0o700)
        self._being_made.add(name)
        try:
            yield folder / "disk"
        finally:
            self._being_made.remove(name)
            await to_the_end(durable.remove_folder, folder)

    async def _run_out_of_room(self) -> NoReturn:
        while self._capacity.disk_left() > ROOM_MARGIN:
            await asyncio.sleep(ROOM_INTERVAL)
        raise DiskFull(HOST_DISK_FULL)

    @contextlib.contextmanager
    def _holding(self, file: Path | None) -> Iterator[None]:
        self._in_use[file] += 1
        try:
            yield
        finally:
            self._in_use -= Counter([file])
            if file:
                self._drop_if_unused(file)

    def _drop_if_unused(self, file: Path) -> None:
        if not self._in_use[file] and file not in map(self.file_of, self._records.values()):
            file.unlink(missing_ok=True)

    def file_of(self, record: ImageRecord) -> Path:
        return self._folder / f"image-{record.digest}"


def is_built_in(name: str) -> bool:
    return name.lower() in debian.IMAGES


def require_removable(name: str, present: Collection[str]) -> None:
    if name in present:
        return
    if is_built_in(name):
        raise Invalid(f"{name} is built in, and cannot be removed.")
    raise NotFound(not_found(name, present))


def not_found(name: str, present: Iterable[str]) -> str:
    names = list(dict.fromkeys([*debian.IMAGES, *sorted(present)]))
    return f"There is no image {name[:80]!r}. The images are: {', '.join(names[:50])}."


def describe_all(records: Iterable[ImageRecord]) -> list[ImageInfo]:
    own = {record.name: _describe(record) for record in sorted(records, key=lambda record: record.name)}
    built_in = [name for name in debian.IMAGES if name not in own]
    return [*(ImageInfo(name, "built in", min_disk(name), None, None) for name in built_in), *own.values()]


def _describe(record: ImageRecord) -> ImageInfo:
    return ImageInfo(record.name, record.source, record.min_disk, record.size, record.created_at)
