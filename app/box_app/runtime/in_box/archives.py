"""Packs, unpacks and copies files and folders. It flushes what it writes."""

import contextlib
import errno
import fcntl
import os
import signal
import stat
import sys
import tarfile
import time

from box_app.runtime.in_box.basics import accounts, expand, failure
from box_client.tars import BLOCK, Entries, archive_of, only_file, read_archive
from box_client.trees import Escape, Writer, error_at
from box_client.walking import describe, require_regular, single, walk


def main(action: str, path: str, *arguments: str) -> None:
    signal.signal(signal.SIGHUP, lambda *_: sys.exit(1))  # So that a sender's going leaves no litter.
    for pipe in (0, 1):
        with contextlib.suppress(OSError):
            fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, 4 * BLOCK)  # Fewer turns between this and the agent.
    try:
        globals()[action](expand(path), *arguments)
    except Escape as error:
        sys.exit(f"EINVAL {error.args[0]!r} would land outside the folder")
    except tarfile.TarError as error:
        sys.exit(f"EINVAL the archive is damaged: {error}")
    except OSError as error:
        raise failure(error) from None


def pack(folder: str, holes: str, *exclude: str) -> None:
    def entries() -> Entries:
        yield describe(".", os.stat(folder)), ()
        yield from walk(folder, lambda _: None, prefix="./", exclude=exclude, sparse=holes == "sparse")

    os.scandir(folder).close()  # A refusal then comes before any of the archive.
    _send(entries())


def pack_file(path: str) -> None:
    _send(single(path, os.path.basename(path)))


def _send(entries: Entries) -> None:
    users, groups = accounts("/etc/passwd"), accounts("/etc/group")

    def with_owners() -> Entries:
        for member, content in entries:
            member.uname, member.gname = users.get(member.uid, [""])[0], groups.get(member.gid, [""])[0]
            yield member, content

    with open(1, "wb", BLOCK, closefd=False) as output:
        output.writelines(archive_of(with_owners()))


def unpack(folder: str, mode: str) -> None:
    with Writer(folder, int(mode, 8) if mode else None, in_box=True) as writer:
        for member, content in read_archive(sys.stdin.buffer):
            writer.add(member, content)


def unpack_file(path: str, mode: str) -> None:
    """As the agent writes a file: through a link, and only over one that the user may write."""
    if path.endswith("/"):
        raise error_at(errno.EISDIR, path)
    folder, name = os.path.split(path := os.path.realpath(path))
    member = tarfile.TarInfo(name)
    with contextlib.suppress(FileNotFoundError):
        require_regular(path, existing := os.stat(path))
        if not os.access(path, os.W_OK):
            raise error_at(errno.EACCES, path)
        member.mode = stat.S_IMODE(existing.st_mode)
    member.mode, member.mtime = int(mode, 8) if mode else member.mode, time.time()
    with Writer(folder, None, in_box=True) as writer:
        writer.add(member, only_file(read_archive(sys.stdin.buffer)))


def copy(source: str, target: str, *flags: str) -> None:
    source, target, preserve = os.path.realpath(source), os.path.realpath(expand(target)), "-p" in flags
    status = os.stat(source)
    if not ((is_folder := stat.S_ISDIR(status.st_mode)) and "-r" in flags):
        require_regular(source, status)
    if os.path.commonpath([source, target]) == source:
        raise OSError(errno.EINVAL, "Cannot be copied onto or into itself", source)
    folder, name = os.path.split(target)
    if not is_folder:
        os.stat(folder)
        if os.path.exists(target) and not os.access(target, os.W_OK):
            raise error_at(errno.EACCES, target)

    def refuse(path: str) -> None:
        raise OSError(errno.EINVAL, "Not a regular file", path)

    def tree() -> Entries:
        yield describe(name, status), ()
        yield from walk(source, refuse, prefix=f"{name}/", sparse=True)

    with Writer(folder, None, in_box=True, keep_owners=preserve) as writer:
        for member, content in tree() if is_folder else single(source, name):
            if not preserve:
                member.mode, member.mtime = member.mode & 0o777, time.time()
            writer.add(member, content)
