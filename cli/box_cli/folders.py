"""Local folders as streams of tar. One that comes from a box is not trusted."""

import io
import os
import secrets
import tarfile
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import IO, Any

from box_cli.output import complain
from box_client.errors import BoxError, Forbidden

BLOCK = 256 * 1024


def blocks(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        while data := file.read(BLOCK):
            yield data


def replace_file(path: Path, content: Iterable[bytes], mode: int) -> None:
    """A copy that breaks off leaves the file as it was."""
    aside = path.with_name(f".box-download-{secrets.token_hex(6)}")
    try:
        with open(os.open(aside, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            file.writelines(content)
        aside.replace(path)
    finally:
        aside.unlink(missing_ok=True)


def pack(folder: Path) -> Iterator[bytes]:
    describer = tarfile.TarFile(fileobj=io.BytesIO(), mode="w")
    for parent, subfolders, files in os.walk(folder, onerror=_raise):
        for path in (Path(parent, name) for name in sorted(subfolders + files)):
            member = describer.gettarinfo(path, str(path.relative_to(folder)))
            if member is None or member.isdev():
                complain(f"warning: {path} is not a file, folder or link, and was left out.")
                continue
            yield member.tobuf(tarfile.GNU_FORMAT)
            if member.isfile():
                yield from _content(path, member.size)
    yield bytes(2 * tarfile.BLOCKSIZE)


def unpack(archive: Iterable[bytes], folder: Path) -> None:
    """Keeps links as they are, but never writes through one, or anywhere outside the folder."""
    source = io.BufferedReader(_Reader(iter(archive)), BLOCK)
    try:
        with tarfile.open(fileobj=source, mode="r|") as tar:
            folder.mkdir(parents=True, exist_ok=True)
            while member := tar.next():
                _extract(tar, member, folder)
                tar.members.clear()  # type: ignore[attr-defined]  # It would otherwise keep them all.
    except tarfile.TarError as error:
        raise BoxError(f"The box sent a damaged archive: {error}.") from None
    while source.read(BLOCK):  # A failure in the box shows only at the very end.
        pass


def _extract(tar: tarfile.TarFile, member: tarfile.TarInfo, folder: Path) -> None:
    path = _inside(folder, member.name)
    if path == folder:
        return
    if member.isdev():
        complain(f"warning: {member.name} is not a file, folder or link, and was left out.")
        return
    if not member.isfile() and (path.is_symlink() or not (member.isdir() or path.is_dir())):
        path.unlink(missing_ok=True)
    path.parent.mkdir(parents=True, exist_ok=True)
    if member.isdir():
        path.mkdir(member.mode & 0o777 | 0o700, exist_ok=True)
    elif member.issym():
        path.symlink_to(member.linkname)
    elif member.islnk():
        os.link(_inside(folder, member.linkname), path, follow_symlinks=False)
    elif content := tar.extractfile(member):
        replace_file(path, blocks(content), member.mode & 0o777)
        os.utime(path, (member.mtime, member.mtime))


def _inside(folder: Path, name: str) -> Path:
    relative = PurePosixPath(name)
    through_link = any((folder / parent).is_symlink() for parent in relative.parents[:-1])
    if relative.is_absolute() or ".." in relative.parts or through_link:
        raise Forbidden(f"The box sent {name!r}, which would land outside {folder}. The copy was stopped.")
    return folder / relative


def _content(path: Path, size: int) -> Iterator[bytes]:
    with path.open("rb") as file:
        left = size
        while left:
            if not (data := file.read(min(BLOCK, left))):
                raise BoxError(f"{path} shrank while it was being copied. Try again.")
            left -= len(data)
            yield data
    yield bytes(-size % tarfile.BLOCKSIZE)


def _raise(error: OSError) -> None:
    raise error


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
