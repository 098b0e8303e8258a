"""Files and folders, into and out of a box, as streams."""

import asyncio
import contextlib
from collections.abc import AsyncIterable, AsyncIterator

from box_app.lifecycle import commands
from box_app.lifecycle.box import Box
from box_app.lifecycle.boxes import Boxes
from box_client.errors import Invalid, VmFailed
from box_client.types import FileInfo
from box_hypervisor.guest import Channel
from box_hypervisor.guest_messages import Exec, FileStatus

TRANSFER = "a file is being copied"
MAX_COMPLAINT = 2000
# From the tools disk, so that they work whatever the box holds. No path reaches `cd` looking like an option.
SHELL = "/.box/bin/sh"
EXPAND = 'case $1 in "~"|"~/"*) d=$HOME${1#"~"};; /*) d=$1;; *) d=./$1;; esac; '
PACK = EXPAND + 'cd "$d" && exec /.box/bin/busybox tar -c .'
UNPACK = EXPAND + '/.box/bin/busybox mkdir -p "$d" && cd "$d" && exec /.box/bin/busybox tar -xo'


async def stat(boxes: Boxes, box: Box, path: str, user: str | None) -> FileInfo:
    async with boxes.use(box, TRANSFER) as guest:
        return _describe(await guest.stat(_checked(path), user))


@contextlib.asynccontextmanager
async def reading_file(
    boxes: Boxes, box: Box, path: str, user: str | None
) -> AsyncIterator[AsyncIterator[bytes]]:
    async def content(channel: Channel) -> AsyncIterator[bytes]:
        while chunk := await channel.read():
            yield chunk.data

    async with boxes.use(box, TRANSFER) as guest:
        channel, _ = await guest.read_file(_checked(path), user)
        with contextlib.closing(channel):
            yield content(channel)


async def write_file(
    boxes: Boxes, box: Box, path: str, user: str | None, mode: int | None, content: AsyncIterable[bytes]
) -> FileInfo:
    """If the content breaks off, the file stays as it was."""
    async with boxes.use(box, TRANSFER) as guest:
        with contextlib.closing(await guest.write_file(_checked(path), user, mode)) as channel:
            async for data in content:
                if not await channel.write(data):
                    break
            channel.write_eof()
            return _describe(await channel.receive(FileStatus))


@contextlib.asynccontextmanager
async def reading_folder(
    boxes: Boxes, box: Box, path: str, user: str | None
) -> AsyncIterator[AsyncIterator[bytes]]:
    """A tar archive of what the folder holds. It raises at the end if anything was left out."""
    if not (await stat(boxes, box, path, user)).is_folder:
        raise Invalid(f"{path} is not a folder.")
    async with commands.started(boxes, box, Exec([SHELL, "-c", PACK, "box", path], user)) as command:
        await command.close_stdin()
        yield _output(command)


async def write_folder(
    boxes: Boxes, box: Box, path: str, user: str | None, archive: AsyncIterable[bytes]
) -> None:
    async def feed(command: commands.Command) -> None:
        async for data in archive:
            if not await command.write(data):
                break
        await command.close_stdin()

    async with (
        commands.started(boxes, box, Exec([SHELL, "-c", UNPACK, "box", _checked(path)], user)) as command,
        asyncio.TaskGroup() as tasks,
    ):
        tasks.create_task(feed(command))
        async for _ in _output(command):
            pass


async def _output(command: commands.Command) -> AsyncIterator[bytes]:
    complaint = b""
    async for chunk in command.output():
        if chunk.is_stderr:
            complaint = (complaint + chunk.data)[:MAX_COMPLAINT]
        else:
            yield chunk.data
    if command.exit_code != 0:
        kind = Invalid if complaint else VmFailed
        raise kind(f"The folder could not be copied whole: {complaint.decode(errors='replace').strip()}")


def _checked(path: str) -> str:
    if not path or "\0" in path:
        raise Invalid("A path cannot be empty, or hold a NUL character.")
    return path


def _describe(status: FileStatus) -> FileInfo:
    return FileInfo(status.size, f"{status.mode:o}", status.is_folder)
