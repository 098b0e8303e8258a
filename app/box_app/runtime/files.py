"""Files and folders, into and out of a guest, as streams."""

import contextlib
from collections.abc import AsyncIterable, AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager

from box_app.boxes.box import Box
from box_app.runtime.entries import checked as checked
from box_app.runtime.programs import ARCHIVES, feed
from box_app.vms.tools import BUSYBOX, output_of
from box_client import trees, walking
from box_client.errors import Invalid, VmFailed
from box_client.types import FileInfo
from box_hypervisor.errors import GuestRefused
from box_hypervisor.guest import Channel, Guest
from box_hypervisor.guest_messages import Exec, FileStatus

TRANSFER = "a file is being copied"
MAX_PATTERNS = 1000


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
    box: Box,
    guest: Guest,
    path: str,
    user: str | None,
    mode: int | None,
    content: AsyncIterable[bytes],
    owner: str | None,
) -> FileInfo:
    """If the content breaks off, the file stays as it was."""
    _note(box, guest, "write", path, user)
    with contextlib.closing(await guest.write_file(checked(path), user, mode, owner)) as channel:
        await feed(channel, content)
        written = await channel.receive(FileStatus)
    if mode is not None and mode & ~written.mode & trees.SET_ID:  # Writing to a file clears these.
        await guest.set_mode(path, user, mode, False)
        await flush(guest)
        written = await guest.stat(path, user)
    return _describe(written)


def reading_sparse_file(
    box: Box, guest: Guest, path: str, user: str | None
) -> AbstractAsyncContextManager[AsyncIterator[bytes]]:
    """A tar archive of the one file."""
    _note(box, guest, "read", path, user)
    return ARCHIVES.output(guest, user, ["pack_file", checked(path)])


async def write_sparse_file(
    box: Box, guest: Guest, path: str, user: str | None, mode: int | None, archive: AsyncIterable[bytes]
) -> FileInfo:
    """As `write_file`, from a tar archive of one file."""
    _note(box, guest, "write", path, user)
    await ARCHIVES.run(guest, user, ["unpack_file", checked(path), _octal(mode)], archive)
    return _describe(await guest.stat(path, user))


def reading_folder(
    box: Box, guest: Guest, path: str, user: str | None, exclude: Sequence[str], *, sparse: bool
) -> AbstractAsyncContextManager[AsyncIterator[bytes]]:
    """A tar archive of what the folder holds. It raises, and so breaks off, at what cannot be read."""
    if len(exclude) > MAX_PATTERNS:
        raise Invalid(f"Give at most {MAX_PATTERNS:,} patterns to exclude.")
    try:
        for text in exclude:
            walking.Pattern(text)
    except ValueError as error:
        raise Invalid(str(error)) from None
    _note(box, guest, "read folder", path, user)
    return ARCHIVES.output(guest, user, ["pack", checked(path), "sparse" if sparse else "full", *exclude])


async def write_folder(
    box: Box, guest: Guest, path: str, user: str | None, mode: int | None, archive: AsyncIterable[bytes]
) -> None:
    """If the archive breaks off, each file is whole: the old one or the new."""
    _note(box, guest, "write folder", path, user)
    try:
        await ARCHIVES.run(guest, user, ["unpack", checked(path), _octal(mode)], archive)
    except GuestRefused as error:
        if error.code in ("ENOSPC", "EAGAIN", "EIO"):  # Not the request's fault.
            raise
        raise Invalid(f"The folder could not be copied whole: {error}") from None


async def flush(guest: Guest) -> None:
    """Returns once all that has been written in the box is on its disk."""
    if (await output_of(guest, Exec([BUSYBOX, "sync"], "root")))[0] != 0:
        raise VmFailed("The change was made, but the box could not flush it to its disk.")


def _note(box: Box, guest: Guest, action: str, path: str, user: str | None) -> None:
    box.note("transfer", action=action, user=user, of_checkpoint=guest is not box.guest or None, path=path)


def _octal(mode: int | None) -> str:
    return "" if mode is None else f"{mode:o}"


def _describe(status: FileStatus) -> FileInfo:
    return FileInfo(status.size, f"{status.mode:o}", status.is_folder)
