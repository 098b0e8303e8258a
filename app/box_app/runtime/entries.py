"""Describes and lists a guest's paths, and makes folders."""

import asyncio
import posixpath
import re
import stat
from datetime import UTC, datetime
from typing import Literal

from box_app.runtime.programs import PATHS
from box_client.errors import Invalid, TooLarge, VmFailed
from box_client.types import FileEntry, Listing
from box_hypervisor.errors import GuestRefused
from box_hypervisor.guest import TREE_DEADLINE, Guest

MAX_PATH = 4096
MAX_ANSWER = 16 << 20
LATEST_TIME = 2**37
FIELDS = 8
KINDS: dict[int, Literal["file", "folder", "link", "other"]] = {
    stat.S_IFREG: "file",
    stat.S_IFDIR: "folder",
    stat.S_IFLNK: "link",
}
MALFORMED = "The box sent a malformed list. Try `box restart`."


def checked(path: str) -> str:
    if not path or "\0" in path:
        raise Invalid("A path cannot be empty, or hold a NUL character.")
    if len(path) > MAX_PATH:
        raise Invalid(f"A path has at most {MAX_PATH:,} characters.")
    return path


async def expand_home(guest: Guest, path: str, user: str | None = None) -> str:
    """Puts the user's home folder in place of a leading `~`. Any other path costs nothing."""
    if path.partition("/")[0] != "~":
        return path
    return (await _ask(guest, user, "expand", path))[0].decode(errors="replace")


async def describe(guest: Guest, path: str, user: str | None, *, follow: bool = True) -> FileEntry:
    try:  # Every copy asks this, and the agent answers without starting a program.
        row = [each.encode() for each in (await guest.entry(checked(path), user, follow=follow)).fields]
    except GuestRefused as error:
        if error.code != "EINVAL":  # A box that has slept since an earlier version lacks the operation.
            raise
        row = (await _ask(guest, user, "describe" if follow else "describe_itself", path))[:FIELDS]
    entry = _entry(row)
    if follow and entry.kind == "link":
        raise GuestRefused("ENOENT", f"{path}: No such file or directory")
    return entry


async def exists(guest: Guest, path: str, user: str | None) -> bool:
    """A link does, even if it leads nowhere."""
    try:
        await describe(guest, path, user, follow=False)
    except GuestRefused as error:
        if error.code != "ENOENT":
            raise
        return False
    return True


async def make_folder(
    guest: Guest, path: str, user: str | None, mode: int | None, owner: str | None
) -> FileEntry:
    octal = "" if mode is None else f"{mode:o}"
    return _entry((await _ask(guest, user, "make", path, octal, owner or ""))[:FIELDS])


async def list_folder(
    guest: Guest, path: str, user: str | None, *, depth: int, after: str, limit: int
) -> Listing:
    """What is not a folder holds nothing. `after` is a path within it, in hex, since names are bytes."""
    if len(after) > 2 * MAX_PATH or not re.fullmatch("(?:[0-9a-f]{2})*", after):
        raise Invalid("`after` must be the `next` of an earlier page.")
    fields = await _ask(guest, user, "list", path, str(limit + 1), after, str(depth))
    itself, *held = (fields[n : n + FIELDS] for n in range(0, min(len(fields), FIELDS * (limit + 2)), FIELDS))
    following = held[limit - 1][0].removeprefix(itself[0]).lstrip(b"/").hex() if len(held) > limit else None
    # Many thousands would hold up other requests.
    entries = await asyncio.to_thread(lambda: [_entry(row) for row in held[:limit]])
    return Listing(_entry(itself), entries, following)


async def _ask(guest: Guest, user: str | None, action: str, path: str, *arguments: str) -> list[bytes]:
    answer = bytearray()
    try:
        async with (
            asyncio.timeout(TREE_DEADLINE),
            PATHS.output(guest, user, [action, checked(path), *arguments]) as output,
        ):
            async for data in output:
                answer += data
                if len(answer) > MAX_ANSWER:
                    raise TooLarge(f"The list of what {path} holds comes to more than 16 MiB. Ask for less.")
    except TimeoutError:
        raise VmFailed(f"The box did not answer in {TREE_DEADLINE} s. Try `box restart`.") from None
    # The bound is for a box that sends nothing but separators.
    if not (fields := bytes(answer).split(b"\0", MAX_ANSWER // FIELDS)[:-1]):
        raise VmFailed(MALFORMED)
    return fields


def _entry(row: list[bytes]) -> FileEntry:
    try:
        path, bits, size, blocks, time, owner, group, target = (each.decode(errors="replace") for each in row)
        mode, length, on_disk = (_count(each) for each in (bits, size, blocks))
        kind = KINDS.get(stat.S_IFMT(mode), "other")
        modified_at = datetime.fromtimestamp(min(max(float(time), 0), LATEST_TIME), UTC)
    except (ValueError, OverflowError):
        raise VmFailed(MALFORMED) from None
    return FileEntry(
        size=length,
        mode=f"{stat.S_IMODE(mode):o}",
        is_folder=kind == "folder",
        name=posixpath.basename(path),
        path=path,
        kind=kind,
        owner=owner,
        group=group,
        modified_at=modified_at,
        size_on_disk=on_disk * 512,
        target=target or None,
    )


def _count(text: str) -> int:
    if not 0 <= (number := int(text)) < 2**63:
        raise ValueError(text)
    return number
