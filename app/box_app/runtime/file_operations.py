"""Makes, deletes, renames and copies files within a guest. A change is flushed before its call returns."""

import asyncio
import posixpath

from box_app.boxes.box import Box
from box_app.runtime import entries
from box_app.runtime.entries import checked
from box_app.runtime.files import flush
from box_app.runtime.programs import ARCHIVES
from box_client.errors import Invalid, VmFailed
from box_client.types import FileEntry
from box_hypervisor.errors import GuestRefused
from box_hypervisor.guest import TREE_DEADLINE, Guest

WORKING = "its files are being worked on"


async def make_folder(
    box: Box, guest: Guest, path: str, user: str | None, mode: int | None, owner: str | None
) -> FileEntry:
    box.note("transfer", action="make folder", user=user, path=path)
    return await entries.make_folder(guest, path, user, mode, owner)


async def delete(box: Box, guest: Guest, path: str, user: str | None, *, recursive: bool) -> None:
    """Without `recursive`, a folder must be empty. A link goes itself, even if it is written as `link/`."""
    if posixpath.basename(bare := checked(path).rstrip("/")) in ("", ".", "..") or bare == "~":
        raise Invalid(f"{path} cannot be removed. Give the folder's own name.")
    box.note("transfer", action="delete", user=user, path=path)
    try:  # This first finds out whether the folder itself can go, before it is emptied.
        await guest.delete_file(bare, user, False)
    except GuestRefused as error:
        if not (recursive and error.code == "ENOTEMPTY"):
            raise
        await guest.delete_file(bare, user, True)
    await flush(guest)


async def move(box: Box, guest: Guest, source: str, target: str, user: str | None, *, replace: bool) -> None:
    if not replace and await entries.exists(guest, target, user):
        raise GuestRefused("EEXIST", f"{target} exists. Give the new path itself, or ask to replace it.")
    box.note("transfer", action="move", user=user, path=source, to=target)
    try:
        await guest.move_file(checked(source), checked(target), user)
    except GuestRefused as error:
        # The agent names only the source, whichever of the two is at fault.
        advice = ". Run mv in the box instead." * (error.code == "EXDEV")
        reason = str(error).rpartition(": ")[2]
        raise GuestRefused(error.code, f"{source} cannot be moved to {target}: {reason}{advice}") from None
    await flush(guest)


async def copy(
    box: Box, guest: Guest, source: str, target: str, user: str | None, *, recursive: bool, preserve: bool
) -> None:
    """`target` is the copy's own path. Permissions are kept; with `preserve`, times and owners too."""
    box.note("transfer", action="copy", user=user, path=source, to=target)
    flags = ["-r"] * recursive + ["-p"] * preserve
    try:
        async with asyncio.timeout(TREE_DEADLINE):
            await ARCHIVES.run(guest, user, ["copy", checked(source), checked(target), *flags])
    except TimeoutError:
        raise VmFailed(f"The copy did not finish in {TREE_DEADLINE} s. Run cp in the box instead.") from None


async def set_mode(
    box: Box, guest: Guest, path: str, user: str | None, mode: int, *, recursive: bool
) -> None:
    box.note("transfer", action="chmod", user=user, mode=f"{mode:o}", path=path)
    await guest.set_mode(checked(path), user, mode, recursive)
    await flush(guest)
