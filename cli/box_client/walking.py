"""Reads trees of files, less what patterns exclude.

The service also runs this file in boxes, so it may import only the standard library and `tars`.
"""

import errno
import fnmatch
import os
import stat
import tarfile
from collections.abc import Callable, Sequence

from box_client.tars import Entries, content_of, find_holes

TYPES = {
    stat.S_IFREG: tarfile.REGTYPE,
    stat.S_IFDIR: tarfile.DIRTYPE,
    stat.S_IFLNK: tarfile.SYMTYPE,
    stat.S_IFIFO: tarfile.FIFOTYPE,
    stat.S_IFCHR: tarfile.CHRTYPE,
    stat.S_IFBLK: tarfile.BLKTYPE,
}


class Pattern:
    """Matches the end of a path, or all of it if it starts with `/`. With a last `/`, only a folder's."""

    def __init__(self, text: str) -> None:
        self.parts = [part for part in text.split("/") if part not in ("", ".")]
        self.is_anchored = text.startswith(("/", "./"))
        self._only_folders = text.endswith("/")
        if not self.parts or ".." in self.parts or "\0" in text:
            raise ValueError(f"{text[:80]!r} is not a pattern. Give one such as node_modules or '*.log'.")

    def matches(self, name: str, is_folder: bool) -> bool:
        if self._only_folders and not is_folder:
            return False
        parts = name.split("/")
        # How many parts are still to match, in each way of matching so far. It goes from the end.
        ways = {len(parts)}
        for wanted in reversed(self.parts):
            if wanted == "**":
                ways = set(range(max(ways) + 1))
            elif not (ways := {n - 1 for n in ways if n and fnmatch.fnmatchcase(parts[n - 1], wanted)}):
                return False
        return 0 in ways or not self.is_anchored


def walk(
    folder: str,
    on_socket: Callable[[str], None],
    *,
    prefix: str = "",
    exclude: Sequence[str] = (),
    sparse: bool = False,
) -> Entries:
    """All that a folder holds, named from `prefix`."""
    patterns = [Pattern(text) for text in exclude]
    linked: dict[tuple[int, int], str] = {}
    pending = [""]
    while pending:
        parent = pending.pop()
        for name in (parent + last for last in sorted(os.listdir(os.path.join(folder, parent)))):
            status = os.lstat(path := os.path.join(folder, name))
            is_folder = stat.S_ISDIR(status.st_mode)
            if any(pattern.matches(name, is_folder) for pattern in patterns):
                continue
            if stat.S_IFMT(status.st_mode) not in TYPES:
                on_socket(path)
                continue
            member = describe(prefix + name, status)
            if member.isfile() and status.st_nlink > 1:
                first = linked.setdefault((status.st_dev, status.st_ino), member.name)
                if first != member.name:
                    member.type, member.linkname, member.size = tarfile.LNKTYPE, first, 0
            if member.issym():
                member.linkname = os.readlink(path)
            if is_folder:
                pending.append(f"{name}/")
            yield from _with_content(path, member, sparse) if member.isfile() else [(member, ())]


def single(path: str, name: str) -> Entries:
    """The one file at `path`, with its holes."""
    require_regular(path, status := os.stat(path))
    return _with_content(path, describe(name, status), sparse=True)


def require_regular(path: str, status: os.stat_result) -> None:
    if stat.S_ISDIR(status.st_mode):
        raise OSError(errno.EISDIR, os.strerror(errno.EISDIR), path)
    if not stat.S_ISREG(status.st_mode):
        raise OSError(errno.EINVAL, "Not a regular file", path)


def describe(name: str, status: os.stat_result) -> tarfile.TarInfo:
    member = tarfile.TarInfo(name)
    member.type, member.mode = TYPES[stat.S_IFMT(status.st_mode)], stat.S_IMODE(status.st_mode)
    member.uid, member.gid, member.mtime = status.st_uid, status.st_gid, status.st_mtime
    member.size = status.st_size if member.isfile() else 0
    if member.ischr() or member.isblk():
        member.devmajor, member.devminor = os.major(status.st_rdev), os.minor(status.st_rdev)
    return member


def _with_content(path: str, member: tarfile.TarInfo, sparse: bool) -> Entries:
    with open(path, "rb", buffering=0) as file:
        if sparse:
            find_holes(file, member)
        yield member, content_of(file, member)
