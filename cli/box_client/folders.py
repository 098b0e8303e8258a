"""Local files and folders as streams of tar. One that comes from a box is not trusted."""

import io
import os
import posixpath
import secrets
import tarfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from box_client import tars, trees, walking
from box_client.errors import BoxError, Forbidden

Warn = Callable[[str], None]


def replace_file(path: Path, content: tars.Pieces, mode: int, warn: Warn) -> None:
    """A copy that breaks off leaves the file as it was."""
    aside = path.with_name(f".box-download-{secrets.token_hex(6)}")
    _warn_of_set_id(str(path), mode, warn)
    try:
        with open(os.open(aside, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode & 0o777), "wb") as file:
            tars.write_content(file, content)
            with suppress(FileNotFoundError, PermissionError):
                replaced = path.stat()
                os.chown(aside, replaced.st_uid, replaced.st_gid)
            with suppress(PermissionError):  # Some file systems have no modes.
                aside.chmod(mode & ~trees.SET_ID)
            file.flush()
            os.fsync(file)
        aside.replace(path)
    finally:
        aside.unlink(missing_ok=True)


def pack(folder: Path, warn: Warn, exclude: Sequence[str] = (), *, sparse: bool = False) -> Iterator[bytes]:
    entries = walking.walk(
        str(folder),
        lambda path: warn(f"{path} is a socket, and was left out."),
        exclude=exclude,
        sparse=sparse,
    )
    return tars.archive_of(_without_devices(entries, warn))


def unpack(archive: Iterable[bytes], folder: Path, warn: Warn, mode: int | None = None) -> None:
    """Keeps links as they are, but never writes anywhere outside the folder."""
    with reading(archive) as entries, trees.Writer(str(folder), mode, in_box=False) as writer:
        for member, content in _without_devices(entries, warn):
            if member.isfile():
                _warn_of_set_id(member.name, member.mode, warn)
            writer.add(member, content)


def under(name: str, archive: Iterable[bytes]) -> tars.Entries:
    """What the archive holds, moved into a folder of that name."""

    def moved(path: str) -> str:
        if path.startswith("/") or ".." in path.split("/"):
            raise trees.Escape(path)
        return posixpath.normpath(posixpath.join(name, path))

    for member, content in tars.read_archive(_opened(archive)):
        member.name = moved(member.name)
        if member.islnk():
            member.linkname = moved(member.linkname)
        yield member, content


@contextmanager
def reading(archive: Iterable[bytes]) -> Iterator[tars.Entries]:
    with distrusting():
        yield tars.read_archive(_opened(archive))


@contextmanager
def distrusting() -> Iterator[None]:
    try:
        yield
    except trees.Escape as error:
        raise Forbidden(
            f"The box sent {error.args[0]!r}, which would land outside the folder. The copy was stopped."
        ) from None
    except tarfile.TarError as error:
        raise BoxError(f"The box sent a damaged archive: {error}.") from None


def _opened(archive: Iterable[bytes]) -> "io.BufferedReader[_Reader]":
    source = io.BufferedReader(_Reader(iter(archive)), tars.BLOCK)
    source.peek()  # A refusal then comes before anything is made.
    return source


def _without_devices(entries: tars.Entries, warn: Warn) -> tars.Entries:
    for member, content in entries:
        if member.ischr() or member.isblk():
            warn(f"{member.name} is a device, and was left out.")
        else:
            yield member, content


def _warn_of_set_id(name: str, mode: int, warn: Warn) -> None:
    if mode & trees.SET_ID:
        warn(f"{name} was copied without its set-user-ID and set-group-ID bits.")


class _Reader(io.RawIOBase):
    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces = filter(None, pieces)
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(self._pieces, b""))
        count = min(len(buffer), len(self._rest))
        buffer[:count], self._rest = self._rest[:count], self._rest[count:]
        return count
