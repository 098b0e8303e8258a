"""Hears how far the box's systemd has got, the way that container managers do."""

import asyncio
import contextlib
import os
import socket
from collections.abc import Iterator

NOTIFY_SOCKET = "@box-init"
# A boot that is stuck must not keep out the user who could mend it. The host waits 110 s for a start.
BOOT_DEADLINE = 80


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
