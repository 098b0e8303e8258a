"""A trail's files: for each lane, one of JSON lines and the one before it. All of this blocks."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from box_storage import durable

# A version that cannot read another's files never opens them.
SUFFIX = ".v1.jsonl"
OLDER = ".older"
FILE_SIZE = 512 * 1024
BUSY_LANES = ("use", "connection", "process")
BUSY_FILE_SIZE = 2 * 1024 * 1024
BLOCK = 64 * 1024


def file_size(lane: str) -> int:
    return BUSY_FILE_SIZE if lane in BUSY_LANES else FILE_SIZE


def append(folder: Path, lane: str, lines: bytes) -> None:
    """Writes all of the lines, or none."""
    folder.mkdir(mode=0o700, exist_ok=True)
    path = folder / f"{lane}{SUFFIX}"
    with contextlib.suppress(FileNotFoundError):
        if path.stat().st_size + len(lines) > file_size(lane):
            path.replace(f"{path}{OLDER}")
    file = os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600)
    try:
        size = os.fstat(file).st_size
        if size and os.pread(file, 1, size - 1) != b"\n":  # The host crashed halfway through a line.
            lines = b"\n" + lines
        try:
            while lines:
                lines = lines[os.write(file, lines) :]
        except OSError:
            os.ftruncate(file, size)
            raise
    finally:
        os.close(file)


def replace(folder: Path, lane: str, lines: list[bytes]) -> None:
    """Keeps the newest of them, as many as both of the lane's files would hold."""
    folder.mkdir(mode=0o700, exist_ok=True)
    data = b"".join(line + b"\n" for line in lines)
    start = data.rfind(b"\n", 0, max(len(data) - 2 * file_size(lane), 0)) + 1
    durable.write(folder / f"{lane}{SUFFIX}{OLDER}", data[start:])
    (folder / f"{lane}{SUFFIX}").unlink(missing_ok=True)


def sync(folder: Path, lanes: Iterable[str]) -> None:
    files = (folder / f"{lane}{SUFFIX}{age}" for lane in lanes for age in ("", OLDER))
    for path in (*files, folder, folder.parent):
        with contextlib.suppress(OSError):
            durable.sync(path)


def names(folder: Path) -> set[str]:
    files = (path.name.removesuffix(OLDER) for path in folder.glob("*"))
    return {name.removesuffix(SUFFIX) for name in files if name.endswith(SUFFIX)}


def newest_first(folder: Path, lane: str) -> Iterator[bytes]:
    """Reads only as far back as it is asked to. A damaged file gives lines that are not JSON."""
    for name in (f"{lane}{SUFFIX}", f"{lane}{SUFFIX}{OLDER}"):
        with contextlib.suppress(FileNotFoundError), (folder / name).open("rb", buffering=0) as file:
            end, rest = file.seek(0, os.SEEK_END), b""
            while end:
                start = max(end - BLOCK, 0)
                rest, *lines = (os.pread(file.fileno(), end - start, start) + rest[:BLOCK]).split(b"\n")
                yield from reversed(lines)
                end = start
            yield rest
