"""Lists, deletes, renames and copies files within a guest. A change is flushed before its call returns."""

import asyncio
import contextlib

import msgspec

from box_app.boxes.box import Box
from box_app.runtime.files import checked, flush, write_tree
from box_client.errors import TooLarge, VmFailed
from box_hypervisor.guest import TREE_DEADLINE, Guest
from box_hypervisor.guest_messages import FileEntry

WORKING = "its files are being worked on"
MAX_LISTING = 16 << 20


async def look(
    guest: Guest, path: str, user: str | None, *, recursive: bool
) -> tuple[FileEntry, list[FileEntry]]:
    """The path itself, and what it holds."""
    listing = bytearray()
    with contextlib.closing(await guest.list_entries(checked(path), user, recursive)) as channel:
        while chunk := await channel.read():
            listing += chunk.data
            if len(listing) > MAX_LISTING:
                raise TooLarge(f"The list of what {path} holds comes to more than 16 MiB.")
    try:
        itself, *held = msgspec.json.decode(listing, type=list[FileEntry])
    except (msgspec.DecodeError, ValueError, RecursionError):
        raise VmFailed("The box's agent sent a malformed list. Try `box restart`.") from None
    return itself, held


async def delete(box: Box, guest: Guest, path: str, user: str | None, *, recursive: bool) -> None:
    """Without `recursive`, a folder must be empty."""
    box.note("transfer", action="delete", user=user, path=path)
    await guest.delete_file(checked(path), user, recursive)
    await flush(guest)


async def move(box: Box, guest: Guest, source: str, target: str, user: str | None) -> None:
    box.note("transfer", action="move", user=user, path=source, to=target)
    await guest.move_file(checked(source), checked(target), user)
    await flush(guest)


async def copy(
    box: Box, guest: Guest, source: str, target: str, user: str | None, *, recursive: bool, preserve: bool
) -> None:
    """`target` is the copy's own path. Permissions are kept; with `preserve`, times and owners too."""
    box.note("transfer", action="copy", user=user, path=source, to=target)
    flags = ["-r"] * recursive + ["-p"] * preserve
    try:
        async with asyncio.timeout(TREE_DEADLINE):
            await write_tree(guest, user, ["copy", checked(source), checked(target), *flags])
    except TimeoutError:
        raise VmFailed(f"The copy did not finish in {TREE_DEADLINE} s. Run cp in the box instead.") from None


async def set_mode(
    box: Box, guest: Guest, path: str, user: str | None, mode: int, *, recursive: bool
) -> None:
    box.note("transfer", action="chmod", user=user, mode=f"{mode:o}", path=path)
    await guest.set_mode(checked(path), user, mode, recursive)
    await flush(guest)
