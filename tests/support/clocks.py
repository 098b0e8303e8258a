"""Reads and spoils the clock of any box, with the tools disk's programs."""

import contextlib
import os
import shutil
import subprocess
import time

import pytest

from box_client.types import ExecStart
from tests.support.waiting import until

DATE = ["/.box/bin/busybox", "date"]

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="mounting a small file system needs root")


def put_forward(host, name):
    later = str(int(time.time()) + 3600)
    assert host.sh(name, [*DATE, "-s", f"@{later}", "+%s"], user="root") == later


@contextlib.contextmanager
def volume_on_small_disk(host, name):
    """Restarts the service and the box. Only the volume can fill up, so the box is not put to sleep first."""
    folder = host.home / "volumes" / host.json("stop", name)["id"]
    host.stop()
    folder.rename(aside := host.folder / "aside")
    folder.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=200M", "small", folder], check=True)
    try:
        subprocess.run(["cp", "-a", "--sparse=always", f"{aside}/.", folder], check=True)
        host.start().cli("wake", name)
        yield folder
    finally:
        host.lose()
        subprocess.run(["umount", "--lazy", folder], check=True)


def pause_for_lack_of_room(host, name, folder):
    with (folder / "filler").open("wb") as filler:
        os.posix_fallocate(filler.fileno(), 0, shutil.disk_usage(folder).free - (2 << 20))
    command = "/.box/bin/busybox dd if=/dev/urandom of=/noise bs=1M count=4 conv=fsync"
    with host.api.start(name, ExecStart(command=command)) as writing:
        until(lambda: "paused" in (host.api.info(name).notice or ""), "it is paused")
        time.sleep(2)  # The time that it loses.
        (folder / "filler").unlink()
        host.api.wake(name)
        list(writing.output())
    assert writing.exit_code == 0


def is_right(host, name):
    before = time.time()
    shown = host.sh(name, ["/.box/bin/sh", "-c", "echo $EPOCHREALTIME"])
    return before - 1 < float(shown) < time.time() + 1
