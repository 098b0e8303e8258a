"""A BOX_HOME on a file system of its own, which a test can fill."""

import contextlib
import os
import shutil
import subprocess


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
