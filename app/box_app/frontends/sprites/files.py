"""Routes for a sprite's files."""

import fnmatch
import posixpath
from typing import Annotated, Any

from litestar import Request, Response, Router, delete, get, post, put
from litestar.params import FromPath, FromQuery, JSONBody, QueryParameter
from litestar.response import Stream
from msgspec import Struct

from box_app.base.error_mapping import explain
from box_app.facade.files import FileCalls
from box_app.facade.types import GuestRefused, checked_path, mode_bits
from box_app.frontends.http.dependencies import CallerDep, FacadeDep
from box_app.frontends.http.streaming import BYTES, stream_from
from box_app.frontends.sprites.wire import PYTHON_SDK, SPRITE, Fields, is_from
from box_client.errors import BoxError, Invalid
from box_client.types import FileEntry

FS = f"{SPRITE}/fs"
TYPES = {"file": "file", "folder": "directory", "link": "symlink", "other": "file"}
MAX_ENTRIES = 50_000
CONFLICTS = ("EEXIST", "ENOTEMPTY", "EXDEV")

Folder = Annotated[str, QueryParameter(name="workingDir")]


class Operation(Struct, kw_only=True, rename="camel"):
    working_dir: str = ""
    recursive: bool = False
    as_root: bool = False


class Transfer(Operation, kw_only=True):
    source: str
    dest: str
    preserve_attrs: bool = False


class SetMode(Operation, kw_only=True):
    path: str
    mode: str


@get(f"{FS}/read", needs=FileCalls.read)
async def read(
    facade: FacadeDep, caller: CallerDep, name: FromPath[str], path: FromQuery[str], folder: Folder = ""
) -> Stream:
    return await stream_from(facade.files.read(caller, name, _within(folder, path)), BYTES)


@put(f"{FS}/write", request_max_body_size=None, needs=FileCalls.write)
async def write(
    facade: FacadeDep,
    caller: CallerDep,
    request: Request[Any, Any, Any],
    name: FromPath[str],
    path: FromQuery[str],
    folder: Folder = "",
    mode: FromQuery[str] = "",
) -> Fields:
    """Always makes missing folders, since that is how the SDKs make one."""
    path, bits = _within(folder, path), mode_bits(mode) if mode else None
    written = await facade.files.write(caller, name, path, request.stream(), None, bits)
    return {"path": path, "size": written.size, "mode": written.mode.zfill(4)}


@get(f"{FS}/list", needs=FileCalls.list_folder)
async def list_entries(
    facade: FacadeDep,
    caller: CallerDep,
    request: Request[Any, Any, Any],
    name: FromPath[str],
    path: FromQuery[str],
    folder: Folder = "",
    recursive: FromQuery[bool] = False,
    pattern: FromQuery[str] = "*",
) -> Fields:
    path = _within(folder, path)
    listing = await facade.files.list_folder(caller, name, path, recursive=recursive, limit=MAX_ENTRIES)
    if listing.next:  # The API has no pages.
        raise GuestRefused("E2BIG", f"{path}: holds more than {MAX_ENTRIES:,} entries, too many to list")
    itself, held = listing.folder, listing.entries
    described = map(_describe, held if itself.kind == "folder" else [itself])
    entries = [entry for entry in described if fnmatch.fnmatchcase(entry["name"], pattern)]
    count = len(entries)
    if itself.kind == "folder" and is_from(request, PYTHON_SDK):
        # The SDKs' `stat` is the first entry. This one leaves an entry with no name out of a listing.
        entries.insert(0, {key: value for key, value in _describe(itself).items() if key != "name"})
    return {"path": itself.path, "entries": entries, "count": count}


@delete(f"{FS}/delete", status_code=200, needs=FileCalls.delete)
async def delete_path(
    facade: FacadeDep,
    caller: CallerDep,
    name: FromPath[str],
    path: FromQuery[str],
    folder: Folder = "",
    recursive: FromQuery[bool] = False,
    as_root: Annotated[bool, QueryParameter(name="asRoot")] = False,
) -> Fields:
    path = _within(folder, path)
    await facade.files.delete(caller, name, path, _user(as_root), recursive=recursive)
    return {"deleted": [path], "count": 1}


@post(f"{FS}/rename", status_code=200, needs=FileCalls.move)
async def rename(
    facade: FacadeDep, caller: CallerDep, name: FromPath[str], data: JSONBody[Transfer]
) -> Fields:
    source, target = _within(data.working_dir, data.source), _within(data.working_dir, data.dest)
    await facade.files.move(caller, name, source, target, _user(data.as_root), replace=True)
    return {"source": source, "dest": target}


@post(f"{FS}/copy", status_code=200, needs=FileCalls.copy)
async def copy(facade: FacadeDep, caller: CallerDep, name: FromPath[str], data: JSONBody[Transfer]) -> Fields:
    source, target = _within(data.working_dir, data.source), _within(data.working_dir, data.dest)
    await facade.files.copy(
        caller,
        name,
        source,
        target,
        _user(data.as_root),
        recursive=data.recursive,
        preserve=data.preserve_attrs,
    )
    return {"source": source, "dest": target}


@post(f"{FS}/chmod", status_code=200, needs=FileCalls.set_mode)
async def chmod(facade: FacadeDep, caller: CallerDep, name: FromPath[str], data: JSONBody[SetMode]) -> Fields:
    path, bits = _within(data.working_dir, data.path), mode_bits(data.mode)
    await facade.files.set_mode(caller, name, path, bits, _user(data.as_root), recursive=data.recursive)
    return {"path": path, "mode": f"{bits:04o}"}


def _within(folder: str, path: str) -> str:
    checked_path(path)  # Or an empty path would stand for the whole folder.
    return path if path.partition("/")[0] == "~" else posixpath.join(folder, path)


def _user(as_root: bool) -> str | None:
    return "root" if as_root else None


def _describe(entry: FileEntry) -> Fields:
    return {
        "name": entry.name,
        "path": entry.path,
        "type": TYPES[entry.kind],
        "size": entry.size,
        "mode": entry.mode.zfill(4),
        "modTime": entry.modified_at,
        "isDir": entry.is_folder,
    }


def _respond_to(request: Request[Any, Any, Any], error: Exception) -> Response[Fields]:
    """Here `error` is the text, and `code` an errno name."""
    explained = explain(error)
    code = (
        error.code if isinstance(error, GuestRefused) else "EINVAL" if isinstance(error, Invalid) else "EIO"
    )
    body = {"error": str(explained), "code": code, "path": request.query_params.get("path")}
    return Response(body, status_code=409 if code in CONFLICTS else explained.status)


ROUTES = [
    Router(
        "/",
        route_handlers=[read, write, list_entries, delete_path, rename, copy, chmod],
        exception_handlers={GuestRefused: _respond_to, BoxError: _respond_to},
    )
]
