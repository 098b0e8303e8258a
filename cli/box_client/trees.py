"""Writes trees of files as `cp -r` does, keeping modes and links. Each file is its old self or its new one.

The service also sends this file into boxes and runs it there, so that it works with an agent of any age.
It may therefore import only the standard library.
"""

import contextlib
import errno
import io
import os
import signal
import stat
import sys
import tarfile
import time
from collections.abc import Iterable, Iterator
from typing import IO, Self

BLOCK = 256 * 1024
# New files wait beside the old ones for a flush that they share. These bound the room that takes.
BATCH_BYTES, BATCH_FILES = 64 << 20, 2000
SET_ID = stat.S_ISUID | stat.S_ISGID
SPECIAL = SET_ID | stat.S_ISVTX


class Escape(ValueError):
    """An entry would land outside the folder. Its name is the argument."""


class _StrictHeader(tarfile.TarInfo):
    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Self:
        """tarfile would take a damaged or missing header for the archive's end."""
        try:
            return super().fromtarfile(archive)
        except tarfile.EOFHeaderError:  # type: ignore[attr-defined]
            raise
        except tarfile.HeaderError:
            raise tarfile.ReadError("it is cut short, or is not a tar archive") from None


class _Forward(io.BufferedIOBase):
    """A stream as a file that seeks only onwards. tarfile's own way with one copies each byte five times."""

    def __init__(self, source: IO[bytes]) -> None:
        self.head = source.read(tarfile.BLOCKSIZE)
        self._source = source
        self._position = 0

    def read(self, size: int | None = -1) -> bytes:
        assert size is not None and size >= 0
        data, self.head = self.head[:size], self.head[size:]
        data += self._source.read(size - len(data))
        self._position += len(data)
        return data

    def tell(self) -> int:
        return self._position

    def seek(self, position: int, _whence: int = 0) -> int:
        if position < self._position:
            raise tarfile.ReadError("its entries overlap")
        while self._position < position and self.read(min(BLOCK, position - self._position)):
            pass
        return self._position


def read_archive(source: IO[bytes]) -> Iterator[tuple[tarfile.TarInfo, Iterable[bytes]]]:
    """Each entry, with its content if it is a file. The archive may be compressed."""

    def content(member: tarfile.TarInfo) -> Iterator[bytes]:
        file = stream if is_plain and not member.issparse() else archive.extractfile(member)
        left = member.size
        while left > 0:
            if not (file and (data := file.read(min(BLOCK, left)))):
                raise tarfile.ReadError("it is cut short")
            left -= len(data)
            yield data

    stream = _Forward(source)
    is_plain = stream.head[257:262] == b"ustar"
    with tarfile.open(fileobj=stream, mode="r:" if is_plain else "r|*", tarinfo=_StrictHeader) as archive:
        while member := archive.next():
            yield member, content(member) if member.isfile() else ()
            archive.members.clear()  # type: ignore[attr-defined]  # It would otherwise keep them all.
    while source.read(BLOCK):  # A sender's failure shows only at the very end.
        pass


def blocks(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        while data := file.read(BLOCK):
            yield data


def walk(folder: str) -> Iterator[tuple[str, tarfile.TarInfo | None]]:
    """The path and entry of all that a folder holds. A socket has no entry."""

    def fail(error: OSError) -> None:
        raise error

    describer = tarfile.TarFile(fileobj=io.BytesIO(), mode="w")
    for parent, subfolders, files in os.walk(folder, onerror=fail):
        for path in (os.path.join(parent, name) for name in sorted(subfolders + files)):
            yield path, describer.gettarinfo(path, os.path.relpath(path, folder))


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

    def add(self, member: tarfile.TarInfo, content: Iterable[bytes]) -> None:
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
                    raise _error(errno.ENOTDIR, parent)
            self._folders[key] = parent  # It stays true, since nothing here replaces a folder.
        return os.path.join(self._folders[key], parts[-1])

    def _open_folder(self, path: str, mode: int) -> None:
        """It stays open to its owner until all is in it."""
        if (existing := _status(path)) is None:
            os.mkdir(path, mode & 0o777 | 0o700)
        elif not stat.S_ISDIR(existing.st_mode):
            raise _error(errno.ENOTDIR, path)
        elif existing.st_mode & 0o700 != 0o700:
            with contextlib.suppress(PermissionError):
                os.chmod(path, stat.S_IMODE(existing.st_mode) | 0o700)
        self._final_modes[path] = mode

    def _add_beside(self, path: str, member: tarfile.TarInfo, content: Iterable[bytes]) -> None:
        if (existing := _status(path)) and stat.S_ISDIR(existing.st_mode):
            raise _error(errno.EISDIR, path)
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
        self, path: str, member: tarfile.TarInfo, content: Iterable[bytes], replaced: os.stat_result | None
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
                file.writelines(content)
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


def unpack(folder: str, mode: int | None) -> None:
    import fcntl  # Not on Windows.

    with contextlib.suppress(OSError):
        fcntl.fcntl(0, fcntl.F_SETPIPE_SZ, 4 * BLOCK)  # Fewer turns between this and the agent.
    with Writer(folder, mode, in_box=True) as writer:
        for member, content in read_archive(sys.stdin.buffer):
            writer.add(member, content)


def copy(source: str, target: str, *, recursive: bool, preserve: bool) -> None:
    source, target = os.path.realpath(source), os.path.realpath(target)
    status = os.stat(source)
    if (is_folder := stat.S_ISDIR(status.st_mode)) and not recursive:
        raise _error(errno.EISDIR, source)
    if not (is_folder or stat.S_ISREG(status.st_mode)):
        raise OSError(errno.EINVAL, "Not a regular file", source)
    if os.path.commonpath([source, target]) == source:
        raise OSError(errno.EINVAL, "Cannot be copied onto or into itself", source)
    folder, name = os.path.split(target)
    if not is_folder:
        os.stat(folder)
        if os.path.exists(target) and not os.access(target, os.W_OK):
            raise _error(errno.EACCES, target)
    itself = tarfile.TarFile(fileobj=io.BytesIO(), mode="w").gettarinfo(source, name)
    with Writer(folder, None, in_box=True, keep_owners=preserve) as writer:

        def add(path: str, member: tarfile.TarInfo) -> None:
            if not preserve:
                member.mode, member.mtime = member.mode & 0o777, time.time()
            writer.add(member, blocks(open(path, "rb")) if member.isfile() else ())  # noqa: SIM115

        add(source, itself)
        for path, member in walk(source) if is_folder else ():
            if member is None:
                raise OSError(errno.EINVAL, "Not a regular file", path)
            member.name = f"{name}/{member.name}"
            if member.islnk():
                member.linkname = f"{name}/{member.linkname}"
            add(path, member)


def _status(path: str) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except FileNotFoundError:
        return None


def _remove(path: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)


def _error(number: int, path: str) -> OSError:
    return OSError(number, os.strerror(number), path)


def _main(action: str, *arguments: str) -> None:
    """In a box. A failure is the name of an errno and a message, on standard error."""
    import pwd  # Not on Windows.

    def expand(path: str) -> str:
        if path != "~" and not path.startswith("~/"):
            return path
        with contextlib.suppress(KeyError):
            os.environ["HOME"] = pwd.getpwuid(os.getuid()).pw_dir  # A box may have set another.
        return os.path.expanduser(path)

    signal.signal(signal.SIGHUP, lambda *_: sys.exit(1))  # So that a sender's going leaves no litter.
    try:
        if action == "unpack":
            folder, mode = arguments
            unpack(expand(folder), int(mode, 8) if mode else None)
        else:
            source, target, *flags = arguments
            copy(expand(source), expand(target), recursive="-r" in flags, preserve="-p" in flags)
    except Escape as error:
        sys.exit(f"EINVAL {error.args[0]!r} would land outside the folder")
    except tarfile.TarError as error:
        sys.exit(f"EINVAL the archive is damaged: {error}")
    except OSError as error:
        code = errno.errorcode.get(error.errno or errno.EINVAL, "EIO")
        sys.exit(f"{code} {error.filename}: {error.strerror}" if error.filename else f"{code} {error}")


if __name__ == "__main__":
    _main(*sys.argv[1:])
