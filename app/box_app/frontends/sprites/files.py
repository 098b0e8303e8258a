"""Routes for a sprite's files."""

import fnmatch
import posixpath
from collections.abc import AsyncGenerator
from contextlib import AbstractAsyncContextManager
from datetime import UTC, datetime
from typing import Annotated, Any

from litestar import Request, Response, Router, delete, get, post, put
from litestar.params import Parameter
from litestar.response import Stream
from msgspec import Struct

from box_app.base.error_mapping import explain
from box_app.boxes import validation
from box_app.daemon.service import Service
from box_app.frontends.http.current import asking
from box_app.frontends.http.streaming import BYTES, streamed
from box_app.frontends.sprites.wire import PYTHON_SDK, SPRITE, Fields, is_from
from box_app.runtime import file_operations, files
from box_client.errors import BoxError, Invalid
from box_hypervisor.errors import GuestRefused
from box_hypervisor.guest import Guest
from box_hypervisor.guest_messages import FileEntry

FS = f"{SPRITE}/fs"
TYPES = {"file": "file", "folder": "directory", "link": "symlink"}
CONFLICTS = ("EEXIST", "ENOTEMPTY", "EXDEV")

Folder = Annotated[str, Parameter(query="workingDir")]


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


@get(f"{FS}/read", needs="read")
async def read(service: Service, name: str, path: str, folder: Folder = "") -> Stream:
    async def content() -> AsyncGenerator[bytes]:
        async with (
            _guest(service, name, files.TRANSFER) as guest,
            files.reading_file(
                service.registry.get(name, asking().sees), guest, _within(folder, path), None
            ) as source,
        ):
            yield b""
            async for data in source:
                yield data

    return await streamed(content(), BYTES)


@put(f"{FS}/write", request_max_body_size=None)
async def write(
    service: Service,
    request: Request[Any, Any, Any],
    name: str,
    path: str,
    folder: Folder = "",
    mode: str = "",
) -> Fields:
    """Always makes missing folders, since that is how the SDKs make one."""
    path, bits = _within(folder, path), validation.mode_bits(mode) if mode else None
    async with _guest(service, name, files.TRANSFER) as guest:
        written = await files.write_file(
            service.registry.get(name, asking().sees), guest, path, None, bits, request.stream()
        )
    return {"path": path, "size": written.size, "mode": written.mode.zfill(4)}


@get(f"{FS}/list", needs="read")
async def list_entries(
    service: Service,
    request: Request[Any, Any, Any],
    name: str,
    path: str,
    folder: Folder = "",
    recursive: bool = False,
    pattern: str = "*",
) -> Fields:
    async with _guest(service, name) as guest:
        itself, held = await file_operations.look(guest, _within(folder, path), None, recursive=recursive)
    described = map(_describe, held if itself.kind == "folder" else [itself])
    entries = [entry for entry in described if fnmatch.fnmatchcase(entry["name"], pattern)]
    count = len(entries)
    if itself.kind == "folder" and is_from(request, PYTHON_SDK):
        # The SDKs' `stat` is the first entry. This one leaves an entry with no name out of a listing.
        entries.insert(0, {key: value for key, value in _describe(itself).items() if key != "name"})
    return {"path": itself.path, "entries": entries, "count": count}


@delete(f"{FS}/delete", status_code=200)
async def delete_path(
    service: Service,
    name: str,
    path: str,
    folder: Folder = "",
    recursive: bool = False,
    as_root: Annotated[bool, Parameter(query="asRoot")] = False,
) -> Fields:
    path = _within(folder, path)
    async with _guest(service, name) as guest:
        await file_operations.delete(
            service.registry.get(name, asking().sees), guest, path, _user(as_root), recursive=recursive
        )
    return {"deleted": [path], "count": 1}


@post(f"{FS}/rename", status_code=200)
async def rename(service: Service, name: str, data: Transfer) -> Fields:
    source, target = _within(data.working_dir, data.source), _within(data.working_dir, data.dest)
    async with _guest(service, name) as guest:
        await file_operations.move(
            service.registry.get(name, asking().sees), guest, source, target, _user(data.as_root)
        )
    return {"source": source, "dest": target}


@post(f"{FS}/copy", status_code=200)
async def copy(service: Service, name: str, data: Transfer) -> Fields:
    source, target = _within(data.working_dir, data.source), _within(data.working_dir, data.dest)
    async with _guest(service, name) as guest:
        await file_operations.copy(
            service.registry.get(name, asking().sees),
            guest,
            source,
            target,
            _user(data.as_root),
            recursive=data.recursive,
            preserve=data.preserve_attrs,
        )
    return {"source": source, "dest": target}


@post(f"{FS}/chmod", status_code=200)
async def chmod(service: Service, name: str, data: SetMode) -> Fields:
    path, bits = _within(data.working_dir, data.path), validation.mode_bits(data.mode)
    async with _guest(service, name) as guest:
        await file_operations.set_mode(
            service.registry.get(name, asking().sees),
            guest,
            path,
            _user(data.as_root),
            bits,
            recursive=data.recursive,
        )
    return {"path": path, "mode": f"{bits:04o}"}


def _guest(
    service: Service, name: str, doing: str = file_operations.WORKING
) -> AbstractAsyncContextManager[Guest]:
    return service.guests.use(service.registry.get(name, asking().sees), doing)


def _within(folder: str, path: str) -> str:
    return posixpath.join(folder, files.checked(path))  # Or an empty path would stand for the whole folder.


def _user(as_root: bool) -> str | None:
    return "root" if as_root else None


def _describe(entry: FileEntry) -> Fields:
    return {
        "name": posixpath.basename(entry.path),
        "path": entry.path,
        "type": TYPES[entry.kind],
        "size": entry.size,
        "mode": f"{entry.mode:04o}",
        "modTime": datetime.fromtimestamp(entry.changed_at, UTC),
        "isDir": entry.kind == "folder",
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
