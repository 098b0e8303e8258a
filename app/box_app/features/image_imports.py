"""Images from archives and from registries."""

import asyncio
import contextlib
from collections.abc import AsyncIterable, Iterator
from pathlib import Path

from box_app.base.progress import Progress
from box_app.boxes import validation
from box_app.catalog.records import ImageDefaults
from box_app.host.image_library import ImageLibrary, Made
from box_client.errors import BuildFailed, Invalid, TooLarge
from box_client.types import ImageInfo, PullImage
from box_images.errors import BadArchive, BuildError
from box_images.importing import programs
from box_images.importing.spool import MAX_SIZE
from box_images.programs import BUILD_DEADLINE
from box_storage.threads import to_the_end


class Importer:
    def __init__(self, library: ImageLibrary, progress: Progress) -> None:
        self._library = library
        self._progress = progress
        # Each can take much of the host's memory.
        self._converting = asyncio.Lock()

    async def upload(self, name: str, content: AsyncIterable[bytes], *, replace: bool) -> ImageInfo:
        async def make(disk: Path) -> Made:
            with (archive := disk.with_name("archive")).open("wb") as file:
                async for data in content:
                    if file.tell() + len(data) > MAX_SIZE:
                        raise TooLarge(f"An archive may be at most {MAX_SIZE >> 30} GiB.")
                    await to_the_end(file.write, data)
            return await self._convert(name, archive, disk)

        return await self._library.add(name, "an archive", make, replace=replace)

    async def pull(self, name: str, request: PullImage) -> ImageInfo:
        async def make(disk: Path) -> Made:
            archive = disk.with_name("archive")
            with self._progress.reporting() as report, _explained():
                report(f"Fetching {request.reference}")
                async with asyncio.timeout(BUILD_DEADLINE):
                    await programs.pull(request.reference, archive, insecure=request.insecure)
            return await self._convert(name, archive, disk)

        return await self._library.add(name, request.reference, make, replace=request.replace)

    async def _convert(self, name: str, archive: Path, disk: Path) -> Made:
        with self._progress.reporting() as report, _explained():
            report(f"Unpacking the image {name}")
            async with self._converting, asyncio.timeout(BUILD_DEADLINE):
                found = await programs.convert(archive, disk)
        return validation.valid_env(found.env), ImageDefaults(found.user, found.workdir, found.command)


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except BadArchive as error:
        raise Invalid(str(error)) from None
    except BuildError as error:
        raise BuildFailed(str(error)) from None
    except TimeoutError:
        raise BuildFailed("The import did not finish in an hour.") from None
