"""Looks at, lists, makes, moves and removes a sandbox's files."""

import posixpath

from box_app.facade.types import GuestRefused
from box_app.frontends.e2b.calls import Call, Wire
from box_app.frontends.e2b.entries import ROOT, absolute, describe, look_up, owner_of
from box_client.errors import Invalid, NameTaken, NotFound, TooLarge
from box_client.types import MAX_ENTRIES, FileEntry

MAX_LISTED = 50_000


class AboutPath(Wire):
    path: str = ""
    depth: int = 0


class Move(Wire):
    source: str = ""
    destination: str = ""


async def stat(call: Call) -> None:
    await _answer_with(call, await absolute(call, (await call.read(AboutPath)).path))


async def list_dir(call: Call) -> None:
    asked = await call.read(AboutPath)
    path, depth = await absolute(call, asked.path), max(asked.depth, 1)
    found: list[FileEntry] = []
    after: str | None = ""
    while after is not None:
        if len(found) >= MAX_LISTED:
            raise TooLarge(f"{path} holds over {MAX_LISTED:,} entries. Ask for less depth, or run `find`.")
        page = await call.facade.files.list_folder(
            call.caller, call.name, path, ROOT, depth=depth, after=after, limit=MAX_ENTRIES
        )
        if not page.folder.is_folder:
            raise Invalid(f"{path} is not a folder.")
        found, after = found + page.entries, page.next
    await call.answer({"entries": [await describe(call, entry) for entry in found]})


async def make_dir(call: Call) -> None:
    path = await absolute(call, (await call.read(AboutPath)).path)
    if present := await look_up(call, path):
        is_folder = (await describe(call, present))["type"] == "FILE_TYPE_DIRECTORY"
        raise NameTaken(f"{path} exists.") if is_folder else Invalid(f"{path} exists, and is not a folder.")
    await call.answer({"entry": await describe(call, await _make_folder(call, path))})


async def move(call: Call) -> None:
    asked = await call.read(Move)
    if not (asked.source and asked.destination):
        raise Invalid("Give the path to move, and its new path.")
    source, target = await absolute(call, asked.source), await absolute(call, asked.destination)
    await _existing(call, source)
    if await look_up(call, folder := posixpath.dirname(target.rstrip("/")) or "/") is None:
        await _make_folder(call, folder)
    await call.facade.files.move(call.caller, call.name, source, target, ROOT, replace=True)
    await _answer_with(call, target)


async def remove(call: Call) -> None:
    path = await absolute(call, (given := (await call.read(AboutPath)).path))
    if posixpath.basename(given.rstrip("/")) in ("", ".", "..") or given.rstrip("/") == "~":
        raise Invalid(f"{given!r} cannot be removed. Give the folder's own name.")
    try:
        await call.facade.files.delete(call.caller, call.name, path, ROOT, recursive=True)
    except GuestRefused as refusal:
        if refusal.code != "ENOENT":
            raise
    await call.answer({})


async def _make_folder(call: Call, path: str) -> FileEntry:
    return await call.facade.files.make_folder(call.caller, call.name, path, ROOT, None, owner=owner_of(call))


async def _existing(call: Call, path: str) -> FileEntry:
    if entry := await look_up(call, path):
        return entry
    raise NotFound(f"{path}: No such file or directory")


async def _answer_with(call: Call, path: str) -> None:
    await call.answer({"entry": await describe(call, await _existing(call, path))})
