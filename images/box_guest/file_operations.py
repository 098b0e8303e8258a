"""Lists, deletes and renames files, and changes their modes, with the user's own permissions."""

import contextlib
import errno
import json
import os
import shutil
import stat
from collections.abc import Iterator

from box_guest import messages
from box_guest.files import expand
from box_guest.inside import Inside
from box_guest.messages import Message
from box_guest.users import User
from box_guest.wire.streams import Stream

MAX_ENTRIES = 50_000
LATEST_TIME = 2**37


async def list_entries(inside: Inside, stream: Stream, request: Message) -> None:
    """The path itself, and then what it holds."""

    def look(user: User) -> bytes:
        top = os.path.join(os.getcwd(), expand(request["path"], user))
        status = os.stat(top) if os.path.exists(top) else os.lstat(top)
        entries = [_entry(top, status)]
        for path, found in _under(top, request["recursive"]) if stat.S_ISDIR(status.st_mode) else ():
            if len(entries) > MAX_ENTRIES:
                raise OSError(errno.E2BIG, f"holds more than {MAX_ENTRIES:,} entries, too many to list", top)
            entries.append(_entry(path, found))
        return json.dumps(entries).encode()

    listing = await inside.run(request["user"], look)
    messages.send(stream)
    await stream.write(listing)
    stream.write_eof()


async def delete(inside: Inside, stream: Stream, request: Message) -> None:
    def work(user: User) -> None:
        path = expand(request["path"], user)
        if not stat.S_ISDIR(os.lstat(path).st_mode):
            os.unlink(path)
        elif request["recursive"]:
            shutil.rmtree(path)
        else:
            os.rmdir(path)

    await inside.run(request["user"], work)
    messages.send(stream)


async def move(inside: Inside, stream: Stream, request: Message) -> None:
    def work(user: User) -> None:
        os.rename(expand(request["source"], user), expand(request["target"], user))

    await inside.run(request["user"], work)
    messages.send(stream)


async def set_mode(inside: Inside, stream: Stream, request: Message) -> None:
    def work(user: User) -> None:
        top, mode = expand(request["path"], user), request["mode"]
        # A folder is changed while it can be entered: before what it holds, or after.
        opens_folders = mode & 0o500 == 0o500
        if opens_folders:
            os.chmod(top, mode)
        later = [top]
        for path, status in _under(top, True) if request["recursive"] and os.path.isdir(top) else ():
            if stat.S_ISDIR(status.st_mode) and not opens_folders:
                later.append(path)
            elif not stat.S_ISLNK(status.st_mode):
                os.chmod(path, mode)
        for path in reversed(later):
            os.chmod(path, mode)

    await inside.run(request["user"], work)
    messages.send(stream)


def _under(folder: str, recursive: bool) -> Iterator[tuple[str, os.stat_result]]:
    """Follows no links, and passes over what goes while it looks."""
    for name in sorted(os.listdir(folder)):
        with contextlib.suppress(FileNotFoundError):
            status = os.lstat(path := os.path.join(folder, name))
            yield path, status
            if recursive and stat.S_ISDIR(status.st_mode):
                yield from _under(path, True)


def _entry(path: str, status: os.stat_result) -> Message:
    kinds = {stat.S_IFDIR: "folder", stat.S_IFLNK: "link"}
    return {
        "path": os.fsencode(path).decode(errors="replace"),
        "kind": kinds.get(stat.S_IFMT(status.st_mode), "file"),
        "size": status.st_size,
        "mode": stat.S_IMODE(status.st_mode),
        "changed_at": min(max(status.st_mtime, 0), LATEST_TIME),
    }
