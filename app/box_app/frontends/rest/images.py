"""Routes for images. All boxes share them, so only an operator changes them."""

from typing import Any

from litestar import Request, delete, get, post, put
from litestar.params import FromPath, FromQuery, JSONBody

from box_app.facade.images import ImageCalls
from box_app.frontends.http.dependencies import CallerDep, FacadeDep
from box_client import types

IMAGE = "/v1/images/{image:str}"


@get("/v1/images", needs=ImageCalls.list_all)
async def list_images(facade: FacadeDep, caller: CallerDep) -> list[types.ImageInfo]:
    return await facade.images.list_all(caller)


@put(IMAGE, status_code=201, request_max_body_size=None, needs=ImageCalls.upload)
async def import_image(
    facade: FacadeDep,
    caller: CallerDep,
    request: Request[Any, Any, Any],
    image: FromPath[str],
    replace: FromQuery[bool] = False,
) -> types.ImageInfo:
    """The body is a tar archive, which may be compressed: an OCI layout, from `docker save`, or a root."""
    return await facade.images.upload(caller, image, request.stream(), replace=replace)


@post(f"{IMAGE}/pull", needs=ImageCalls.pull)
async def pull_image(
    facade: FacadeDep, caller: CallerDep, image: FromPath[str], data: JSONBody[types.PullImage]
) -> types.ImageInfo:
    """The service fetches it from a registry, with skopeo."""
    return await facade.images.pull(caller, image, data)


@post(f"{IMAGE}/build", needs=ImageCalls.build)
async def build_image(
    facade: FacadeDep, caller: CallerDep, image: FromPath[str], data: JSONBody[types.BuildImage]
) -> types.ImageInfo:
    """From another image or from a box's checkpoint, with any packages and set-up script."""
    return await facade.images.build(caller, image, data)


@delete(IMAGE, needs=ImageCalls.remove)
async def remove_image(facade: FacadeDep, caller: CallerDep, image: FromPath[str]) -> None:
    """The boxes that were made from it carry on."""
    await facade.images.remove(caller, image)


ROUTES = [list_images, import_image, pull_image, build_image, remove_image]
