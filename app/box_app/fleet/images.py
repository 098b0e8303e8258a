"""The fleet's images. One is in the bucket before it is listed, and a host fetches it when it needs it."""

import asyncio
import contextlib
from collections.abc import Iterator
from functools import partial

import msgspec
from msgspec import Struct

from box_app.base.progress import Progress
from box_app.catalog.catalog import Catalog
from box_app.catalog.records import ImageRecord
from box_app.fleet.tables.replica import Replica
from box_app.host import image_library
from box_app.host.image_library import ImageLibrary
from box_app.replication.archives import Archives
from box_app.replication.image_backup import ImageBackup, download
from box_client.errors import BucketFailed, Busy, Invalid, NameTaken
from box_client.types import ImageInfo
from box_storage.archive.archive import images_key
from box_storage.archive.documents import Content, Images, StoredImage
from box_storage.single_flight import SingleFlight

# The catalog's fact that says, by name, when each image was made that this host has seen the fleet list.
# One of those that the fleet no longer lists has been removed, and any other is yet to be shared.
SEEN = "fleet_images"


class SharedImage(Struct, frozen=True):
    record: ImageRecord
    disk: Content


class FleetImages:
    def __init__(
        self,
        host_id: str,
        replica: Replica,
        catalog: Catalog,
        library: ImageLibrary,
        backup: ImageBackup,
        archives: Archives,
        progress: Progress,
    ) -> None:
        self._host_id = host_id
        self._replica = replica
        self._catalog = catalog
        self._library = library
        self._backup = backup
        self._archives = archives
        self._progress = progress
        self._shared: dict[str, SharedImage] = {}
        self._fetching = SingleFlight[str, None]()
        self._turn = asyncio.Lock()
        # By name, of those that are being made here: whether it may take the place of another.
        self._may_replace: dict[str, bool] = {}
        replica.follow(self._follow)

    @property
    def held(self) -> list[str]:
        """The names of those that this host has."""
        return [record.name for record in self._library.records() if self._is_listed(record)]

    async def describe_all(self) -> list[ImageInfo]:
        await self._replica.catch_up()
        return image_library.describe_all([image.record for image in self._shared.values()])

    @contextlib.contextmanager
    def making(self, name: str, *, replace: bool) -> Iterator[None]:
        if (name := name.lower()) in self._may_replace:
            raise Busy(f"The image {name} is being made already.")
        self._may_replace[name] = replace
        try:
            yield
        finally:
            del self._may_replace[name]

    async def require_available(self, name: str, *, replace: bool) -> None:
        await self._replica.refresh()
        if name.lower() in self._shared and not replace:
            raise _taken(name.lower())
        await self.reconcile()

    async def share(self, name: str) -> None:
        """One that has just been made. Raises if another host has made one of that name meanwhile."""
        async with self._turn:
            for record in self._library.records():
                if record.name == name:
                    await self._share(record)
                    await self._note_seen(record, await self._seen())

    async def require_known(self, name: str) -> ImageRecord | None:
        """None for a built-in one."""
        if name.lower() in image_library.RESERVED:
            return None
        await self._replica.catch_up()
        if image := self._shared.get(name.lower()):
            return image.record
        if image_library.is_built_in(name):
            return None
        raise Invalid(image_library.not_found(name, self._shared))

    async def fetch(self, name: str) -> None:
        """Afterwards this host's library has the image as the fleet lists it."""
        record = await self.require_known(name)
        while record and not any(_is_same(record, own) for own in self._library.records()):
            await self._fetching.run(record.name, partial(self._download, self._shared[record.name]))
            record = await self.require_known(name)
        if record is None and any(own.name == name.lower() for own in self._library.records()):
            await self.reconcile()  # A copy of one that the fleet has removed would hide the built-in one.

    async def remove(self, name: str) -> None:
        await self._replica.refresh()
        image_library.require_removable(name := name.lower(), self._shared)
        await self._replica.change({("image", name): None})
        await self._pin(name, None)
        await self.reconcile()

    async def reconcile(self) -> None:
        """Shares the images that were made here, and drops those that the fleet has removed or replaced."""
        async with self._turn:
            seen = await self._seen() if self._library.records() else {}
            for record in self._library.records():
                if record.name in self._may_replace and seen.get(record.name) != str(record.created_at):
                    continue
                if seen.get(record.name) != str(record.created_at):
                    await self._share(record)
                    await self._note_seen(record, seen)
                elif not self._is_listed(record) and record in self._library.records():
                    await self._library.remove(record.name)

    async def close(self) -> None:
        await self._fetching.close()

    async def _share(self, record: ImageRecord) -> None:
        await self._backup.publish()
        stored = (await (await self._archives.current()).images(self._host_id)).images.get(record.name)
        if stored is None or stored.disk is None or stored.record.get("digest") != record.digest:
            raise BucketFailed(f"The image {record.name} changed while it was being stored. Try again.")

        await self._replica.refresh()

        def require_new(present: object) -> None:
            if present and not (self._may_replace.get(record.name) or self._is_listed(record)):
                raise _taken(record.name)

        try:
            await self._replica.change(
                {("image", record.name): SharedImage(record, stored.disk)}, require_new
            )
        except NameTaken:
            await self._library.remove(record.name)
            raise
        await self._pin(record.name, stored)

    async def _pin(self, name: str, stored: StoredImage | None) -> None:
        """The fleet has a list in the bucket as a host does, so that an image outlasts every host's copy."""

        def change(present: Images | None) -> Images:
            others = {each: image for each, image in (present or Images()).images.items() if each != name}
            return Images(others | ({name: stored} if stored else {}))

        await (await self._archives.current()).update(images_key(self._replica.fleet_id), Images, change)

    async def _download(self, image: SharedImage) -> None:
        archive = await self._archives.current()
        with self._progress.reporting() as report:
            report(f"Fetching the image {image.record.name}")
            async with self._turn:
                # First, or a copy of an earlier image of that name would pass for one that was made here.
                if any(own.name == image.record.name for own in self._library.records()):
                    await self._library.remove(image.record.name)
                await self._note_seen(image.record, await self._seen())
                await self._library.adopt(image.record, partial(download, archive, image.disk))

    async def _seen(self) -> dict[str, str]:
        return msgspec.json.decode(await self._catalog.fact(SEEN) or "{}", type=dict[str, str])

    async def _note_seen(self, record: ImageRecord, seen: dict[str, str]) -> None:
        if seen.get(record.name) != str(record.created_at):
            seen[record.name] = str(record.created_at)
            await self._catalog.set_fact(SEEN, msgspec.json.encode(seen).decode())

    def _is_listed(self, record: ImageRecord) -> bool:
        return record.name in self._shared and _is_same(record, self._shared[record.name].record)

    def _follow(self) -> None:
        self._shared = self._replica.all("image", SharedImage)


def _taken(name: str) -> NameTaken:
    return NameTaken(f"There is already an image named {name}. Pick another name, or add --replace.")


def _is_same(one: ImageRecord, other: ImageRecord) -> bool:
    """Not by digest, which changes with a download."""
    return (one.name, one.created_at) == (other.name, other.created_at)
