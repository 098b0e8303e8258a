"""Describes, lists and makes paths. `runtime.entries` reads what it prints."""

import errno
import heapq
import os
import stat
from collections.abc import Iterator

from box_app.runtime.in_box.basics import accounts, answer, expand, failure


def main(action: str, path: str, *arguments: str) -> None:
    try:
        path = expand(path)
        if action == "expand":
            return answer(path)
        if action == "make":
            _make_folder(path, *arguments)
        path = "/" + "/".join(_parts(path)) + "/" * (path.endswith("/") and not os.path.isdir(path))
        describe = _Describer()
        # A link that leads nowhere stands for itself.
        follows = action != "describe_itself" and os.path.exists(path)
        describe(path, status := os.stat(path, follow_symlinks=follows))
        if action == "list" and stat.S_ISDIR(status.st_mode):
            most, after, depth = arguments
            start = bytes.fromhex(after).split(b"/") if after else []
            held = _under(os.fsencode(path), start, int(most), int(depth))
            for _, (found, status) in zip(range(int(most)), held, strict=False):
                describe(os.fsdecode(found), status)
    except OSError as error:
        if isinstance(error.filename, bytes):
            error.filename = os.fsdecode(error.filename)
        raise failure(error) from None


def _parts(path: str) -> list[str]:
    """Of the absolute path. `..` stays, since it may follow a link."""
    return [part for part in os.path.join(os.getcwd(), path).split("/") if part not in ("", ".")]


def _make_folder(path: str, mode: str, owner: str) -> None:
    if os.path.isdir(path):
        return
    if os.path.lexists(path.rstrip("/")):
        raise OSError(errno.EEXIST, "Something other than a folder is there", path)
    ids, parts = _ids_of(owner) if owner else None, _parts(path)
    steps = ["/" + "/".join(parts[: n + 1]) for n in range(len(parts))]
    missing = [each for each in steps if not os.path.exists(each) and ".." not in each.split("/")]
    os.makedirs(path, int(mode or "777", 8) & 0o777, exist_ok=True)
    if ids:
        for each in missing:
            os.chown(each, *ids, follow_symlinks=False)
    if mode:
        os.chmod(path, int(mode, 8))
    os.sync()


def _ids_of(user: str) -> tuple[int, int]:
    for uid, row in accounts("/etc/passwd").items():
        if user in (row[0], row[2]) and row[3].isdecimal():
            return uid, int(row[3])
    raise OSError(errno.EINVAL, "There is no such user in this box", user)


class _Describer:
    def __init__(self) -> None:
        self._users, self._groups = accounts("/etc/passwd"), accounts("/etc/group")

    def __call__(self, path: str, status: os.stat_result) -> None:
        try:
            target = os.readlink(path) if stat.S_ISLNK(status.st_mode) else ""
        except FileNotFoundError:
            target = ""
        owner = self._users.get(status.st_uid, [status.st_uid])[0]
        group = self._groups.get(status.st_gid, [status.st_gid])[0]
        answer(path, status.st_mode, status.st_size, status.st_blocks, status.st_mtime, owner, group, target)


def _under(
    folder: bytes, after: list[bytes], batch: int, depth: int
) -> Iterator[tuple[bytes, os.stat_result]]:
    """What comes after the path whose parts are `after`. It follows no links, and passes over what goes."""
    for name in _names(folder, after[0] if after else b"", batch):
        is_listed = bool(after) and name == after[0]
        try:
            status = os.lstat(path := os.path.join(folder, name))
            if not is_listed:
                yield path, status
            if depth > 1 and stat.S_ISDIR(status.st_mode):
                yield from _under(path, after[1:] if is_listed else [], batch, depth - 1)
        except FileNotFoundError:
            pass


def _names(folder: bytes, first: bytes, batch: int) -> Iterator[bytes]:
    """In order, from `first`. It holds only a batch, however many there are."""
    batch += 1  # The first may be one that was listed already.
    while True:
        with os.scandir(folder) as held:
            names = heapq.nsmallest(batch, (each.name for each in held if each.name >= first))
        yield from names
        if len(names) < batch:
            return
        first = names[-1] + b"\0"
