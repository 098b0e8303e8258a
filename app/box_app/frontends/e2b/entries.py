"""Paths and their descriptions, as E2B has them.

Its clients count on reaching any path, whichever user they name. The user only says where a relative path
starts, and who owns what is made. So all work on files is done as root.
"""

import contextlib
import posixpath
import stat

from box_app.facade.types import GuestRefused, checked_path
from box_app.frontends.e2b.calls import Call
from box_client.types import FileEntry

ROOT = "root"
TYPES = {"file": "FILE_TYPE_FILE", "folder": "FILE_TYPE_DIRECTORY", "link": "FILE_TYPE_SYMLINK"}
MODE_BITS = {"file": stat.S_IFREG, "folder": stat.S_IFDIR, "link": stat.S_IFLNK}


async def absolute(call: Call, path: str) -> str:
    if checked_path(path or ".").startswith("/"):
        return path
    first, _, rest = path.partition("/")
    start, rest = ("~", rest) if first == "~" else (".", path)
    folder = await call.facade.files.stat(call.caller, call.name, start, call.user)
    return posixpath.join(folder.path, rest.lstrip("/"))


def owner_of(call: Call) -> str:
    return call.user or call.entered.default_user


async def look_up(call: Call, path: str) -> FileEntry | None:
    """A link stands for itself."""
    try:
        return await call.facade.files.stat(call.caller, call.name, path, ROOT, follow=False)
    except GuestRefused as refusal:
        if refusal.code not in ("ENOENT", "ENOTDIR"):
            raise
        return None


async def describe(call: Call, entry: FileEntry) -> dict[str, object]:
    """A link has the type and the mode of what it leads to."""
    target = entry
    if entry.kind == "link":
        with contextlib.suppress(GuestRefused):
            target = await call.facade.files.stat(call.caller, call.name, entry.path, ROOT)
    return {
        "name": entry.name,
        "path": entry.path,
        "type": TYPES.get(target.kind, TYPES["file"]),
        "size": str(entry.size),
        "mode": int(target.mode, 8) & 0o777,
        "permissions": stat.filemode(MODE_BITS.get(entry.kind, stat.S_IFREG) | int(entry.mode, 8)),
        "owner": entry.owner,
        "group": entry.group,
        "modifiedTime": entry.modified_at,
    } | ({"isSymlink": True, "symlinkTarget": _target_of(entry)} if entry.target else {})


def _target_of(link: FileEntry) -> str:
    return posixpath.normpath(posixpath.join(posixpath.dirname(link.path), link.target or ""))
