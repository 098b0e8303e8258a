"""`box cp`: files and folders, to, from and between boxes."""

import os
import posixpath
import re
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path

import click

from box_cli import folders
from box_cli.output import progress
from box_client.client import Client
from box_client.errors import Invalid, NotFound
from box_client.types import FileInfo

IN_BOX = re.compile(r"([A-Za-z0-9][A-Za-z0-9-]*)(?:@([A-Za-z0-9-]+))?:(.*)", re.DOTALL)


class _Here:
    def __init__(self, path: str) -> None:
        self.path = path

    def stat(self) -> FileInfo:
        try:
            status = os.stat(self.path)
        except FileNotFoundError:
            raise NotFound(f"{self.path}: No such file or directory") from None
        return FileInfo(status.st_size, f"{status.st_mode & 0o777:o}", stat.S_ISDIR(status.st_mode))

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

    def write_folder(self, archive: Iterable[bytes]) -> None:
        folders.unpack(archive, Path(self.path))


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

    def write_folder(self, archive: Iterable[bytes]) -> None:
        self._client.write_folder(self._name, self.path, archive, self._user)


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
    with progress(client, "Copying"):
        found = origin.stat()
        try:
            goes_inside = target.stat().is_folder
            if found.is_folder and not goes_inside:
                raise Invalid(f"{source} is a folder, and {destination} is a file.")
        except NotFound:
            goes_inside = target.path.endswith("/") and not found.is_folder
        last_part = posixpath.basename(origin.path.rstrip("/"))
        if goes_inside and last_part not in ("..", "~"):
            target.path = posixpath.join(target.path, last_part)
        if found.is_folder:
            target.write_folder(origin.read_folder())
        else:
            target.write_file(origin.read_file(), int(found.mode, 8) & 0o777)


COMMANDS = [cp]
