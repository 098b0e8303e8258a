"""Routes for a box's files. A relative path starts in the user's home folder."""

import re
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import AbstractAsyncContextManager
from typing import Any

from litestar import Request, get, put
from litestar.background_tasks import BackgroundTask
from litestar.response import Stream

from box_app.api.boxes import BOX
from box_app.lifecycle import files
from box_app.service import Service
from box_client.errors import Invalid
from box_client.types import FileInfo

BYTES, TAR = "application/octet-stream", "application/x-tar"


@get(f"{BOX}/stat")
async def stat(service: Service, name: str, path: str, user: str | None = None) -> FileInfo:
    return await files.stat(service.boxes, service.registry.get(name), path, user)


@get(f"{BOX}/files", media_type=BYTES)
async def read_file(service: Service, name: str, path: str, user: str | None = None) -> Stream:
    return await _stream(files.reading_file(service.boxes, service.registry.get(name), path, user), BYTES)


@put(f"{BOX}/files", request_max_body_size=None)
async def write_file(
    service: Service,
    request: Request[Any, Any, Any],
    name: str,
    path: str,
    user: str | None = None,
    mode: str | None = None,
) -> FileInfo:
    """The body is the content. Makes missing folders, and replaces the file only once all has arrived."""
    if mode is not None and not re.fullmatch("0?[0-7]{1,4}", mode):
        raise Invalid(f"{mode!r} is not a mode. Give it in octal, such as 644.")
    bits = None if mode is None else int(mode, 8)
    return await files.write_file(
        service.boxes, service.registry.get(name), path, user, bits, request.stream()
    )


@get(f"{BOX}/folders", media_type=TAR)
async def read_folder(service: Service, name: str, path: str, user: str | None = None) -> Stream:
    """A tar archive of what the folder holds. It breaks off if anything cannot be read."""
    return await _stream(files.reading_folder(service.boxes, service.registry.get(name), path, user), TAR)


@put(f"{BOX}/folders", status_code=204, request_max_body_size=None)
async def write_folder(
    service: Service, request: Request[Any, Any, Any], name: str, path: str, user: str | None = None
) -> None:
    """The body is a tar archive, which is unpacked into the folder."""
    await files.write_folder(service.boxes, service.registry.get(name), path, user, request.stream())


async def _stream(opening: AbstractAsyncContextManager[AsyncIterator[bytes]], media_type: str) -> Stream:
    async def content() -> AsyncGenerator[bytes]:
        async with opening as source:
            yield b""
            async for data in source:
                yield data

    async def close() -> None:
        await body.aclose()

    body = content()
    await anext(body)  # Opens it now, while an error can still have its own status.
    headers = {"x-content-type-options": "nosniff"}
    return Stream(body, media_type=media_type, headers=headers, background=BackgroundTask(close))


ROUTES = [stat, read_file, write_file, read_folder, write_folder]
