"""A BOX_HOME on a file system of its own, which a test can fill."""

import contextlib
import os
import shutil
import subprocess

from tests.support.waiting import until


@contextlib.contextmanager
def small_disk(host, size):
    host.home.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size}", "small", host.home], check=True)
    try:
        yield
    finally:
        host.lose()
        subprocess.run(["umount", "--lazy", host.home], check=True)


def fill(host, leaving=0):
    with (host.home / "filler").open("ab", buffering=0) as filler:
        while (room := shutil.disk_usage(host.home).free - leaving) > 0:
            with contextlib.suppress(OSError):  # The service is writing too.
                os.posix_fallocate(filler.fileno(), os.fstat(filler.fileno()).st_size, min(room, 64 << 20))


@contextlib.contextmanager
def shrunk(host, leaving):
    """Leaves as little room as `fill`, without the seconds that it takes to allocate the rest."""

    def resize(size):
        return subprocess.run(["mount", "-o", f"remount,size={size}", host.home], capture_output=True)

    total = shutil.disk_usage(host.home).total
    until(lambda: resize(shutil.disk_usage(host.home).used + leaving).returncode == 0, "the disk is small")
    yield
    resize(total).check_returncode()
