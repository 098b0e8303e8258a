"""Reads and writes single files, with the user's own permissions."""

import asyncio
import contextlib
import errno
import os
import stat
import subprocess

from box_guest import bulk, messages, users
from box_guest.inside import Inside
from box_guest.messages import Message
from box_guest.users import User
from box_guest.wire.streams import Stream

READ_SIZE = 256 * 1024
# How the name of a file that is still being written begins, and how it ends if it is to replace another.
ASIDE, REPLACING = ".box-upload-", "~"
# A file's change time moves with any change to it, and cannot be set. A folder's moves with its entries.
LIST = r"""
set -o pipefail
[ -e "$1" ] || [ -L "$1" ] || exit 0
find "$1" -xdev ! -path . \( -type d -printf '%p//d %m %U %G\0' -o -printf '%p//%y %m %U %G %s %T@ %C@\0' \) |
    sort -z -T /run
"""


async def describe(inside: Inside, stream: Stream, request: Message) -> None:
    status = await inside.run(request["user"], lambda user: os.stat(expand(request["path"], user)))
    _send_status(stream, status)


async def entry(inside: Inside, stream: Stream, request: Message) -> None:
    """As in a folder's list. A link that leads nowhere stands for itself."""

    def look(user: User) -> list[object]:
        given = os.path.join(os.getcwd(), expand(request["path"], user))
        status = os.stat(given, follow_symlinks=request["follow"] and os.path.exists(given))
        path = "/" + "/".join(part for part in given.split("/") if part not in ("", "."))
        target = os.readlink(given) if stat.S_ISLNK(status.st_mode) else ""
        sizes = status.st_mode, status.st_size, status.st_blocks
        return [path, *sizes, status.st_mtime, *users.names(status.st_uid, status.st_gid), target]

    found = await inside.run(request["user"], look)
    messages.send(stream, fields=[os.fsencode(str(each)).decode(errors="replace") for each in found])


async def read(inside: Inside, stream: Stream, request: Message) -> None:
    def open_file(user: User) -> int:
        path = expand(request["path"], user)
        require_regular(path, os.stat(path))
        return os.open(path, os.O_RDONLY | os.O_NONBLOCK)

    with open(await inside.run(request["user"], open_file), "rb", buffering=0) as file:
        _send_status(stream, status := os.fstat(file.fileno()))
        await bulk.send(file, status.st_size, stream)
    stream.write_eof()


async def write(inside: Inside, stream: Stream, request: Message) -> None:
    """Writes beside the file and renames, so that a broken transfer leaves the old content."""

    def create(user: User) -> tuple[int, str, str]:
        if request["path"].endswith("/"):
            raise OSError(errno.EISDIR, os.strerror(errno.EISDIR), request["path"])
        path = os.path.realpath(expand(request["path"], user))
        existing = _replaceable(path)
        folder = os.path.dirname(path)
        aside = os.path.join(folder, ASIDE + os.urandom(6).hex() + REPLACING * bool(existing))
        owner = users.look_up(request["owner"]) if request.get("owner") else None
        try:
            _make_folders(folder, owner)
            fd = os.open(aside, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
        except OSError as error:
            number = errno.ENOTDIR if error.errno == errno.EEXIST else error.errno or errno.EIO
            raise OSError(number, os.strerror(number), path) from None
        if existing:
            with contextlib.suppress(PermissionError):
                os.fchown(fd, existing.st_uid, existing.st_gid)
            os.fchmod(fd, stat.S_IMODE(existing.st_mode))
        elif owner:
            os.fchown(fd, owner.uid, owner.gid)
        if request["mode"] is not None:
            os.fchmod(fd, request["mode"])
        return fd, aside, path

    fd, aside, path = await inside.run(request["user"], create)
    try:
        with open(fd, "wb") as file:
            messages.send(stream)
            await bulk.receive(stream, file)

            def commit(_: User) -> None:
                file.flush()
                os.fsync(fd)
                os.rename(aside, path)
                os.fsync(fd)  # On ext4 this commits the rename too.

            await inside.run(request["user"], commit)
            _send_status(stream, os.fstat(fd))
    except Exception:
        with contextlib.suppress(OSError):
            await inside.run(request["user"], lambda _: os.unlink(aside))
        raise


async def list_all(root: str, stream: Stream, request: Message) -> None:
    """With the tools disk's own programs, which are many times quicker at it than Python."""
    folder = os.path.normpath(f"/{request['folder']}").lstrip("/")
    listing = await asyncio.create_subprocess_exec(
        *("/bin/bash", "-c", LIST, "list", f"./{folder}" if folder else "."),
        cwd=root,
        env={"PATH": "/usr/bin", "LC_ALL": "C"},
        stdout=subprocess.PIPE,
    )
    assert listing.stdout
    messages.send(stream)
    while data := await listing.stdout.read(READ_SIZE):
        await stream.write(data)
    if await listing.wait() != 0:
        raise OSError(errno.EIO, "the checkpoint's file system could not be read whole")
    stream.write_eof()


def _make_folders(folder: str, owner: User | None) -> None:
    if owner is None:
        os.makedirs(folder, exist_ok=True)
    elif not os.path.isdir(folder):
        _make_folders(os.path.dirname(folder), owner)
        os.makedirs(folder, exist_ok=True)
        os.chown(folder, owner.uid, owner.gid, follow_symlinks=False)


def _replaceable(path: str) -> os.stat_result | None:
    try:
        existing = os.stat(path)
    except FileNotFoundError:
        return None
    require_regular(path, existing)
    if not os.access(path, os.W_OK):
        raise OSError(errno.EACCES, os.strerror(errno.EACCES), path)
    return existing


def expand(path: str, user: User) -> str:
    return user.home + path[1:] if path == "~" or path.startswith("~/") else path


def require_regular(path: str, status: os.stat_result) -> None:
    if stat.S_ISDIR(status.st_mode):
        raise OSError(errno.EISDIR, os.strerror(errno.EISDIR), path)
    if not stat.S_ISREG(status.st_mode):
        raise OSError(errno.EINVAL, "Not a regular file", path)


def _send_status(stream: Stream, status: os.stat_result) -> None:
    is_folder = stat.S_ISDIR(status.st_mode)
    messages.send(stream, size=status.st_size, mode=stat.S_IMODE(status.st_mode), is_folder=is_folder)
