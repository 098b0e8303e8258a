"""Images. All boxes share them, so only an operator changes them."""

from collections.abc import AsyncIterable
from dataclasses import dataclass

from box_app.base.tasks import Tasks
from box_app.facade.guard import Calls, on_host
from box_app.facade.types import Caller
from box_app.features.image_builds import ImageBuilder
from box_app.features.image_imports import Importer
from box_app.host.image_library import ImageLibrary
from box_client.types import BuildImage, ImageInfo, PullImage


@dataclass(frozen=True)
class ImageCalls(Calls):
    _tasks: Tasks
    _library: ImageLibrary
    _importer: Importer
    _builder: ImageBuilder

    @on_host("read")
    async def list_all(self, caller: Caller) -> list[ImageInfo]:
        return self._library.describe_all()

    @on_host("operator")
    async def upload(
        self, caller: Caller, image: str, archive: AsyncIterable[bytes], *, replace: bool
    ) -> ImageInfo:
        return await self._importer.upload(image, archive, replace=replace)

    @on_host("operator")
    async def pull(self, caller: Caller, image: str, request: PullImage) -> ImageInfo:
        return await self._tasks.finish(self._importer.pull(image, request), "pull")

    @on_host("operator")
    async def build(self, caller: Caller, image: str, request: BuildImage) -> ImageInfo:
        return await self._tasks.finish(self._builder.build(caller, image, request), "build")

    @on_host("operator")
    async def remove(self, caller: Caller, image: str) -> None:
        await self._library.remove(image)
