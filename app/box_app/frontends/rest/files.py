"""Routes for a box's files. A relative path starts in the user's home folder."""

from typing import Any

from litestar import Request, get, put
from litestar.params import FromPath, FromQuery
from litestar.response import Stream

from box_app.facade.files import FileCalls
from box_app.facade.types import mode_bits
from box_app.frontends.http.dependencies import CallerDep, FacadeDep
from box_app.frontends.http.streaming import BYTES, stream_from
from box_app.frontends.rest.boxes import BOX
from box_client.types import FileInfo

TAR = "application/x-tar"


@get(f"{BOX}/stat", needs=FileCalls.stat)
async def stat(
    facade: FacadeDep,
    caller: CallerDep,
    name: FromPath[str],
    path: FromQuery[str],
    user: FromQuery[str | None] = None,
    checkpoint: FromQuery[str | None] = None,
) -> FileInfo:
    return await facade.files.stat(caller, name, path, user, checkpoint)


@get(f"{BOX}/files", media_type=BYTES, needs=FileCalls.read)
async def read_file(
    facade: FacadeDep,
    caller: CallerDep,
    name: FromPath[str],
    path: FromQuery[str],
    user: FromQuery[str | None] = None,
    checkpoint: FromQuery[str | None] = None,
) -> Stream:
    """With `checkpoint`, the file as it was then. That does not wake the box."""
    return await stream_from(facade.files.read(caller, name, path, user, checkpoint), BYTES)


@put(f"{BOX}/files", request_max_body_size=None, needs=FileCalls.write)
async def write_file(
    facade: FacadeDep,
    caller: CallerDep,
    request: Request[Any, Any, Any],
    name: FromPath[str],
    path: FromQuery[str],
    user: FromQuery[str | None] = None,
    mode: FromQuery[str | None] = None,
) -> FileInfo:
    """The body is the content. Makes missing folders, and replaces the file only once all has arrived."""
    bits = None if mode is None else mode_bits(mode)
    return await facade.files.write(caller, name, path, request.stream(), user, bits)


@get(f"{BOX}/folders", media_type=TAR, needs=FileCalls.read_folder)
async def read_folder(
    facade: FacadeDep,
    caller: CallerDep,
    name: FromPath[str],
    path: FromQuery[str],
    user: FromQuery[str | None] = None,
    checkpoint: FromQuery[str | None] = None,
) -> Stream:
    """A tar archive of what the folder holds. It breaks off if anything cannot be read."""
    return await stream_from(facade.files.read_folder(caller, name, path, user, checkpoint), TAR)


@put(f"{BOX}/folders", status_code=204, request_max_body_size=None, needs=FileCalls.write_folder)
async def write_folder(
    facade: FacadeDep,
    caller: CallerDep,
    request: Request[Any, Any, Any],
    name: FromPath[str],
    path: FromQuery[str],
    user: FromQuery[str | None] = None,
    mode: FromQuery[str | None] = None,
) -> None:
    """The body is a tar archive, which is unpacked into the folder. `mode` is for the folder itself."""
    bits = None if mode is None else mode_bits(mode)
    await facade.files.write_folder(caller, name, path, request.stream(), user, bits)


ROUTES = [stat, read_file, write_file, read_folder, write_folder]
