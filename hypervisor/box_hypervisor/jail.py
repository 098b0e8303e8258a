"""What a VM's process can see and do. These run in the launcher's helper, and change the calling process.

Files keep their host paths in the jail. Each that may be written is a mount of its own, and no folder may be,
so the VM can create, rename and remove nothing.
"""

import contextlib
import errno
import os
import resource
import stat
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from box_hypervisor import linux

# Above the ids that distributions, containers and systemd hand out. A VM's user is this plus its process id.
FIRST_ID = 0x70000000
LAST_ID = FIRST_ID + (1 << 22)
NOBODY = 65534
PROGRAM = linux.READ_ONLY | linux.NO_SETUID | linux.NO_DEVICES
DATA = linux.NO_SETUID | linux.NO_DEVICES | linux.NO_PROGRAMS


class View(Struct, frozen=True):
    """All that there is in a jail."""

    programs: Sequence[str] = ()
    readable: Sequence[str] = ()  # Files, and folders of files.
    writable: Sequence[str] = ()
    devices: Sequence[str] = ()
    shortcuts: Sequence[str] = ()  # Each gets a link in the root folder, which is the working one.


class Account(NamedTuple):
    uid: int
    gid: int


def account_for(pid: int) -> Account | None:
    """None for an ordinary user's service, which has no account to give but its own."""
    if os.geteuid() != 0:
        return None
    if all(_has_ids(Path("/proc/self", name)) for name in ("uid_map", "gid_map")):
        return Account(FIRST_ID + pid, FIRST_ID)
    return Account(NOBODY, NOBODY)


def enter(view: View, account: Account | None) -> None:
    """For a process that has a PID namespace of its own already."""
    _share(view, account)
    linux.unshare(linux.CLONE_NEWNS | linux.CLONE_NEWIPC | linux.CLONE_NEWUTS, "a mount namespace")
    linux.make_mounts_private()
    mounts = _mounts(view)
    linux.enter_empty_root()
    _attach(mounts, view, account)
    linux.make_read_only("/")
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    linux.forbid_new_privileges()
    if account:
        os.setgroups([])
        os.setresgid(account.gid, account.gid, account.gid)
        os.setresuid(account.uid, account.uid, account.uid)
    linux.drop_capabilities()


def extend(pid: int, view: View) -> None:
    """Adds to the jail. Its root is writable meanwhile, by the service's user.

    So the VM must have a user of its own, or must not have run anybody's code.
    """
    _share(view, account := account_for(pid))
    linux.join_namespaces(pid, "user")
    linux.unshare(linux.CLONE_NEWNS, "a mount namespace")  # Only there may an ordinary user copy mounts.
    mounts = _mounts(view)
    linux.join_namespaces(pid, "mnt")
    linux.make_writable("/")
    try:
        _attach(mounts, view, account)
    finally:
        linux.make_read_only("/")


def widen(pid: int, view: View) -> None:
    """Lets a VM use files that have been added to a folder that it sees."""
    _share(view, account_for(pid))
    linux.join_namespaces(pid, "user", "mnt")
    for path in filter(_is_read_only, view.writable):
        linux.attach_mount(linux.copy_mount(path, DATA, remove=linux.READ_ONLY), path)


def narrow(pid: int, view: View) -> None:
    """Leaves a VM able to write, in the readable folders, only the writable files."""
    linux.join_namespaces(pid, "user", "mnt")
    for path in (entry.path for folder in view.readable for entry in os.scandir(folder)):
        with contextlib.suppress(FileNotFoundError):
            if path not in view.writable and not _is_read_only(path):
                linux.make_read_only(path)  # The kernel's word that no descriptor can write it any more.
                linux.detach_mount(path)


def _mounts(view: View) -> dict[str, int]:
    kinds = (
        (view.programs, PROGRAM),
        (view.readable, DATA | linux.READ_ONLY),
        (view.writable, DATA),
        (view.devices, linux.READ_ONLY),  # That keeps the node as it is. The device can still be written.
    )
    return {path: linux.copy_mount(path, restrictions) for paths, restrictions in kinds for path in paths}


def _attach(mounts: dict[str, int], view: View, account: Account | None) -> None:
    os.umask(0o022)
    for path, mount in mounts.items():
        status = os.fstat(mount)
        os.makedirs(path if stat.S_ISDIR(status.st_mode) else os.path.dirname(path), exist_ok=True)
        if path in view.devices and os.path.exists(path):  # From a try that was cut short.
            continue
        if account and path in view.devices and _make_device(path, status, account):
            continue
        if not os.path.exists(path):
            os.mknod(path)
        linux.attach_mount(mount, path)
    for path in view.shortcuts:
        os.symlink(path, f"/{os.path.basename(path)}")


def _is_read_only(path: str) -> bool:
    return bool(os.statvfs(path).f_flag & os.ST_RDONLY)


def _share(view: View, account: Account | None) -> None:
    """By group, as boxes share files by hard link. The mounts decide which VM reaches which."""
    if account is None:
        return
    for path in view.readable:
        if os.path.isdir(path):
            _allow(path, account, stat.S_IXGRP)
            for entry in os.scandir(path):
                with contextlib.suppress(FileNotFoundError):
                    _allow(entry.path, account, stat.S_IRGRP)
        else:
            _allow(path, account, stat.S_IRGRP)
    for path in view.writable:
        _allow(path, account, stat.S_IRGRP | stat.S_IWGRP)


def _allow(path: str, account: Account, permissions: int) -> None:
    status = os.stat(path)
    if status.st_gid != account.gid:
        os.chown(path, -1, account.gid)
    if status.st_mode & permissions != permissions:
        os.chmod(path, stat.S_IMODE(status.st_mode) | permissions)


def _make_device(path: str, status: os.stat_result, account: Account) -> bool:
    """A node of the VM's own, since the host's may be for root alone. Containers may not make any."""
    try:
        os.mknod(path, stat.S_IFMT(status.st_mode) | 0o600, status.st_rdev)
    except OSError as error:
        if error.errno != errno.EPERM:
            raise
        return False
    os.chown(path, *account)
    return True


def _has_ids(id_map: Path) -> bool:
    ranges = (map(int, line.split()) for line in id_map.read_text().splitlines())
    return any(first <= FIRST_ID and first + count > LAST_ID for first, _, count in ranges)
