"""Images. All boxes share them, so only an operator changes them."""

from collections.abc import AsyncIterable, Awaitable, Callable
from dataclasses import dataclass
from functools import partial

from box_app.base.tasks import Tasks
from box_app.facade.guard import Calls, on_host
from box_app.facade.types import Caller, messages
from box_app.features.image_builds import ImageBuilder
from box_app.features.image_imports import Importer
from box_app.fleet.parts import Fleet
from box_app.host.image_library import ImageLibrary
from box_client.types import BuildImage, ImageInfo, PullImage


@dataclass(frozen=True)
class ImageCalls(Calls):
    _tasks: Tasks
    _library: ImageLibrary
    _importer: Importer
    _builder: ImageBuilder
    _fleet: Fleet | None

    @on_host("read")
    async def list_all(self, caller: Caller) -> list[ImageInfo]:
        return await self._fleet.images.describe_all() if self._fleet else self._library.describe_all()

    @on_host("operator")
    async def upload(
        self, caller: Caller, image: str, archive: AsyncIterable[bytes], *, replace: bool
    ) -> ImageInfo:
        uploading = partial(self._importer.upload, image, archive, replace=replace)
        return await self._make("imported", image, replace, uploading)

    @on_host("operator")
    async def pull(self, caller: Caller, image: str, request: PullImage) -> ImageInfo:
        pulling = self._make("pulled", image, request.replace, partial(self._importer.pull, image, request))
        return await self._tasks.finish(pulling, "pull")

    @on_host("operator")
    async def build(self, caller: Caller, image: str, request: BuildImage) -> ImageInfo:
        async def build() -> ImageInfo:
            if self._fleet and request.image:
                await self._fleet.images.fetch(request.image)
            building = self._make(
                "built", image, request.replace, partial(self._builder.build, caller, image, request)
            )
            return await self._tasks.finish(building, "build")

        if self._fleet and request.source:
            source, there = request.source.partition("@")[0], messages.Build(image, request)
            return await self._fleet.dispatcher.beside(source, caller, there, ImageInfo, build)
        return await build()

    @on_host("operator")
    async def remove(self, caller: Caller, image: str) -> None:
        removing = (self._fleet.images if self._fleet else self._library).remove(image)
        noted = self._guard.trail.recording(removing, "image", lambda _: {"action": "removed", "name": image})
        await self._tasks.finish(noted, "removing an image")

    async def _make(
        self, action: str, image: str, replace: bool, making: Callable[[], Awaitable[ImageInfo]]
    ) -> ImageInfo:
        async def make() -> ImageInfo:
            made = await making()
            await self._guard.trail.record("image", action=action, name=made.name, source=made.source)
            return made

        if self._fleet is None:
            return await make()
        with self._fleet.images.making(image, replace=replace):
            await self._fleet.images.require_available(image, replace=replace)
            made = await make()
            await self._fleet.images.share(made.name)
        return made
