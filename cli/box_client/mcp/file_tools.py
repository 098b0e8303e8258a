"""The tools that read and change files."""

import asyncio
import base64
import contextlib
import re
import weakref
from collections.abc import AsyncIterator
from typing import Annotated

from mcp.types import ImageContent
from pydantic import Field

from box_client import types
from box_client.errors import Invalid, TooLarge
from box_client.mcp import editing, excerpts
from box_client.mcp.shared import BoxName, client
from box_client.text import printable
from box_client.types import MAX_ENTRIES
from box_client.units import format_size

# In base64 it is a third larger, and models' APIs take about 5 MB.
MAX_PICTURE = 3 << 20
PICTURES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"(?s)RIFF....WEBP",
}
LONGEST_SIGNATURE = 12

Path = Annotated[str, Field(description="Absolute, from ~, or relative to ~ or the image's WORKDIR")]

# Models make calls side by side, and two edits of one file must not undo each other.
_writing: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()


async def read(
    box: BoxName,
    path: Path,
    offset: Annotated[int, Field(ge=1, description="The first line to return")] = 1,
    limit: Annotated[int, Field(ge=1, le=100_000, description="The most lines to return")] = 2000,
    checkpoint: Annotated[str, Field(description="Read the file as it was at this checkpoint")] = "",
) -> str | ImageContent:
    """Read a text file in a box, list a folder, or look at a picture (PNG, JPEG, GIF or WebP).

    Text comes up to 40,000 bytes at a time. A last line in brackets says how to go on.
    """
    async with contextlib.aclosing(client().box(box).stream(path, checkpoint=checkpoint or None)) as rest:
        start = b""
        try:
            while len(start) < LONGEST_SIGNATURE and (piece := await anext(rest, b"")):
                start += piece
        except Invalid as refusal:
            try:  # Asking first what it is would slow down every read of a file.
                return await _folder(box, path, offset, limit, checkpoint or None)
            except Invalid:
                raise refusal from None
        content = _joined(start, rest)
        for media_type, signature in PICTURES.items():
            if re.match(signature, start):
                picture = await _whole(content, MAX_PICTURE, path, "Make a smaller copy, and read that.")
                return ImageContent(data=base64.b64encode(picture).decode(), mime_type=media_type)
        return await excerpts.page(content, path, offset, limit)


async def write(box: BoxName, path: Path, content: str) -> str:
    """Write a text file in a box, replacing any that is there. Missing folders are made."""
    async with _turn(box):
        await client().box(box).write(path, content)
    return f"Wrote {len(content.encode()):,} bytes to {path}."


async def edit(
    box: BoxName,
    path: Path,
    old_text: Annotated[str, Field(description="Exactly as in the file, with its spaces")],
    new_text: str,
    replace_all: Annotated[bool, Field(description="Otherwise old_text must occur exactly once")] = False,
) -> str:
    """Replace text in a file in a box. The rest of the file, its line endings and its mode are kept."""
    handle = client().box(box)
    async with _turn(box):
        async with contextlib.aclosing(handle.stream(path)) as pieces:
            content = await _whole(pieces, editing.MAX_FILE, path, "Run sed on it instead.")
        edited, count = await asyncio.to_thread(editing.replace, content, old_text, new_text, replace_all)
        await handle.write(path, edited)
    return f"Changed {count} {'place' if count == 1 else 'places'} in {path}."


async def _folder(box: str, path: str, offset: int, limit: int, checkpoint: str | None) -> str:
    wanted = min(offset + limit, MAX_ENTRIES)  # One more than is shown, to tell whether there are more.
    listing = await client().list_folder(box, path, None, checkpoint, limit=wanted)
    if not listing.entries:
        return "[The folder is empty.]"
    lines = [_line(entry) for entry in listing.entries]
    if listing.next and wanted == MAX_ENTRIES:
        lines.append(f"[Only the first {MAX_ENTRIES:,} entries can be listed. For the rest, run ls or find.]")
    if offset > len(lines):
        return lines[-1] if listing.next else f"[The folder has only {len(lines):,} entries.]"
    return await excerpts.page(_joined("".join(f"{line}\n" for line in lines).encode()), path, offset, limit)


def _line(entry: types.FileEntry) -> str:
    ending = f" -> {entry.target}" if entry.target else "/" * entry.is_folder
    when = f"{entry.modified_at:%Y-%m-%d %H:%M}"
    return printable(f"{entry.mode} {entry.owner} {entry.size} {when} {entry.name}{ending}")


async def _joined(start: bytes, rest: AsyncIterator[bytes] | None = None) -> AsyncIterator[bytes]:
    yield start
    if rest:
        async for piece in rest:
            yield piece


async def _whole(pieces: AsyncIterator[bytes], most: int, path: str, advice: str) -> bytes:
    content = bytearray()
    async for piece in pieces:
        content += piece
        if len(content) > most:
            raise TooLarge(f"{path} is over {format_size(most)}. {advice}")
    return bytes(content)


def _turn(box: str) -> asyncio.Lock:
    """For the whole box, since a file has many paths."""
    return _writing.setdefault(box.lower(), asyncio.Lock())
