"""`box cp`: files and folders, to, from and between boxes."""

import os
import posixpath
import re
import stat
import sys
import tarfile
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

import click

from box_cli import folders
from box_cli.output import progress
from box_client.client import Client
from box_client.errors import Invalid, NotFound
from box_client.types import FileInfo

IN_BOX = re.compile(r"([A-Za-z0-9][A-Za-z0-9-]*)(?:@([A-Za-z0-9-]+))?:(.*)", re.DOTALL)
STREAM = "-"
MAX_IN_MEMORY = 16 << 20


class _Here:
    def __init__(self, path: str) -> None:
        self.path = path

    def stat(self) -> FileInfo:
        try:
            status = os.stat(self.path)
        except FileNotFoundError:
            raise NotFound(f"{self.path}: No such file or directory") from None
        return FileInfo(status.st_size, f"{stat.S_IMODE(status.st_mode):o}", stat.S_ISDIR(status.st_mode))

    def read_file(self) -> Iterator[bytes]:
        file = open(self.path, "rb")  # noqa: SIM115 - opened now, so that a failure changes nothing
        return folders.blocks(file)

    def read_folder(self) -> Iterator[bytes]:
        return folders.pack(Path(self.path))

    def write_file(self, content: Iterable[bytes], mode: int) -> None:
        path = Path(self.path)
        if path.exists() and not path.is_file():  # Such as /dev/stdout.
            with path.open("wb") as device:
                device.writelines(content)
            return
        path = path.resolve()
        path.parent.mkdir(parents=True, exist_ok=True)
        folders.replace_file(path, content, mode)

    def write_folder(self, archive: Iterable[bytes], mode: int | None) -> None:
        folders.unpack(archive, Path(self.path), mode)


class _InBox:
    def __init__(
        self, client: Client, name: str, checkpoint: str | None, path: str, user: str | None
    ) -> None:
        self.path = path or "."
        self.checkpoint = checkpoint
        self._client = client
        self._name = name
        self._user = user

    def stat(self) -> FileInfo:
        return self._client.stat(self._name, self.path, self._user, self.checkpoint)

    def read_file(self) -> Iterator[bytes]:
        return self._client.read_file(self._name, self.path, self._user, self.checkpoint)

    def read_folder(self) -> Iterator[bytes]:
        return self._client.read_folder(self._name, self.path, self._user, self.checkpoint)

    def write_file(self, content: Iterable[bytes], mode: int) -> None:
        self._client.write_file(self._name, self.path, content, mode, self._user)

    def write_folder(self, archive: Iterable[bytes], mode: int | None) -> None:
        self._client.write_folder(self._name, self.path, archive, self._user, mode)


@click.command()
@click.argument("source")
@click.argument("destination", metavar="DEST")
@click.option("--user", "-u", help="Whose permissions to use in the box. The default is agent.")
@click.option("--recursive", "-r", is_flag=True, hidden=True, expose_value=False)
def cp(source: str, destination: str, user: str | None) -> None:
    """Copy a file or folder. Either side may be NAME:PATH.

    SOURCE may be NAME@ID:PATH, to get something back from a checkpoint.

    As with `cp -r`, a copy to a folder that exists goes inside it, and SOURCE/. copies what a folder holds.
    Write a local path that has a colon as ./PATH.

    A DEST of - writes a tar archive to standard output. A SOURCE of - unpacks one into the folder DEST.
    """
    client = Client()
    origin, target = (
        _InBox(client, match[1], match[2], match[3], user)
        if (match := IN_BOX.fullmatch(text))
        else _Here(text)
        for text in (source, destination)
    )
    if isinstance(origin, _Here) and isinstance(target, _Here):
        raise Invalid("Neither side is in a box. Write one as NAME:PATH.")
    if isinstance(target, _InBox) and target.checkpoint:
        raise Invalid("A checkpoint cannot be changed. Leave @ID out of the destination.")
    if (source == STREAM and sys.stdin.isatty()) or (destination == STREAM and sys.stdout.isatty()):
        raise Invalid("- stands for a tar archive, and not a terminal. Use a pipe, or ./- for that name.")
    with progress(client, "Copying"):
        if source == STREAM:
            target.write_folder(folders.blocks(sys.stdin.buffer), None)
        elif destination == STREAM:
            sys.stdout.buffer.writelines(_as_archive(origin))
        else:
            _copy(origin, target)


def _copy(origin: _Here | _InBox, target: _Here | _InBox) -> None:
    found = origin.stat()
    try:
        goes_inside = target.stat().is_folder
        if found.is_folder and not goes_inside:
            raise Invalid(f"{origin.path} is a folder, and {target.path} is a file.")
    except NotFound:
        goes_inside = target.path.endswith("/") and not found.is_folder
    name, mode = _name(origin.path), int(found.mode, 8)
    if goes_inside and name != ".":
        target.path = posixpath.join(target.path, name)
    if found.is_folder:
        # A folder that only receives what another holds keeps its own mode.
        target.write_folder(origin.read_folder(), None if goes_inside and name == "." else mode)
    else:
        target.write_file(origin.read_file(), mode)


def _as_archive(origin: _Here | _InBox) -> Iterator[bytes]:
    found, name = origin.stat(), _name(origin.path)
    if found.is_folder:
        yield from folders.under(name, origin.read_folder())
        return
    # The header gives the size, and that of a file in /proc is known only once it has been read.
    with tempfile.SpooledTemporaryFile(MAX_IN_MEMORY) as content:
        for data in origin.read_file():
            content.write(data)
        member = tarfile.TarInfo(name)
        member.size, member.mode, member.mtime = content.tell(), int(found.mode, 8), time.time()
        content.seek(0)
        yield from folders.entry(member, folders.blocks(content))
    yield folders.END


def _name(path: str) -> str:
    """What a copy is called; `.` if the path stands for what a folder holds."""
    last_part = posixpath.basename(path.rstrip("/"))
    return "." if last_part in ("", "..") or path.rstrip("/") == "~" else last_part


COMMANDS = [cp]
