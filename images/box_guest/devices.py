"""Does for /dev what udev does on Debian: nodes that load their module, and who may open each device."""

import asyncio
import contextlib
import os
import socket
import stat
from pathlib import Path

from box_guest.modules import OWN_FOLDER

LINKS = {"fd": "/proc/self/fd", "stdin": "fd/0", "stdout": "fd/1", "stderr": "fd/2", "rtc": "rtc0"}
# The same in every common distribution.
TTY_GROUP, DISK_GROUP = 5, 6
FOR_DISKS = 0o660, DISK_GROUP
# Mode and group, where they differ from the kernel's own.
PERMISSIONS = {
    **dict.fromkeys(("fuse", "net/tun", "vfio/vfio", "vsock"), (0o666, 0)),
    **dict.fromkeys(("ptmx", "tty"), (0o666, TTY_GROUP)),
    **dict.fromkeys(("loop-control", "btrfs-control"), FOR_DISKS),
}
NETLINK_KOBJECT_UEVENT, KERNEL_EVENTS = 15, 1


def prepare() -> None:
    for name, target in LINKS.items():
        os.symlink(target, f"/dev/{name}")
    for line in (OWN_FOLDER / "modules.devname").read_text().splitlines():
        if not line.startswith("#"):
            _, name, numbers = line.split()
            (node := Path("/dev", name)).parent.mkdir(exist_ok=True)
            kind = stat.S_IFBLK if numbers[0] == "b" else stat.S_IFCHR
            with contextlib.suppress(FileExistsError):
                os.mknod(node, kind | 0o600, os.makedev(*map(int, numbers[1:].split(":"))))
    for name in (*PERMISSIONS, *os.listdir("/sys/class/block")):
        _set_permissions(name)


async def watch() -> None:
    """For devices that appear later, as loop devices do."""
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, NETLINK_KOBJECT_UEVENT) as kernel:
        kernel.setblocking(False)
        kernel.bind((0, KERNEL_EVENTS))
        while True:
            await asyncio.sleep(0)  # A storm of events must not starve the link.
            with contextlib.suppress(OSError):  # The kernel drops events that are not read in time.
                event = os.fsdecode(await asyncio.get_running_loop().sock_recv(kernel, 8192))
                fields = dict(field.partition("=")[::2] for field in event.split("\0"))
                if fields.get("ACTION") == "add" and "DEVNAME" in fields:
                    _set_permissions(fields["DEVNAME"])


def _set_permissions(name: str) -> None:
    node = Path("/dev", name)
    if permissions := FOR_DISKS if node.is_block_device() else PERMISSIONS.get(name):
        mode, group = permissions
        with contextlib.suppress(FileNotFoundError):
            os.chown(node, 0, group)
            node.chmod(mode)
