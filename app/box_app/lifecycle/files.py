"""Files and folders, into and out of a guest, as streams."""

import asyncio
import contextlib
from collections.abc import AsyncIterable, AsyncIterator

from box_app.lifecycle.box import Box
from box_client.errors import Invalid, VmFailed
from box_client.types import FileInfo
from box_hypervisor.guest import Channel, Guest
from box_hypervisor.guest_messages import Exec, Exit, FileStatus

TRANSFER = "a file is being copied"
MAX_COMPLAINT = 2000
# The second folder has the modules that an image's nsswitch.conf may name.
LIBRARIES = "/.box/lib:/.box/usr/lib/x86_64-linux-gnu"
SFTP_SERVER = ["/.box/lib/ld-linux-x86-64.so.2", "--library-path", LIBRARIES, "/.box/lib/sftp-server"]
READ_ONLY_SFTP_SERVER = [*SFTP_SERVER, "-R"]
# From the tools disk, so that they work whatever the box holds. No path reaches `cd` looking like an option.
SHELL = "/.box/bin/sh"
EXPAND = 'case $1 in "~"|"~/"*) d=$HOME${1#"~"};; /*) d=$1;; *) d=./$1;; esac; '
PACK = EXPAND + 'cd "$d" && exec /.box/bin/busybox tar -c .'
UNPACK = EXPAND + '/.box/bin/busybox mkdir -p "$d" && cd "$d" && exec /.box/bin/busybox tar -xo'


async def stat(guest: Guest, path: str, user: str | None) -> FileInfo:
    return _describe(await guest.stat(checked(path), user))


@contextlib.asynccontextmanager
async def reading_file(
    box: Box, guest: Guest, path: str, user: str | None
) -> AsyncIterator[AsyncIterator[bytes]]:
    _note(box, guest, "read", path, user)

    async def content(channel: Channel) -> AsyncIterator[bytes]:
        while chunk := await channel.read():
            yield chunk.data

    channel, _ = await guest.read_file(checked(path), user)
    with contextlib.closing(channel):
        yield content(channel)


async def write_file(
    box: Box, guest: Guest, path: str, user: str | None, mode: int | None, content: AsyncIterable[bytes]
) -> FileInfo:
    """If the content breaks off, the file stays as it was."""
    _note(box, guest, "write", path, user)
    with contextlib.closing(await guest.write_file(checked(path), user, mode)) as channel:
        await _feed(channel, content)
        return _describe(await channel.receive(FileStatus))


@contextlib.asynccontextmanager
async def reading_folder(
    box: Box, guest: Guest, path: str, user: str | None
) -> AsyncIterator[AsyncIterator[bytes]]:
    """A tar archive of what the folder holds. It raises at the end if anything was left out."""
    _note(box, guest, "read folder", path, user)
    if not (await stat(guest, path, user)).is_folder:
        raise Invalid(f"{path} is not a folder.")
    channel, _ = await guest.exec(Exec([SHELL, "-c", PACK, "box", path], user))
    with contextlib.closing(channel):
        yield _output_of_tar(channel)


async def write_folder(
    box: Box, guest: Guest, path: str, user: str | None, archive: AsyncIterable[bytes]
) -> None:
    _note(box, guest, "write folder", path, user)
    channel, _ = await guest.exec(Exec([SHELL, "-c", UNPACK, "box", checked(path)], user))
    with contextlib.closing(channel):
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(_feed(channel, archive))
            async for _output in _output_of_tar(channel):
                pass


def _note(box: Box, guest: Guest, action: str, path: str, user: str | None) -> None:
    box.note("transfer", action=action, user=user, of_checkpoint=guest is not box.guest or None, path=path)


async def _feed(channel: Channel, content: AsyncIterable[bytes]) -> None:
    async for data in content:
        if not await channel.write(data):
            break
    channel.write_eof()


async def _output_of_tar(channel: Channel) -> AsyncIterator[bytes]:
    complaint = b""
    while chunk := await channel.read():
        if chunk.is_stderr:
            complaint = (complaint + chunk.data)[:MAX_COMPLAINT]
        else:
            yield chunk.data
    if (await channel.receive(Exit)).code != 0:
        kind = Invalid if complaint else VmFailed
        raise kind(f"The folder could not be copied whole: {complaint.decode(errors='replace').strip()}")


def checked(path: str) -> str:
    if not path or "\0" in path:
        raise Invalid("A path cannot be empty, or hold a NUL character.")
    return path


def _describe(status: FileStatus) -> FileInfo:
    return FileInfo(status.size, f"{status.mode:o}", status.is_folder)
