"""Routes for a box's files. A relative path starts in the user's home folder."""

from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager
from typing import Any

from litestar import Request, get, put
from litestar.response import Stream

from box_app.boxes import validation
from box_app.boxes.box import Box
from box_app.daemon.service import Service
from box_app.frontends.http.current import asking
from box_app.frontends.http.streaming import BYTES, streamed
from box_app.frontends.rest.boxes import BOX
from box_app.runtime import files
from box_client.types import FileInfo
from box_hypervisor.guest import Guest

TAR = "application/x-tar"


Reading = Callable[[Box, Guest, str, str | None], AbstractAsyncContextManager[AsyncIterator[bytes]]]


@get(f"{BOX}/stat", needs="read")
async def stat(
    service: Service, name: str, path: str, user: str | None = None, checkpoint: str | None = None
) -> FileInfo:
    async with _guest(service, name, checkpoint) as guest:
        return await files.stat(guest, path, user)


@get(f"{BOX}/files", media_type=BYTES, needs="read")
async def read_file(
    service: Service, name: str, path: str, user: str | None = None, checkpoint: str | None = None
) -> Stream:
    """With `checkpoint`, the file as it was then. That does not wake the box."""
    return await _stream(
        service.registry.get(name, asking().sees),
        _guest(service, name, checkpoint),
        files.reading_file,
        path,
        user,
        BYTES,
    )


@put(f"{BOX}/files", request_max_body_size=None, needs="use")
async def write_file(
    service: Service,
    request: Request[Any, Any, Any],
    name: str,
    path: str,
    user: str | None = None,
    mode: str | None = None,
) -> FileInfo:
    """The body is the content. Makes missing folders, and replaces the file only once all has arrived."""
    bits = None if mode is None else validation.mode_bits(mode)
    async with _guest(service, name) as guest:
        return await files.write_file(
            service.registry.get(name, asking().sees), guest, path, user, bits, request.stream()
        )


@get(f"{BOX}/folders", media_type=TAR, needs="read")
async def read_folder(
    service: Service, name: str, path: str, user: str | None = None, checkpoint: str | None = None
) -> Stream:
    """A tar archive of what the folder holds. It breaks off if anything cannot be read."""
    return await _stream(
        service.registry.get(name, asking().sees),
        _guest(service, name, checkpoint),
        files.reading_folder,
        path,
        user,
        TAR,
    )


@put(f"{BOX}/folders", status_code=204, request_max_body_size=None, needs="use")
async def write_folder(
    service: Service,
    request: Request[Any, Any, Any],
    name: str,
    path: str,
    user: str | None = None,
    mode: str | None = None,
) -> None:
    """The body is a tar archive, which is unpacked into the folder. `mode` is for the folder itself."""
    bits = None if mode is None else validation.mode_bits(mode)
    async with _guest(service, name) as guest:
        await files.write_folder(
            service.registry.get(name, asking().sees), guest, path, user, bits, request.stream()
        )


def _guest(service: Service, name: str, checkpoint: str | None = None) -> AbstractAsyncContextManager[Guest]:
    box = service.registry.get(name, asking().sees)
    return (
        service.guests.use(box, files.TRANSFER)
        if checkpoint is None
        else service.inspector.visit(box, checkpoint)
    )


async def _stream(
    box: Box,
    opening: AbstractAsyncContextManager[Guest],
    reading: Reading,
    path: str,
    user: str | None,
    media_type: str,
) -> Stream:
    async def content() -> AsyncGenerator[bytes]:
        async with opening as guest, reading(box, guest, path, user) as source:
            yield b""
            async for data in source:
                yield data

    return await streamed(content(), media_type)


ROUTES = [stat, read_file, write_file, read_folder, write_folder]
