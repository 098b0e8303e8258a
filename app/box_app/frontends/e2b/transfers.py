"""Reads and writes a sandbox's files, as plain HTTP."""

import mimetypes
import posixpath
import zlib
from collections.abc import AsyncIterable, AsyncIterator
from typing import TypeAlias

import multipart

from box_app.frontends.e2b.calls import Call
from box_app.frontends.e2b.entries import ROOT, absolute, owner_of
from box_app.frontends.e2b.errors import Unsupported
from box_app.frontends.http.streaming import BYTES
from box_client.errors import Invalid

PIECE = 1 << 18
MAX_FILES, MAX_PART_HEADER = 10_000, 32 << 10
# A download comes from the console's own origin, so it must be nothing that a browser would run.
HARMLESS_TYPES = ("image/", "audio/", "video/")
INERT = (b"x-content-type-options", b"nosniff"), (b"content-security-policy", b"sandbox")

Piece: TypeAlias = multipart.MultipartSegment | bytes | bytearray | None


async def download(call: Call) -> None:
    async def send() -> None:
        async with call.facade.files.read(call.caller, call.name, path, ROOT) as content:
            await call.begin(_media_type(path).encode(), *INERT)
            if call.scope["method"] == "GET":
                async for data in content:
                    await call.write(data)
        await call.write(b"", is_last=True)

    path = await absolute(call, _path_in_query(call))
    await call.attend(send())


async def upload(call: Call) -> None:
    """Each file is replaced only once all of it has come."""
    if any(name.startswith(b"x-metadata-") for name, _ in call.scope["headers"]):
        raise Unsupported("metadata on files", "Keep it in a file of its own.")
    kind, options = multipart.parse_options_header(call.header(b"content-type"))
    encoding = call.header(b"content-encoding").lower()
    if encoding not in ("", "identity", "gzip"):
        raise Invalid("A file may be compressed only with gzip.")
    body = _unzipped(call.body()) if encoding == "gzip" else call.body()
    if kind == "multipart/form-data":
        written = await _write_parts(call, _pieces(body, options.get("boundary", "")))
    else:
        written = [await _write(call, _path_in_query(call), body)]
    await call.answer(written)


async def _write_parts(call: Call, pieces: AsyncIterator[Piece]) -> list[dict[str, str]]:
    async def content() -> AsyncIterator[bytes]:
        while isinstance(data := await anext(pieces), bytes | bytearray):
            yield bytes(data)

    written: list[dict[str, str]] = []
    async for piece in pieces:
        if isinstance(piece, multipart.MultipartSegment) and piece.name == "file":
            if written and "path" in call.query:  # A signature covers only that path.
                raise Invalid("A request that has a path in its query takes only one file.")
            path = (
                _path_in_query(call)
                if "path" in call.query or not piece.filename
                else _path_in(piece.filename)
            )
            written.append(await _write(call, path, content()))
    if not written:
        raise Invalid("The form has no part named `file`.")
    return written


async def _write(call: Call, path: str, content: AsyncIterable[bytes]) -> dict[str, str]:
    path = await absolute(call, path)
    await call.facade.files.write(call.caller, call.name, path, content, ROOT, None, owner=owner_of(call))
    path = posixpath.normpath(path)
    return {"name": posixpath.basename(path), "path": path, "type": "file"}


async def _pieces(body: AsyncIterable[bytes], boundary: str) -> AsyncIterator[Piece]:
    """For each part: its headers, its data, and then None."""
    try:
        limits = {"max_header_size": MAX_PART_HEADER, "max_segment_count": MAX_FILES}
        parser = multipart.PushMultipartParser(boundary, **limits)
        async for data in body:
            for piece in parser.parse(data):
                yield piece
        parser.close()
    except multipart.MultipartError as error:
        raise Invalid(f"The form is not valid: {error}") from None


async def _unzipped(body: AsyncIterable[bytes]) -> AsyncIterator[bytes]:
    unzipper = zlib.decompressobj(16 + zlib.MAX_WBITS)
    try:
        async for data in body:
            while piece := unzipper.decompress(data, PIECE):
                yield piece
                data = unzipper.unconsumed_tail
            if unzipper.unused_data:
                raise zlib.error("something follows its end")
        if not unzipper.eof:
            raise zlib.error("it is cut short")
    except zlib.error as error:
        raise Invalid(f"The body is not valid gzip: {error}") from None


def _path_in(filename: str) -> str:
    """Clients send a quote as %22, and that text as it is too. Python's also double each backslash."""
    if set(filename) & set('"\r\n'):
        raise Invalid(f"The name {filename[:200]!r} is ambiguous in a form. Write that file by itself.")
    return filename.replace("\\\\", "\\")


def _path_in_query(call: Call) -> str:
    if not (path := call.query.get("path")):
        raise Invalid("Give the file's path.")
    return path


def _media_type(path: str) -> str:
    guess = mimetypes.types_map.get(posixpath.splitext(path)[1].lower(), BYTES)
    return guess if guess.startswith(HARMLESS_TYPES) else BYTES
