"""Deletes and renames files, and changes their modes, with the user's own permissions."""

import contextlib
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
        for path, status in _under(top) if request["recursive"] and os.path.isdir(top) else ():
            if stat.S_ISDIR(status.st_mode) and not opens_folders:
                later.append(path)
            elif not stat.S_ISLNK(status.st_mode):
                os.chmod(path, mode)
        for path in reversed(later):
            os.chmod(path, mode)

    await inside.run(request["user"], work)
    messages.send(stream)


def _under(folder: str) -> Iterator[tuple[str, os.stat_result]]:
    """Follows no links, and passes over what goes while it looks."""
    for name in sorted(os.listdir(folder)):
        with contextlib.suppress(FileNotFoundError):
            status = os.lstat(path := os.path.join(folder, name))
            yield path, status
            if stat.S_ISDIR(status.st_mode):
                yield from _under(path)
