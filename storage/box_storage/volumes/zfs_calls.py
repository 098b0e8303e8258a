"""ZFS through libzfs_core, and through the `zfs` command for what that lacks. Calls block."""

import contextlib
import errno
import fcntl
import os
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from box_storage.errors import VolumeError
from box_storage.volumes import zfs_stream

SEARCH_PATH = f"{os.environ.get('PATH', os.defpath)}:/usr/sbin:/sbin"
INSTALL = "Run: deploy/install --server --zfs DATASET"
BLKZNAME = 0x8100127D
DEVICE_DEADLINE = 60


def library() -> Any:
    try:
        import libzfs_core
    except ImportError:
        raise VolumeError(f"The distribution's python3-pyzfs cannot be imported. {INSTALL}") from None
    if not hasattr(libzfs_core, "lzc_channel_program"):
        raise VolumeError(f"This pyzfs is the obsolete one from PyPI, not the distribution's. {INSTALL}")
    return libzfs_core


def call(function: str, *arguments: object, **options: object) -> Any:
    """Names are given as text. Raises OSError with ZFS's own errno."""
    zfs = library()
    try:
        return getattr(zfs, function)(*map(_encoded, arguments), **options)
    except zfs.exceptions.ZFSError as error:
        cause = error.errors[0] if getattr(error, "errors", None) else error
        raise OSError(cause.errno or errno.EIO, f"ZFS: {cause.message}", str(arguments[0])) from None


def command(*arguments: str) -> list[list[str]]:
    program = shutil.which("zfs", path=SEARCH_PATH)
    if program is None:
        raise VolumeError(
            "ZFS is not installed. Install zfsutils-linux and its kernel module, and make a pool."
        )
    done = subprocess.run([program, *arguments], stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode != 0:
        raise VolumeError(f"zfs {arguments[0]} failed: {done.stderr.strip()}")
    return [line.split("\t") for line in done.stdout.splitlines()]


def numbers(name: str, *properties: str) -> list[int]:
    return [int(value) for (value,) in command("get", "-Hpo", "value", ",".join(properties), name)]


def find_device(zvol: str) -> Path:
    """udev's links come late, or point at another zvol: only the device itself can say whose it is."""
    deadline = time.monotonic() + DEVICE_DEADLINE
    link = Path("/dev/zvol", zvol)
    while time.monotonic() < deadline:
        if _zvol_behind(path := link.resolve()) == zvol:
            return path
        for path in sorted(Path("/dev").glob("zd*[0-9]"), key=_age):
            if "p" not in path.name and _zvol_behind(path) == zvol:
                return path
        time.sleep(0.02)  # The kernel makes the device in the background, and tells only udev.
    raise VolumeError(f"The device of {zvol} did not appear. Check `zpool status`.")


def changes(
    snapshot: str, since: str | None, size: int, is_abandoned: Callable[[], bool]
) -> zfs_stream.Changes:
    reader, writer = os.pipe()

    def send() -> None:
        try:
            call("lzc_send", snapshot, since, writer, flags=["compress", "embedded_data", "large_blocks"])
        finally:
            os.close(writer)

    with ThreadPoolExecutor(1) as sender:
        sending = sender.submit(send)
        try:
            with open(reader, "rb", buffering=1 << 20) as stream:
                return zfs_stream.read_changes(stream, size, is_abandoned)
        finally:
            # These only echo the reader's failure.
            with contextlib.suppress(BrokenPipeError, InterruptedError):
                sending.result()


@contextlib.contextmanager
def opened(zvol: str, flags: int) -> Iterator[int]:
    fd = os.open(find_device(zvol), flags)
    try:
        yield fd
    finally:
        os.close(fd)


def _encoded(value: object) -> object:
    if isinstance(value, list):
        return [_encoded(each) for each in value]
    return value.encode() if isinstance(value, str) else value


def _zvol_behind(device: Path) -> str | None:
    with contextlib.suppress(OSError), device.open("rb", buffering=0) as file:
        return fcntl.ioctl(file, BLKZNAME, bytes(256)).partition(b"\0")[0].decode()
    return None


def _age(device: Path) -> float:
    with contextlib.suppress(OSError):
        return -device.stat().st_ctime
    return 0
