"""Copies files and folders to, from and between boxes, for `box cp` and for `upload` and `download`."""

import copy
import os
import posixpath
import stat
import tarfile
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PurePosixPath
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

    def is_link(self) -> bool:
        return os.path.islink(self.path)

    def remove(self) -> None:
        os.unlink(self.path)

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

    def is_link(self) -> bool:
        try:
            return self._client.stat(self._box, self.path, self._user, follow=False).kind == "link"
        except NotFound:
            return False

    def remove(self) -> None:
        self._client.remove_file(self._box, self.path, user=self._user)

    def holds(self, other: "Place") -> bool:
        """Whether the other, which need not exist, is this folder or lies in it."""
        if not isinstance(other, InBox) or self.checkpoint or other._box.lower() != self._box.lower():
            return False
        path = other.path
        while True:
            try:
                found = self._client.stat(self._box, path, self._user).path
                break
            except NotFound:
                if path == (path := posixpath.dirname(path.rstrip("/")) or "."):
                    raise
        own = self._client.stat(self._box, self.path, self._user).path
        return PurePosixPath(posixpath.normpath(found)).is_relative_to(posixpath.normpath(own))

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

    def write_into(self, folder: Place) -> None:
        """Under its own name. A link of that name may have come from a box, so it is never followed."""
        name = self.place.name
        if name != "." and (target := folder.inside(name)).is_link():
            if self.found.is_folder:
                raise Invalid(f"{self.place.path} is a folder, and {target.path} is a link.")
            target.remove()
        # A folder that only receives what another holds keeps its own mode.
        self.write_to(folder.inside(name), None if name == "." else self.found.mode)


def copy_as_cp(origins: Sequence[Place], target: Place, exclude: Sequence[str] = ()) -> None:
    """A copy to a folder that exists goes inside it, and several always do."""
    sources = _sources(origins, exclude)
    there = _stat(target)
    if len(origins) > 1 and not (there.is_folder if there else target.path.endswith("/")):
        advice = "" if there else f" To make it, write {target.path}/."
        raise Invalid(f"Several sources need a folder to go into, and {target.path} is not one.{advice}")
    for source in sources:
        _require_room(source, target, there)
        if there and len(sources) > 1:
            _require_same_kind(source, target.inside(source.place.name))
    for source in sources:
        is_for_a_folder = target.path.endswith("/") and (len(origins) > 1 or not source.found.is_folder)
        if there.is_folder if there else is_for_a_folder:
            source.write_into(target)
        else:
            source.write_to(target, source.found.mode)


def copy_exactly(origin: Place, target: Place, exclude: Sequence[str] = ()) -> None:
    """A folder's copy is `target` itself, whether that exists or not, so doing it twice nests nothing."""
    _patterns(exclude)
    source = Source(origin, origin.stat(), _within(origin, exclude))
    _require_room(source, target, there := _stat(target))
    if not source.found.is_folder and (there.is_folder if there else target.path.endswith("/")):
        source.write_into(target)
    else:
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
        sources.append(Source(origin, found, _within(origin, exclude)))
    if not sources:
        raise Invalid("Every source is excluded, so there is nothing to copy.")
    return sources


def _patterns(exclude: Sequence[str]) -> list[walking.Pattern]:
    try:
        return [walking.Pattern(text) for text in exclude]
    except ValueError as error:
        raise Invalid(str(error)) from None


def _within(folder: Place, exclude: Sequence[str]) -> list[str]:
    """A pattern may begin with the folder's own path, or with the end of that, as a shell completes it."""
    typed = os.path.abspath(folder.path) if isinstance(folder, Here) else folder.path
    own, found = PurePosixPath(typed).parts, list(exclude)
    for text in exclude:
        parts = PurePosixPath(text).parts
        for length in range(1, min(len(own), len(parts) - 1) + 1):
            if parts[:length] == own[-length:]:
                found.append("/" + "/".join(parts[length:]) + "/" * text.endswith("/"))
    return found


def _stat(place: Place) -> Found | None:
    try:
        return place.stat()
    except NotFound:
        return None


def _require_room(source: Source, target: Place, there: Found | None) -> None:
    if source.found.is_folder and there and not there.is_folder:
        raise Invalid(f"{source.place.path} is a folder, and {target.path} is a file.")
    if source.found.is_folder and isinstance(source.place, InBox) and source.place.holds(target):
        raise Invalid(f"{source.place.path} cannot be copied into itself.")


def _require_same_kind(source: Source, target: Place) -> None:
    if (there := _stat(target)) and there.is_folder != source.found.is_folder and not target.is_link():
        kinds = ("folder", "file") if source.found.is_folder else ("file", "folder")
        raise Invalid(f"{source.place.path} is a {kinds[0]}, and {target.path} is a {kinds[1]}.")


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
