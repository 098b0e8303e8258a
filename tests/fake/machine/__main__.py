"""Makes the namespaces of a fake VM, and leaves a keeper and a guest in them.

The guest's users are ids that own nothing on the host, and its root has no power outside these namespaces. So
nothing that a test runs in a box can touch this machine's files, processes, clock, name or network.
It does use this machine's memory, with no limit.
"""

import asyncio
import ctypes
import fcntl
import os
import shutil
import signal
import socket
import struct
import sys
from pathlib import Path

import box_guest
from box_guest import linux, network
from tests.fake.machine import guest, ids
from tests.fake.machine.keeper import Keeper
from tests.fake.machine.places import CONTROLS, DISK, MEMORY, SHARED, TOOLS

CLONE_NEWUTS, CLONE_NEWIPC, CLONE_NEWUSER, CLONE_NEWNET = 0x4000000, 0x8000000, 0x10000000, 0x40000000
TUNSETIFF, IFF_TAP, IFF_NO_PI, IFF_VNET_HDR = 0x400454CA, 0x2, 0x1000, 0x4000
SIOCSIFHWADDR, ETHERNET = 0x8924, 1
PR_SET_CHILD_SUBREAPER = 36
LIBRARIES = "../usr/lib/x86_64-linux-gnu"
TOOL_LINKS = {
    "bin/busybox": "../usr/bin/busybox",
    "bin/sh": "busybox",
    "lib/ld-linux-x86-64.so.2": f"{LIBRARIES}/ld-linux-x86-64.so.2",
    "lib/sftp-server": "../usr/lib/openssh/sftp-server",
}
BOX_COMMAND = """#!/.box/bin/sh
export PYTHONPATH=/.box/lib
exec /.box/lib/ld-linux-x86-64.so.2 --library-path /.box/usr/lib/x86_64-linux-gnu \\
    /.box/usr/bin/python3 -P -S -X utf8 -m box_guest.command "$@"
"""


def enter_namespaces():
    """Carries on in a child, which the service need not reap."""
    ours, theirs = socket.socketpair()
    if child := os.fork():
        theirs.close()
        ours.recv(1)
        ids.give(child)
        ours.send(b".")
        os._exit(0)
    ours.close()
    os.setsid()
    with theirs:
        linux.unshare(CLONE_NEWUSER | linux.CLONE_NEWNS | CLONE_NEWNET | CLONE_NEWUTS | CLONE_NEWIPC)
        theirs.send(b".")
        theirs.recv(1)


def share_folders(controls):
    linux.mount("tmpfs", str(SHARED), "tmpfs", options="mode=755")
    for folder in (DISK, MEMORY, CONTROLS, TOOLS):
        folder.mkdir()
    linux.mount(controls, str(CONTROLS), flags=linux.MS_BIND)
    linux.mount("tmpfs", str(DISK), "tmpfs")
    for folder, mode in ((MEMORY / "shm", 0o1777), (MEMORY / "run", 0o755)):
        folder.mkdir()
        os.chown(folder, 0, 0)
        folder.chmod(mode)
    for name in ("bin", "lib/box_guest", "usr"):
        (TOOLS / name).mkdir(parents=True)
    for name, target in TOOL_LINKS.items():
        (TOOLS / name).symlink_to(target)
    for name in ("command", "wire"):
        (TOOLS / "lib/box_guest" / name).mkdir()
        for module in Path(box_guest.__file__).with_name(name).glob("*.py"):
            shutil.copyfile(module, TOOLS / "lib/box_guest" / name / module.name)
    (TOOLS / "bin/box").write_text(BOX_COMMAND)
    (TOOLS / "bin/box").chmod(0o755)
    # What the image's sudo runs.
    shutil.copy("/usr/bin/setpriv", TOOLS / "lib")
    os.chown(TOOLS / "lib/setpriv", 0, 0)
    (TOOLS / "lib/setpriv").chmod(0o4755)


def make_network(address, netmask, gateway, mac):
    tap = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(tap, TUNSETIFF, struct.pack("16sH22x", b"eth0", IFF_TAP | IFF_NO_PI | IFF_VNET_HDR))
    fcntl.ioctl(
        tap, SIOCSIFHWADDR, struct.pack("16sH6s16x", b"eth0", ETHERNET, bytes.fromhex(mac.replace(":", "")))
    )
    Path("/proc/sys/net/ipv4/ip_unprivileged_port_start").write_text("0")
    Path("/proc/sys/net/ipv6/conf/eth0/disable_ipv6").write_text("1")
    network.configure(address, netmask, gateway)
    return tap


def start_guest(*unwanted):
    (channel, guests_channel), (port, guests_port) = socket.socketpair(), socket.socketpair()
    # Through a child, since the keeper's later children must stay outside the guest's PID namespace.
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, ctypes.c_long(1))
    if (between := os.fork()) == 0:
        linux.unshare(linux.CLONE_NEWPID)
        if os.fork() == 0:
            for fd in (*unwanted, channel.detach(), port.detach()):
                os.close(fd)
            guests_port.send(os.readlink("/proc/self").encode())
            guest.run(guests_channel, guests_port)
        os._exit(0)
    os.waitpid(between, 0)
    guests_channel.close()
    guests_port.close()
    return int(port.recv(16)), channel, port


def main(monitor, link, controls, *addresses):
    async def keep():
        listeners = (socket.socket(fileno=int(fd)) for fd in (monitor, link))
        await Keeper(guest_pid, channel, tap).serve(*listeners, port)

    os.umask(0o022)
    enter_namespaces()
    share_folders(controls)
    tap = make_network(*addresses)
    guest_pid, channel, port = start_guest(int(monitor), int(link), tap)
    try:
        asyncio.run(keep())
    except BaseException:
        os.kill(guest_pid, signal.SIGKILL)
        raise


main(*sys.argv[1:])
