"""The files of a mounted checkpoint, as its guest tells of them. It may lie, but only within limits."""

import contextlib
import re
from collections.abc import AsyncGenerator, Sequence
from typing import NamedTuple

from box_app.runtime.programs import CONTENTS
from box_app.vms.tools import BUSYBOX, SHELL, output_of
from box_client.errors import Invalid, VmFailed
from box_hypervisor.guest import Guest
from box_hypervisor.guest_messages import Exec

MAX_ENTRY = 8192
MAX_TEXT = 4 << 20
MISSING, NOT_ON_DISK = 3, 4
UNREADABLE = "The checkpoint's files could not be read."
# Type, mode, owner and group. For all but folders, then the size and the times, with the change time last.
ATTRIBUTES = re.compile(rb"(\w) ([0-7]{1,5}) (\d+ \d+)(?: (\d{1,20}) ((?:\S+ )?(-?\d{1,20})\S*))?")
# Prints where a path leads. A link that leads nowhere stands for itself.
RESOLVE = f"""
[ -e "$1" ] || [ -L "$1" ] || exit {MISSING}
[ -e "$1" ] || {{ cd -P "${{1%/*}}/" && echo "${{PWD%/}}/${{1##*/}}"; exit; }}
[ "$({BUSYBOX} stat -Lc %d "$1")" = "$({BUSYBOX} stat -c %d /)" ] || exit {NOT_ON_DISK}
exec {BUSYBOX} realpath "$1"
"""


class Entry(NamedTuple):
    # From where the comparison starts: empty, or with a slash first.
    path: bytes
    # As `find` has it: `f` for a file, `d` for a folder, `l` for a link, and so on.
    kind: bytes
    mode: int
    owners: bytes
    size: int
    times: bytes
    changed_at: int

    @property
    def key(self) -> bytes:
        """What a listing is sorted by."""
        return self.path + b"//"

    @property
    def has_content(self) -> bool:
        return self.kind in (b"f", b"l")


class Content(NamedTuple):
    is_text: bool
    # The text, or else a digest.
    data: bytes


class Tree(NamedTuple):
    guest: Guest
    # Where it is, with no links in the path. None if there is nothing there.
    top: str | None

    @classmethod
    async def at(cls, guest: Guest, path: str) -> "Tree":
        if path == "/":
            return cls(guest, "")
        code, output = await output_of(guest, Exec([SHELL, "-c", RESOLVE, "box", path], "root"))
        if code == NOT_ON_DISK:
            raise Invalid(f"{path} is not on the box's disk, so no checkpoint holds it.")
        if code not in (0, MISSING):
            raise VmFailed(f"{path} could not be looked up in the checkpoint.")
        real = output.removesuffix(b"\n").decode(errors="surrogateescape")
        return cls(guest, None if code else real.rstrip("/"))

    async def entries(self) -> AsyncGenerator[Entry]:
        if self.top is None:
            return
        pending, top = b"", f".{self.top}".encode()
        with contextlib.closing(await self.guest.list_files(self.top.strip("/"))) as channel:
            while chunk := await channel.read():
                *lines, pending = (pending + chunk.data).split(b"\0")
                if max(map(len, [pending, *lines])) > MAX_ENTRY:
                    raise VmFailed("The checkpoint holds a path that is longer than 8 KiB.")
                for line in lines:
                    path, _, attributes = line.rpartition(b"//")
                    if not (found := ATTRIBUTES.fullmatch(attributes)):
                        raise VmFailed(UNREADABLE)
                    kind, mode, owners, size, times, changed_at = found.groups(b"0")
                    path = path.removeprefix(top)
                    yield Entry(path, kind, int(mode, 8), owners, int(size), times, int(changed_at))

    async def contents(self, entries: Sequence[Entry], *, with_text: bool) -> AsyncGenerator[Content]:
        """One for each of these files and links."""

        async def read(length: int) -> bytes:
            while len(pending) < length:
                if not (chunk := await channel.read()) or chunk.is_stderr:
                    raise VmFailed(UNREADABLE)
                pending.extend(chunk.data)
            data = bytes(pending[:length])
            del pending[:length]
            return data

        pending, top = bytearray(), (self.top or "").encode()
        async with CONTENTS.started(self.guest, "root", [str(MAX_TEXT if with_text else -1)]) as channel:
            await channel.write(b"".join(top + each.path + b"\0" for each in entries))
            channel.write_eof()
            for _ in entries:
                if (length := int.from_bytes(await read(4))) > MAX_TEXT + 1:
                    raise VmFailed(UNREADABLE)
                answer = await read(length)
                yield Content(answer.startswith(b"T"), answer[1:])
