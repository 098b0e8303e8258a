"""Copies files and folders to, from and between boxes, for `box cp` and for `upload` and `download`."""

import copy
import os
import posixpath
import stat
import tarfile
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Self

from box_client import folders, tars, walking
from box_client.errors import Invalid, NotFound

if TYPE_CHECKING:
    from box_client.client import Client

MAX_IN_MEMORY = 16 << 20
# The files in /sys claim to be this large, and take no room.
PAGE = 4096


class Found(NamedTuple):
    is_folder: bool
    mode: int
    has_holes: bool


def _found(is_folder: bool, mode: int, size: int, size_on_disk: int) -> Found:
    return Found(is_folder, mode, has_holes=not is_folder and size > max(size_on_disk, PAGE))


class _Place:
    path: str

    @property
    def name(self) -> str:
        """What a copy is called; `.` if the path stands for what a folder holds."""
        last_part = posixpath.basename(self.path.rstrip("/"))
        return "." if last_part in ("", "..") or self.path.rstrip("/") == "~" else last_part

    def inside(self, name: str) -> Self:
        place = copy.copy(self)
        place.path = self.path if name == "." else posixpath.join(self.path, name)
        return place


class Here(_Place):
    def __init__(self, path: str | os.PathLike[str], warn: folders.Warn) -> None:
        if not (path := os.fspath(path)) or "\0" in path:
            raise Invalid("A path cannot be empty, or hold a NUL character.")
        self.path = os.path.expanduser(path) if path.partition("/")[0] == "~" else path
        self._warn = warn

    def stat(self) -> Found:
        try:
            status = os.stat(self.path)
        except FileNotFoundError:
            raise NotFound(f"{self.path}: No such file or directory") from None
        mode = status.st_mode
        return _found(stat.S_ISDIR(mode), stat.S_IMODE(mode), status.st_size, status.st_blocks * 512)

    def read_file(self, sparse: bool) -> Iterator[bytes]:
        file = open(self.path, "rb")  # noqa: SIM115 - opened now, so that a failure changes nothing
        if not sparse:
            return tars.blocks(file)
        file.close()
        return tars.archive_of(walking.single(self.path, "file"))

    def read_folder(self, exclude: Sequence[str]) -> Iterator[bytes]:
        return folders.pack(Path(self.path), self._warn, exclude, sparse=True)

    def write_file(self, content: Iterable[bytes], mode: int, sparse: bool) -> None:
        if not sparse:
            return self._write(content, mode)
        with folders.reading(content) as entries:
            self._write(tars.only_file(entries), mode)

    def write_folder(self, archive: Iterable[bytes], mode: int | None) -> None:
        folders.unpack(archive, Path(self.path), self._warn, mode)

    def _write(self, content: tars.Pieces, mode: int) -> None:
        path = Path(self.path)
        if path.exists() and not path.is_file():  # Such as /dev/stdout.
            with path.open("wb") as device:
                device.writelines(_filled(content))
            return
        path = path.resolve()
        path.parent.mkdir(parents=True, exist_ok=True)
        folders.replace_file(path, content, mode, self._warn)


class InBox(_Place):
    def __init__(
        self, client: "Client", box: str, path: str, user: str | None, checkpoint: str | None = None
    ) -> None:
        self.path = os.fsdecode(path)
        self.checkpoint = checkpoint
        self._client = client
        self._box = box
        self._user = user

    def stat(self) -> Found:
        entry = self._client.stat(self._box, self.path, self._user, self.checkpoint)
        return _found(entry.is_folder, int(entry.mode, 8), entry.size, entry.size_on_disk)

    def read_file(self, sparse: bool) -> Iterator[bytes]:
        return self._client.read_file(self._box, self.path, self._user, self.checkpoint, sparse=sparse)

    def read_folder(self, exclude: Sequence[str]) -> Iterator[bytes]:
        return self._client.read_folder(
            self._box, self.path, self._user, self.checkpoint, exclude=exclude, sparse=True
        )

    def write_file(self, content: Iterable[bytes], mode: int, sparse: bool) -> None:
        self._client.write_file(self._box, self.path, content, mode, self._user, sparse=sparse)

    def write_folder(self, archive: Iterable[bytes], mode: int | None) -> None:
        self._client.write_folder(self._box, self.path, archive, self._user, mode)


Place = Here | InBox


class Source(NamedTuple):
    place: Place
    found: Found
    exclude: list[str]

    def write_to(self, target: Place, folder_mode: int | None) -> None:
        if self.found.is_folder:
            target.write_folder(self.place.read_folder(self.exclude), folder_mode)
        else:
            sparse = self.found.has_holes
            target.write_file(self.place.read_file(sparse), self.found.mode, sparse)


def copy_as_cp(origins: Sequence[Place], target: Place, exclude: Sequence[str] = ()) -> None:
    """A copy to a folder that exists goes inside it, and several always do."""
    sources = _sources(origins, exclude)
    there = _stat(target)
    if len(origins) > 1 and not (there.is_folder if there else target.path.endswith("/")):
        advice = "" if there else f" To make it, write {target.path}/."
        raise Invalid(f"Several sources need a folder to go into, and {target.path} is not one.{advice}")
    for source in sources:
        _require_room(source, target, there)
        name = source.place.name
        is_for_a_folder = target.path.endswith("/") and (len(origins) > 1 or not source.found.is_folder)
        if there.is_folder if there else is_for_a_folder:
            # A folder that only receives what another holds keeps its own mode.
            source.write_to(target.inside(name), None if name == "." else source.found.mode)
        else:
            source.write_to(target, source.found.mode)


def copy_exactly(origin: Place, target: Place, exclude: Sequence[str] = ()) -> None:
    """A folder's copy is `target` itself, whether that exists or not, so doing it twice nests nothing."""
    _patterns(exclude)
    source = Source(origin, origin.stat(), _within(origin.name, exclude))
    _require_room(source, target, there := _stat(target))
    if not source.found.is_folder and (there.is_folder if there else target.path.endswith("/")):
        target = target.inside(origin.name)
    source.write_to(target, (there or source.found).mode)


def as_archive(origins: Sequence[Place], exclude: Sequence[str] = ()) -> Iterator[bytes]:
    sources = _sources(origins, exclude)
    with folders.distrusting():
        yield from tars.archive_of(entry for source in sources for entry in _entries(source))


def _sources(origins: Sequence[Place], exclude: Sequence[str]) -> list[Source]:
    """All are looked at before any is copied, so that a mistake in the last changes nothing."""
    patterns = [pattern for pattern in _patterns(exclude) if not pattern.is_anchored]
    sources: list[Source] = []
    paths: dict[str, str] = {}
    for origin in origins:
        found, name = origin.stat(), origin.name
        if name != ".":
            if any(pattern.matches(name, found.is_folder) for pattern in patterns):
                continue
            if name in paths:
                raise Invalid(f"{paths[name]} and {origin.path} would both be copied to {name}.")
            paths[name] = origin.path
        sources.append(Source(origin, found, _within(name, exclude)))
    if not sources:
        raise Invalid("Every source is excluded, so there is nothing to copy.")
    return sources


def _patterns(exclude: Sequence[str]) -> list[walking.Pattern]:
    try:
        return [walking.Pattern(text) for text in exclude]
    except ValueError as error:
        raise Invalid(str(error)) from None


def _within(name: str, exclude: Sequence[str]) -> list[str]:
    """A pattern may begin with the folder's own name, as a shell completes it."""
    named = [text.removeprefix("./").partition("/") for text in exclude]
    return [*exclude, *(f"/{rest}" for first, _, rest in named if first == name and rest.strip("/."))]


def _stat(place: Place) -> Found | None:
    try:
        return place.stat()
    except NotFound:
        return None


def _require_room(source: Source, target: Place, there: Found | None) -> None:
    if source.found.is_folder and there and not there.is_folder:
        raise Invalid(f"{source.place.path} is a folder, and {target.path} is a file.")


def _entries(source: Source) -> tars.Entries:
    place, found = source.place, source.found
    if found.is_folder:
        yield from folders.under(place.name, place.read_folder(source.exclude))
    elif found.has_holes:
        for member, content in folders.under(".", place.read_file(sparse=True)):
            if not member.isfile():
                raise tarfile.ReadError("it should hold one file, and nothing else")
            member.name = place.name
            yield member, content
    else:
        # The header gives the size, and that of a file in /proc is known only once it has been read.
        with tempfile.SpooledTemporaryFile(MAX_IN_MEMORY) as spool:
            for data in place.read_file(sparse=False):
                spool.write(data)
            member = tarfile.TarInfo(place.name)
            member.size, member.mode, member.mtime = spool.tell(), found.mode, time.time()
            yield member, tars.content_of(spool, member)


def _filled(content: tars.Pieces) -> Iterator[bytes]:
    for piece in content:
        if isinstance(piece, int):
            yield from (bytes(min(tars.BLOCK, left)) for left in range(piece, 0, -tars.BLOCK))
        else:
            yield piece
