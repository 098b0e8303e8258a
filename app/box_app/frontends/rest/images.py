"""Routes for images. All boxes share them, so only an operator changes them."""

from typing import Any

from litestar import Request, delete, get, post, put

from box_app.daemon.service import Service
from box_app.frontends.http.current import asking
from box_client import types

IMAGE = "/v1/images/{image:str}"


@get("/v1/images", needs="read")
async def list_images(service: Service) -> list[types.ImageInfo]:
    return service.images.describe_all()


@put(IMAGE, status_code=201, request_max_body_size=None)
async def import_image(
    service: Service, request: Request[Any, Any, Any], image: str, replace: bool = False
) -> types.ImageInfo:
    """The body is a tar archive, which may be compressed: an OCI layout, from `docker save`, or a root."""
    return await service.importer.upload(image, request.stream(), replace=replace)


@post(f"{IMAGE}/pull")
async def pull_image(service: Service, image: str, data: types.PullImage) -> types.ImageInfo:
    """The service fetches it from a registry, with skopeo."""
    return await service.tasks.finish(service.importer.pull(image, data), "pull")


@post(f"{IMAGE}/build")
async def build_image(service: Service, image: str, data: types.BuildImage) -> types.ImageInfo:
    """From another image or from a box's checkpoint, with any packages and set-up script."""
    return await service.tasks.finish(service.image_builder.build(asking(), image, data), "build")


@delete(IMAGE)
async def remove_image(service: Service, image: str) -> None:
    """The boxes that were made from it carry on."""
    await service.images.remove(image)


ROUTES = [list_images, import_image, pull_image, build_image, remove_image]
