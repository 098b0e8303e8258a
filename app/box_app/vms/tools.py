"""Programs on the tools disk, which work whatever the box's own disk holds."""

import asyncio
import contextlib

from box_client.errors import VmFailed
from box_hypervisor.guest import FLUSH_DEADLINE, Guest
from box_hypervisor.guest_messages import Exec, Exit

MAX_OUTPUT = 1 << 20
# The second folder has the modules that an image's nsswitch.conf may name.
LIBRARIES = "/.box/lib:/.box/usr/lib/x86_64-linux-gnu"
SHELL, BUSYBOX = "/.box/bin/sh", "/.box/bin/busybox"
LOADER = ["/.box/lib/ld-linux-x86-64.so.2", "--library-path", LIBRARIES]
# It starts in the home folder even in a box with a working folder, since that is what clients take `~` for.
SFTP = [*LOADER, "/.box/lib/sftp-server", "-d", "%d"]
READ_ONLY_SFTP_SERVER = [*SFTP, "-R"]
# scp and sftp wait for the session's end, so what they report as copied has been flushed.
SFTP_SERVER = [SHELL, "-c", f'"$@"; s=$?; {BUSYBOX} sync; exit $s', "sftp", *SFTP]


async def output_of(guest: Guest, command: Exec) -> tuple[int, bytes]:
    """The status and standard output of a short command of Box's own."""
    channel, _ = await guest.exec(command)
    output = b""
    with contextlib.closing(channel):
        try:
            async with asyncio.timeout(FLUSH_DEADLINE):
                while chunk := await channel.read():
                    output += b"" if chunk.is_stderr else chunk.data[: MAX_OUTPUT - len(output)]
                return (await channel.receive(Exit)).code, output
        except TimeoutError:
            raise VmFailed(f"The box did not answer in {FLUSH_DEADLINE} s. Try `box restart`.") from None
