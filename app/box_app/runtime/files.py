"""Files and folders, into and out of a guest, as streams."""

import asyncio
import contextlib
import errno
import inspect
from collections.abc import AsyncIterable, AsyncIterator

from box_app.boxes.box import Box
from box_app.vms.tools import BUSYBOX, LOADER, SHELL, output_of
from box_client import trees
from box_client.errors import Invalid, VmFailed
from box_client.types import FileInfo
from box_hypervisor.errors import GuestRefused
from box_hypervisor.guest import Channel, Guest
from box_hypervisor.guest_messages import Exec, Exit, FileStatus

TRANSFER = "a file is being copied"
MAX_COMPLAINT = 2000
# No path reaches `cd` looking like an option.
EXPAND = 'case $1 in "~"|"~/"*) d=$HOME${1#"~"};; /*) d=$1;; *) d=./$1;; esac; '
PACK = EXPAND + f'cd "$d" && exec {BUSYBOX} tar -c .'
# Its source comes ahead of its input, which keeps it out of `ps` and the trail.
TREES_SOURCE = inspect.getsource(trees).encode()
TREES = [
    *(*LOADER, "/.box/usr/bin/python3", "-I", "-S", "-B", "-X", "utf8"),
    *("-c", f"import sys; exec(sys.stdin.buffer.read({len(TREES_SOURCE)}))"),
]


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
        written = await channel.receive(FileStatus)
    if mode is not None and mode & ~written.mode & trees.SET_ID:  # Writing to a file clears these.
        await guest.set_mode(path, user, mode, False)
        await flush(guest)
        return await stat(guest, path, user)
    return _describe(written)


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
    box: Box, guest: Guest, path: str, user: str | None, mode: int | None, archive: AsyncIterable[bytes]
) -> None:
    """If the archive breaks off, each file is whole: the old one or the new."""
    _note(box, guest, "write folder", path, user)
    try:
        await write_tree(guest, user, ["unpack", checked(path), "" if mode is None else f"{mode:o}"], archive)
    except GuestRefused as error:
        if error.code in ("ENOSPC", "EAGAIN", "EIO"):  # Not the request's fault.
            raise
        raise Invalid(f"The folder could not be copied whole: {error}") from None


async def write_tree(
    guest: Guest, user: str | None, arguments: list[str], archive: AsyncIterable[bytes] | None = None
) -> None:
    """Runs `box_client.trees` in the box, which flushes what it writes."""
    channel, _ = await guest.exec(Exec([*TREES, *arguments], user))
    with contextlib.closing(channel):
        await channel.write(TREES_SOURCE)
        async with asyncio.TaskGroup() as tasks:
            if archive:
                tasks.create_task(_feed(channel, archive))
            ending, complaint = await _outcome(channel)
    if ending.code != 0:
        code, _, message = complaint.partition(" ")
        if code in errno.errorcode.values():
            raise GuestRefused(code, message)
        raise VmFailed(f"The copy ended with status {ending.code}. {complaint}".strip())


async def flush(guest: Guest) -> None:
    """Returns once all that has been written in the box is on its disk."""
    if (await output_of(guest, Exec([BUSYBOX, "sync"], "root")))[0] != 0:
        raise VmFailed("The change was made, but the box could not flush it to its disk.")


def _note(box: Box, guest: Guest, action: str, path: str, user: str | None) -> None:
    box.note("transfer", action=action, user=user, of_checkpoint=guest is not box.guest or None, path=path)


async def _feed(channel: Channel, content: AsyncIterable[bytes]) -> None:
    channel.expect_bulk()
    async for data in content:
        if not await channel.write(data):
            break
    channel.write_eof()


async def _outcome(channel: Channel) -> tuple[Exit, str]:
    """How a command ended, and what it said."""
    said = b""
    while chunk := await channel.read():
        said = (said + chunk.data)[:MAX_COMPLAINT]
    return await channel.receive(Exit), said.decode(errors="replace").strip()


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
