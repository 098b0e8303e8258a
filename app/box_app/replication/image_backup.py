"""Keeps this host's named images in the bucket, and brings back those of a host that is lost."""

import asyncio
from collections.abc import Collection
from functools import partial
from pathlib import Path

import msgspec
from msgspec.structs import replace

from box_app.base.error_mapping import explain
from box_app.base.progress import Progress
from box_app.catalog.records import ImageRecord
from box_app.host.image_library import ImageLibrary
from box_app.replication.archives import Archives
from box_client.types import Problem, Recovered, Verified
from box_storage.archive import disks, leases
from box_storage.archive.archive import Archive
from box_storage.archive.checking import Checker
from box_storage.archive.documents import Content, Images, StoredImage
from box_storage.archive.uploading import upload
from box_storage.errors import Damaged, NewerFormat
from box_storage.threads import opened_in_thread
from box_storage.volumes.extents import FileReader, FileWriter


class ImageBackup:
    def __init__(self, library: ImageLibrary, archives: Archives, progress: Progress, host_id: str) -> None:
        self._library = library
        self._archives = archives
        self._progress = progress
        self._host_id = host_id
        # Those that the bucket has been seen to hold, or that this host has lost and cannot store.
        self._settled: list[ImageRecord] = []
        self._publishing = asyncio.Lock()

    @property
    def changed(self) -> asyncio.Event:
        """Set when the bucket's list falls behind."""
        return self._library.changed

    @property
    def backlog(self) -> int:
        return sum(record not in self._settled for record in self._library.records())

    async def publish(self) -> None:
        """Lists every image at once, and then stores each. After a prune, it checks that they are whole."""
        async with self._publishing:
            archive = await self._archives.current()
            if not (listed := await self._list(archive)):
                return
            while True:
                async with leases.shared(archive) as lease:
                    checker = Checker(archive, read_data=False)
                    unchecked = [name for name in listed if listed[name].generation != lease.generation]
                    for name in unchecked:
                        disk = listed[name].disk
                        if disk is None or await checker.fault_in_contents([disk]):
                            disk = await self._upload(archive, _record(listed[name])) or disk
                        if await lease.admits(contents=[disk] if disk else []):
                            listed[name] = replace(listed[name], disk=disk, generation=lease.generation)
                            await archive.put_images(self._host_id, Images(listed))
                    if not unchecked or await lease.is_undisturbed():
                        self._settled = list(map(_record, listed.values()))
                        return

    async def unlist_removed(self) -> None:
        """For a prune, which does not wait for an upload of an image."""
        if not self._publishing.locked():
            async with self._publishing:
                await self._list(await self._archives.current())

    async def verify(self, archive: Archive, checker: Checker, result: Verified) -> None:
        """The caller holds a lease."""
        for host in await archive.host_ids():
            for name, image in (await _read(archive, host, result.damaged)).items():
                if image.disk and (fault := await checker.fault_in_contents([image.disk])):
                    if host == self._host_id:
                        await self._upload(archive, _record(image))
                    if await checker.fault_in_contents([image.disk]):
                        result.damaged.append(Problem(f"image {name}", fault))
                    else:
                        result.mended.append(f"image {name}")

    async def recover(self, hosts: Collection[str], result: Recovered) -> None:
        """Of several images with one name, the newest."""
        archive = await self._archives.current()
        found = [
            item
            for host in {*hosts} - {self._host_id}
            for item in (await _read(archive, host, result.problems)).items()
        ]
        for name, image in sorted(
            found, key=lambda each: str(each[1].record.get("created_at")), reverse=True
        ):
            try:
                await self._recover(archive, name, image, result)
            except Exception as error:
                result.problems.append(Problem(f"image {name}", str(explain(error))))

    async def take_over(self, hosts: Collection[str]) -> None:
        """Strikes from those hosts' lists what this one now keeps, so that removing an image frees it."""
        archive, here = await self._archives.current(), self._library.records()
        kept = {(record.name, msgspec.to_builtins(record.created_at)) for record in here}
        for host in {*hosts} - {self._host_id}:
            theirs = await _read(archive, host, [])
            left = {
                name: each
                for name, each in theirs.items()
                if (name, each.record.get("created_at")) not in kept
            }
            if left != theirs:
                await self.publish()
                await archive.put_images(host, Images(left))

    async def mention(self, host: str, result: Recovered) -> None:
        """For a recovery of one box, which needs none of them."""
        theirs = await _read(await self._archives.current(), host, [])
        if names := sorted(theirs.keys() - {record.name for record in self._library.records()}):
            result.notes.append(f"`box recover`, with no name, brings its host's images: {', '.join(names)}.")

    async def _recover(self, archive: Archive, name: str, image: StoredImage, result: Recovered) -> None:
        record = replace(_record(image), name=name)
        if present := next((each for each in self._library.records() if each.name == name), None):
            if present.created_at != record.created_at:
                result.notes.append(
                    f"An image {name} was left in the bucket: this host has one of that name."
                )
        elif image.disk is None:
            raise Damaged("It had not reached the bucket. Import or build it again.")
        else:
            with self._progress.reporting() as report:
                report(f"Fetching the image {name}")
                await self._library.adopt(record, partial(download, archive, image.disk))
            result.images.append(name)

    async def _list(self, archive: Archive) -> dict[str, StoredImage]:
        try:
            before = (await archive.images(self._host_id)).images
        except Damaged:
            await archive.put_images(self._host_id, Images(before := {}))
        by_digest = {each.record.get("digest"): each for each in before.values()}
        listed = {
            record.name: replace(
                by_digest.get(record.digest) or StoredImage({}), record=msgspec.to_builtins(record)
            )
            for record in self._library.records()
        }
        if listed != before:
            await archive.put_images(self._host_id, Images(listed))
        return listed

    async def _upload(self, archive: Archive, record: ImageRecord) -> Content | None:
        """None if it has been removed meanwhile."""
        try:
            async with opened_in_thread(FileReader, self._library.file_of(record)) as reader:
                return await upload(archive, reader, None)
        except FileNotFoundError:
            return None


async def _read(archive: Archive, host: str, problems: list[Problem]) -> dict[str, StoredImage]:
    try:
        return (await archive.images(host)).images
    except (Damaged, NewerFormat) as error:
        problems.append(Problem("images", str(error)))
        return {}


async def download(archive: Archive, content: Content, path: Path) -> None:
    with path.open("wb", buffering=0) as file:
        file.truncate(content.size)
        await disks.download(archive, content, FileWriter(file.fileno()))


def _record(image: StoredImage) -> ImageRecord:
    try:
        return msgspec.convert(image.record, ImageRecord)
    except msgspec.ValidationError as error:
        raise Damaged(f"The bucket's record of an image is damaged: {error}") from None
