"""Local folders as streams of tar. One that comes from a box is not trusted."""

import io
import os
import posixpath
import secrets
import tarfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from box_cli.output import complain
from box_client import trees
from box_client.errors import BoxError, Forbidden
from box_client.trees import blocks as blocks

END = bytes(2 * tarfile.BLOCKSIZE)


def replace_file(path: Path, content: Iterable[bytes], mode: int) -> None:
    """A copy that breaks off leaves the file as it was."""
    aside = path.with_name(f".box-download-{secrets.token_hex(6)}")
    _warn_of_set_id(str(path), mode)
    try:
        with open(os.open(aside, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode & 0o777), "wb") as file:
            file.writelines(content)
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


def pack(folder: Path) -> Iterator[bytes]:
    for path, member in trees.walk(str(folder)):
        if member is None or member.ischr() or member.isblk():
            complain(f"warning: {path} is a device or a socket, and was left out.")
        elif member.isfile():
            yield from entry(member, blocks(open(path, "rb")))  # noqa: SIM115 - `blocks` closes it
        else:
            yield from entry(member, ())
    yield END


def unpack(archive: Iterable[bytes], folder: Path, mode: int | None = None) -> None:
    """Keeps links as they are, but never writes anywhere outside the folder."""
    with _reading(archive) as members, trees.Writer(str(folder), mode, in_box=False) as writer:
        for member, content in members:
            if member.ischr() or member.isblk():
                complain(f"warning: {member.name} is a device, and was left out.")
                continue
            if member.isfile():
                _warn_of_set_id(member.name, member.mode)
            writer.add(member, content)


def under(name: str, archive: Iterable[bytes]) -> Iterator[bytes]:
    """The same archive, with all that it holds moved into a folder of that name."""

    def moved(path: str) -> str:
        if path.startswith("/") or ".." in path.split("/"):
            raise trees.Escape(path)
        return posixpath.normpath(posixpath.join(name, path))

    with _reading(archive) as members:
        for member, content in members:
            member.name = moved(member.name)
            if member.islnk():
                member.linkname = moved(member.linkname)
            yield from entry(member, content)
    yield END


def entry(member: tarfile.TarInfo, content: Iterable[bytes]) -> Iterator[bytes]:
    yield member.tobuf(tarfile.GNU_FORMAT)
    left = member.size
    for data in content:
        yield data[:left]
        if (left := left - len(data)) < 0:  # It has grown, as a log does.
            break
    if left > 0:
        raise BoxError(f"{member.name} shrank while it was being copied. Try again.")
    yield bytes(-member.size % tarfile.BLOCKSIZE)


@contextmanager
def _reading(archive: Iterable[bytes]) -> Iterator[Iterator[tuple[tarfile.TarInfo, Iterable[bytes]]]]:
    source = io.BufferedReader(_Reader(iter(archive)), trees.BLOCK)
    source.peek()  # A refusal then comes before anything is made.
    try:
        yield trees.read_archive(source)
    except trees.Escape as error:
        raise Forbidden(
            f"The box sent {error.args[0]!r}, which would land outside the folder. The copy was stopped."
        ) from None
    except tarfile.TarError as error:
        raise BoxError(f"The box sent a damaged archive: {error}.") from None


def _warn_of_set_id(name: str, mode: int) -> None:
    if mode & trees.SET_ID:
        complain(f"warning: {name} was copied without its set-user-ID and set-group-ID bits.")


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
