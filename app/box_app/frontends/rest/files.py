"""Routes for a box's files. `~` is the user's home folder."""

from typing import Annotated, Any

from litestar import Request, delete, get, post, put
from litestar.params import FromPath, FromQuery, JSONBody, QueryParameter
from litestar.response import Stream

from box_app.facade.files import FileCalls
from box_app.facade.types import mode_bits
from box_app.frontends.http.dependencies import CallerDep, FacadeDep
from box_app.frontends.http.streaming import BYTES, stream_from
from box_app.frontends.rest.boxes import BOX
from box_client.errors import Invalid, NotFound
from box_client.types import MAX_ENTRIES, USUAL_ENTRIES, FileEntry, FileInfo, Listing, MoveFile

TAR = "application/x-tar"


@get(f"{BOX}/stat", needs=FileCalls.stat)
async def stat(
    facade: FacadeDep,
    caller: CallerDep,
    name: FromPath[str],
    path: FromQuery[str],
    user: FromQuery[str | None] = None,
    checkpoint: FromQuery[str | None] = None,
    follow: FromQuery[bool] = True,
) -> FileEntry:
    """Follows a symbolic link, unless it is told not to."""
    return await facade.files.stat(caller, name, path, user, checkpoint, follow=follow)


@get(f"{BOX}/entries", needs=FileCalls.list_folder)
async def list_folder(
    facade: FacadeDep,
    caller: CallerDep,
    name: FromPath[str],
    path: FromQuery[str],
    user: FromQuery[str | None] = None,
    checkpoint: FromQuery[str | None] = None,
    recursive: FromQuery[bool] = False,
    after: FromQuery[str] = "",
    limit: Annotated[int, QueryParameter(ge=1, le=MAX_ENTRIES)] = USUAL_ENTRIES,
) -> Listing:
    """A page of what a folder holds. It follows none of the links in it."""
    listing = await facade.files.list_folder(
        caller, name, path, user, checkpoint, recursive=recursive, after=after, limit=limit
    )
    if listing.folder.kind == "link":
        raise NotFound(f"{path} is a link that leads nowhere.")
    if not listing.folder.is_folder:
        raise Invalid(f"{path} is not a folder.")
    return listing


@get(f"{BOX}/files", media_type=BYTES, needs=FileCalls.read)
async def read_file(
    facade: FacadeDep,
    caller: CallerDep,
    name: FromPath[str],
    path: FromQuery[str],
    user: FromQuery[str | None] = None,
    checkpoint: FromQuery[str | None] = None,
    sparse: FromQuery[bool] = False,
) -> Stream:
    """With `checkpoint`, the file as it was then. That does not wake the box.

    With `sparse`, the answer is a tar archive of the one file, in which its holes take no room.
    """
    content = facade.files.read(caller, name, path, user, checkpoint, sparse=sparse)
    return await stream_from(content, TAR if sparse else BYTES)


@put(f"{BOX}/files", request_max_body_size=None, needs=FileCalls.write)
async def write_file(
    facade: FacadeDep,
    caller: CallerDep,
    request: Request[Any, Any, Any],
    name: FromPath[str],
    path: FromQuery[str],
    user: FromQuery[str | None] = None,
    mode: FromQuery[str | None] = None,
    sparse: FromQuery[bool] = False,
) -> FileInfo:
    """The body is the content. Makes missing folders, and replaces the file only once all has arrived.

    With `sparse`, the body is a tar archive of one file, whose holes are kept.
    """
    bits = None if mode is None else mode_bits(mode)
    return await facade.files.write(caller, name, path, request.stream(), user, bits, sparse=sparse)


@delete(f"{BOX}/files", needs=FileCalls.delete)
async def remove_file(
    facade: FacadeDep,
    caller: CallerDep,
    name: FromPath[str],
    path: FromQuery[str],
    user: FromQuery[str | None] = None,
    recursive: FromQuery[bool] = False,
) -> None:
    """Removes a file, a link or a folder. Without `recursive`, a folder must be empty."""
    await facade.files.delete(caller, name, path, user, recursive=recursive)


@post(f"{BOX}/files/move", status_code=204, needs=FileCalls.move)
async def move_file(
    facade: FacadeDep, caller: CallerDep, name: FromPath[str], data: JSONBody[MoveFile]
) -> None:
    """Moves or renames a file or a folder, within one file system."""
    await facade.files.move(caller, name, data.source, data.target, data.user, replace=data.replace)


@post(f"{BOX}/folders", status_code=200, needs=FileCalls.make_folder)
async def make_folder(
    facade: FacadeDep,
    caller: CallerDep,
    name: FromPath[str],
    path: FromQuery[str],
    user: FromQuery[str | None] = None,
    mode: FromQuery[str | None] = None,
) -> FileEntry:
    """Makes a folder, and its parents. One that exists is left as it is."""
    return await facade.files.make_folder(caller, name, path, user, None if mode is None else mode_bits(mode))


@get(f"{BOX}/folders", media_type=TAR, needs=FileCalls.read_folder)
async def read_folder(
    facade: FacadeDep,
    caller: CallerDep,
    name: FromPath[str],
    path: FromQuery[str],
    user: FromQuery[str | None] = None,
    checkpoint: FromQuery[str | None] = None,
    exclude: FromQuery[list[str] | None] = None,
    sparse: FromQuery[bool] = False,
) -> Stream:
    """A tar archive of what the folder holds. It breaks off if anything cannot be read.

    It leaves out what matches a pattern in `exclude`. With `sparse`, holes take no room in it.
    """
    archive = facade.files.read_folder(
        caller, name, path, user, checkpoint, exclude=exclude or (), sparse=sparse
    )
    return await stream_from(archive, TAR)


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


ROUTES = [
    *(stat, list_folder, read_file, write_file, remove_file, move_file),
    *(make_folder, read_folder, write_folder),
]
