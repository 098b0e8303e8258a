"""Hears when the box's systemd has booted, and when it begins to shut down."""

import asyncio
import contextlib
import os
import socket
import time
from collections.abc import Iterator
from pathlib import Path

from box_guest import descriptors, linux

NOTIFY_SOCKET = "@box-init"
# A boot that is stuck must not keep out the user who could mend it. The host waits 110 s for a start.
BOOT_DEADLINE = 80
# The longest that a busy systemd holds back the end of a command.
SETTLE_DEADLINE = 2

UNITS, SIGNS = Path("/run/systemd/system"), Path("/run/box-shutdown")
TARGETS = {"restart": ("reboot", "kexec"), "stop": ("poweroff", "halt", "exit")}
# systemd tells of a shutdown only at its end. But this unit waits for no other and needs no process,
# so its folder appears among the first jobs. The folder stays empty, so nothing is ever triggered.
SIGN_UNIT = """[Unit]
Description=Tell Box of a shutdown
DefaultDependencies=no
[Path]
DirectoryNotEmpty={folder}
MakeDirectory=yes
Unit=shutdown.target
"""


def is_init(root: str) -> bool:
    with contextlib.suppress(OSError):
        return os.path.basename(os.readlink(f"{root}/sbin/init")) == "systemd"
    return False


@contextlib.contextmanager
def listening() -> Iterator[socket.socket]:
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as notices:
        notices.bind(NOTIFY_SOCKET.replace("@", "\0"))
        yield notices


async def wait_until_booted(notices: socket.socket, ended: asyncio.Task[int]) -> None:
    """Until then `systemctl` may fail or hang, and a request to power off is lost."""

    async def hear() -> None:
        while b"READY=1" not in (await asyncio.get_running_loop().sock_recv(notices, 4096)).splitlines():
            pass

    hearing = asyncio.create_task(hear())
    await asyncio.wait([hearing, ended], timeout=BOOT_DEADLINE, return_when=asyncio.FIRST_COMPLETED)
    hearing.cancel()
    await asyncio.wait([hearing])


class ShutdownWatch:
    def __init__(self, init_pid: int) -> None:
        """Create it inside the box, before systemd starts."""
        SIGNS.mkdir()
        for kind, targets in TARGETS.items():
            unit = UNITS / f"box-{kind}.path"
            for target in targets:
                (wants := UNITS / f"{target}.target.wants").mkdir(parents=True)
                (wants / unit.name).symlink_to(unit)
            unit.write_bytes(SIGN_UNIT.format(folder=SIGNS / kind).encode())
        self._init_pid = init_pid
        self._signs = os.open(SIGNS, os.O_RDONLY)
        self._changes = linux.watch_for_entries(str(SIGNS))

    async def is_restart(self) -> bool:
        """Waits until a shutdown begins."""
        await descriptors.readable(self._changes)
        return "restart" in os.listdir(self._signs)

    async def has_begun(self) -> bool:
        """`reboot` ends once systemd has queued the jobs, which it then runs before it next sleeps."""
        deadline = time.monotonic() + SETTLE_DEADLINE
        while not os.listdir(self._signs) and self._is_busy() and time.monotonic() < deadline:
            await asyncio.sleep(0.005)
        return bool(os.listdir(self._signs))

    def _is_busy(self) -> bool:
        with contextlib.suppress(OSError), open(f"/proc/{self._init_pid}/stat", "rb") as status:
            return status.read().rpartition(b")")[2].split()[0] in (b"R", b"D")
        return False
