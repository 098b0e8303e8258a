"""Process 1 of the box's own PID and mount namespaces.

It is forked before the template is saved, and waits. Told to, it mounts the box's disk and becomes the
image's init, or stands in for one. Until then it can give the disk up, and wait for another.
"""

import contextlib
import os
import signal
import socket
import time
from typing import NoReturn

from box_guest import linux
from box_guest.disk import DEVICE
from box_guest.systemd import NOTIFY_SOCKET

# The signals that systemd takes for the same things.
POWER_OFF = signal.SIGRTMIN + 4
RESTART = signal.SIGRTMIN + 5
SHUTDOWN_GRACE = 5.0

MOUNT, MOUNTED, EJECT, START, STAND_IN = b"mount", b"mounted", b"eject", b"start", b"stand in"
RESTARTING, POWERING_OFF = b"restarting", b"powering off"
NEW_ROOT = "/mnt"


def run(agent: socket.socket) -> NoReturn:
    signals = {signal.SIGCHLD, POWER_OFF, RESTART}
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_BLOCK, signals)
    linux.rename_process(b"init")
    os.setsid()
    if _take_disk(agent) == START and os.access("/sbin/init", os.X_OK):
        signal.pthread_sigmask(signal.SIG_UNBLOCK, signals)
        with contextlib.suppress(OSError):
            os.execve("/sbin/init", ["/sbin/init"], {"container": "box", "NOTIFY_SOCKET": NOTIFY_SOCKET})
        signal.pthread_sigmask(signal.SIG_BLOCK, signals)
    while (received := signal.sigwait(signals)) == signal.SIGCHLD:
        _reap()
    # Said at once, so that the host holds new commands back for the next boot.
    agent.send(RESTARTING if received == RESTART else POWERING_OFF)
    _end_processes()
    linux.end_pid_namespace(restart=received == RESTART)
    os._exit(0)


def _take_disk(agent: socket.socket) -> bytes:
    """Returns how to start."""
    with open("/proc/self/ns/mnt", "rb") as outside:
        while True:
            linux.unshare(linux.CLONE_NEWNS)
            agent.recv(16)
            try:
                _mount_box()
            except OSError as error:
                agent.send(str(error).encode())
                os._exit(1)
            agent.send(MOUNTED)
            if (order := agent.recv(16)) != EJECT:
                return order
            linux.setns(outside.fileno())


def _mount_box() -> None:
    # Inode tables need no zeroing: the rest of the disk already reads as zeros.
    linux.mount(DEVICE, NEW_ROOT, "ext4", linux.MS_NOATIME, "discard,noinit_itable")
    private = linux.MS_NOSUID | linux.MS_NODEV
    for source, target, kind, flags, options in (
        ("/opt/box", "/.box", "", linux.MS_BIND, ""),
        ("/usr", "/.box/usr", "", linux.MS_BIND, ""),
        ("proc", "/proc", "proc", private, ""),
        ("sysfs", "/sys", "sysfs", private, ""),
        ("cgroup2", "/sys/fs/cgroup", "cgroup2", private, "favordynmods"),
        ("devtmpfs", "/dev", "devtmpfs", linux.MS_NOSUID, ""),
        ("devpts", "/dev/pts", "devpts", linux.MS_NOSUID, "gid=5,mode=620,ptmxmode=666"),
        ("tmpfs", "/dev/shm", "tmpfs", private, "mode=1777"),
        ("mqueue", "/dev/mqueue", "mqueue", private, ""),
        # Files in memory cannot be killed, so all of these together must leave some.
        ("tmpfs", "/run", "tmpfs", private, "mode=755,size=20%"),
        ("tmpfs", "/run/lock", "tmpfs", private, "mode=1777,size=5m"),
    ):
        folder = NEW_ROOT + target
        if os.path.islink(folder) or os.path.isfile(folder):  # Nothing on the disk may stop a start.
            os.unlink(folder)
        os.makedirs(folder, exist_ok=True)
        linux.mount(source, folder, kind, flags, options)
    linux.become_root_folder(NEW_ROOT)
    # As systemd has it on a machine of its own. Container runtimes count on it.
    linux.mount("", "/", flags=linux.MS_REC | linux.MS_SHARED)


def _reap() -> None:
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def _end_processes() -> None:
    time.sleep(0.2)  # Lets the `reboot` that asked for this report its success.
    deadline = time.monotonic() + SHUTDOWN_GRACE
    with contextlib.suppress(ProcessLookupError):
        os.kill(-1, signal.SIGTERM)
        os.kill(-1, signal.SIGHUP)  # Interactive shells ignore SIGTERM.
        while time.monotonic() < deadline:
            _reap()
            os.kill(-1, 0)
            time.sleep(0.02)
