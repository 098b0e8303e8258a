"""Writes trees of files as `cp -r` does, with modes, links and holes. Each file is old or new, and whole.

The service also runs this file in boxes, so it may import only the standard library and `tars`.
"""

import contextlib
import errno
import os
import stat
import tarfile
from typing import Self

from box_client.tars import Pieces, write_content

# New files wait beside the old ones for a flush that they share. These bound the room that takes.
BATCH_BYTES, BATCH_FILES = 64 << 20, 2000
SET_ID = stat.S_ISUID | stat.S_ISGID
SPECIAL = SET_ID | stat.S_ISVTX


class Escape(ValueError):
    """An entry would land outside the folder. Its name is the argument."""


class Writer:
    """Writes only inside `folder`. After a failure, the entries that had arrived whole are in place."""

    def __init__(self, folder: str, mode: int | None, *, in_box: bool, keep_owners: bool = False) -> None:
        """Without `mode`, a folder that exists keeps its own."""
        self._top = os.path.realpath(folder)
        self._in_box = in_box
        self._keep_owners = keep_owners
        self._folders = {"": self._top}  # Real paths, by name in the archive.
        self._final_modes: dict[str, int] = {}
        self._waiting: dict[str, str] = {}  # Where each new file is, by where it will be.
        self._waiting_bytes = 0
        self._takes_mode_of_dot = mode is None and not os.path.exists(self._top)
        os.makedirs(self._top if mode is None else os.path.dirname(self._top), exist_ok=True)
        if mode is not None:
            self._open_folder(self._top, mode)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self._commit()
        finally:
            for aside in self._waiting.values():
                _remove(aside)
            for path in sorted(self._final_modes, reverse=True):
                mode = self._final_modes[path]
                with contextlib.suppress(PermissionError):  # It is someone else's, as /tmp is.
                    # As with chmod(1) and cp, a shared folder stays one, and so does what is made in it.
                    os.chmod(path, mode if mode & SPECIAL else mode | os.stat(path).st_mode & SPECIAL)
        if self._in_box:
            os.sync()

    def add(self, member: tarfile.TarInfo, content: Pieces) -> None:
        path = self._place(member.name)
        try:
            if not member.isdir():
                self._add_beside(path, member, content)
            elif path != self._top or self._takes_mode_of_dot:
                self._open_folder(path, member.mode & 0o7777)
                self._give(path, member, None)
        except OSError as error:
            if error.errno is None:  # From a decompressor.
                raise
            raise OSError(error.errno, error.strerror, path) from None
        if len(self._waiting) >= BATCH_FILES or self._waiting_bytes >= BATCH_BYTES:
            self._commit()

    def _place(self, name: str) -> str:
        parts = [part for part in name.split("/") if part not in ("", ".")]
        if ".." in parts or "\0" in name or (name.startswith("/") and not self._in_box):
            raise Escape(name)
        if not parts:
            return self._top
        if (key := "/".join(parts[:-1])) not in self._folders:
            parent = self._top
            for part in parts[:-1]:
                parent = os.path.join(parent, part)
                if os.path.islink(parent):
                    parent = os.path.realpath(parent, strict=True)
                    if os.path.commonpath([parent, self._top]) != self._top:
                        raise Escape(name)
                elif not os.path.exists(parent):
                    os.mkdir(parent)
                if not os.path.isdir(parent):
                    raise error_at(errno.ENOTDIR, parent)
            self._folders[key] = parent  # It stays true, since nothing here replaces a folder.
        return os.path.join(self._folders[key], parts[-1])

    def _open_folder(self, path: str, mode: int) -> None:
        """It stays open to its owner until all is in it."""
        if (existing := _status(path)) is None:
            os.mkdir(path, mode & 0o777 | 0o700)
        elif not stat.S_ISDIR(existing.st_mode):
            raise error_at(errno.ENOTDIR, path)
        elif existing.st_mode & 0o700 != 0o700:
            with contextlib.suppress(PermissionError):
                os.chmod(path, stat.S_IMODE(existing.st_mode) | 0o700)
        self._final_modes[path] = mode

    def _add_beside(self, path: str, member: tarfile.TarInfo, content: Pieces) -> None:
        if (existing := _status(path)) and stat.S_ISDIR(existing.st_mode):
            raise error_at(errno.EISDIR, path)
        aside = os.path.join(os.path.dirname(path), f".box-upload-{os.urandom(6).hex()}")
        try:
            self._make(aside, member, content, existing)
            if earlier := self._waiting.pop(path, None):
                os.unlink(earlier)
            if member.issym():  # It has no data to wait for, and later entries may lie beyond it.
                os.rename(aside, path)
            else:
                self._waiting[path] = aside
                self._waiting_bytes += member.size
        except BaseException:
            _remove(aside)
            raise

    def _make(
        self, path: str, member: tarfile.TarInfo, content: Pieces, replaced: os.stat_result | None
    ) -> None:
        if member.islnk():
            original = self._place(member.linkname)
            return os.link(self._waiting.get(original, original), path, follow_symlinks=False)
        if member.issym():
            return os.symlink(member.linkname, path)
        mode = member.mode & 0o7777 & ~(0 if self._in_box else SET_ID)
        if member.isfifo():
            os.mkfifo(path, mode & 0o777)
        elif member.isdev():
            kind = stat.S_IFBLK if member.isblk() else stat.S_IFCHR
            os.mknod(path, kind | mode & 0o777, os.makedev(member.devmajor, member.devminor))
        else:
            with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode & 0o777), "wb") as file:
                write_content(file, content)
                if replaced and not self._in_box:  # Flushing a whole computer could take minutes.
                    file.flush()
                    os.fsync(file)
        self._give(path, member, replaced if replaced and stat.S_ISREG(replaced.st_mode) else None)
        with contextlib.suppress(PermissionError):  # Some file systems have no modes.
            os.chmod(path, mode)
        with contextlib.suppress(OverflowError, ValueError):
            os.utime(path, (member.mtime, member.mtime))

    def _give(self, path: str, member: tarfile.TarInfo, replaced: os.stat_result | None) -> None:
        with contextlib.suppress(PermissionError):
            if self._keep_owners:
                os.chown(path, member.uid, member.gid)
            elif replaced:
                os.chown(path, replaced.st_uid, replaced.st_gid)

    def _commit(self) -> None:
        if self._waiting and self._in_box:
            os.sync()  # Or a crash could leave a new name on an empty file.
        for path, aside in self._waiting.items():
            try:
                os.rename(aside, path)
            except OSError as error:
                raise OSError(error.errno, error.strerror, path) from None
            _remove(aside)  # A rename does nothing to two links to one file.
        self._waiting, self._waiting_bytes = {}, 0


def _status(path: str) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except FileNotFoundError:
        return None


def _remove(path: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)


def error_at(number: int, path: str) -> OSError:
    return OSError(number, os.strerror(number), path)
