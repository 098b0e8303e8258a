"""Hears how far the box's systemd has got, the way that container managers do."""

import asyncio
import contextlib
import os
import socket
from collections.abc import Iterator

NOTIFY_SOCKET = "@box-init"
# By the first, its sockets listen and it has cleared out what the last boot left. The second ends any boot.
USABLE = {b"X_SYSTEMD_UNIT_ACTIVE=basic.target", b"READY=1"}
# A boot that is stuck must not keep out the user who could mend it. The host waits 110 s for a start.
BOOT_DEADLINE = 80


def is_init() -> bool:
    """Call it inside the box."""
    return os.path.basename(os.path.realpath("/sbin/init")) == "systemd"


@contextlib.contextmanager
def listening() -> Iterator[socket.socket]:
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as notices:
        notices.bind(NOTIFY_SOCKET.replace("@", "\0"))
        yield notices


async def wait_until_usable(notices: socket.socket, ended: asyncio.Task[int]) -> None:
    """Until then `systemctl` fails, and a request to power off is lost."""

    async def hear() -> None:
        while USABLE.isdisjoint((await asyncio.get_running_loop().sock_recv(notices, 4096)).splitlines()):
            pass

    hearing = asyncio.create_task(hear())
    await asyncio.wait([hearing, ended], timeout=BOOT_DEADLINE, return_when=asyncio.FIRST_COMPLETED)
    hearing.cancel()
    await asyncio.wait([hearing])
