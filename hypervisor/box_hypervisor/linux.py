"""System calls that the standard library lacks, by their x86-64 numbers."""

import ctypes
import os
import struct

CLONE_NEWNS, CLONE_NEWUTS, CLONE_NEWIPC = 0x20000, 0x4000000, 0x8000000
CLONE_NEWUSER, CLONE_NEWPID, CLONE_NEWNET = 0x10000000, 0x20000000, 0x40000000
READ_ONLY, NO_SETUID, NO_DEVICES, NO_PROGRAMS = 0x1, 0x2, 0x4, 0x8

_SYS_PTRACE, _SYS_CAPSET, _SYS_PIVOT_ROOT, _SYS_PRCTL = 101, 126, 155, 157
_SYS_MOUNT, _SYS_UMOUNT, _SYS_UNSHARE, _SYS_SETNS = 165, 166, 272, 308
_SYS_OPEN_TREE, _SYS_MOVE_MOUNT, _SYS_MOUNT_SETATTR = 428, 429, 442
_AT_FDCWD, _AT_EMPTY_PATH, _AT_RECURSIVE = -100, 0x1000, 0x8000
_OPEN_TREE_CLONE, _MOVE_MOUNT_F_EMPTY_PATH = 0x1, 0x4
_MS_REC, _MS_PRIVATE, _MNT_DETACH = 0x4000, 0x40000, 0x2
_PR_CAPBSET_READ, _PR_CAPBSET_DROP, _PR_SET_CHILD_SUBREAPER, _PR_SET_NO_NEW_PRIVS = 23, 24, 36, 38
_CAPABILITY_VERSION = 0x20080522

_libc = ctypes.CDLL(None, use_errno=True)


def _call(action: str, *arguments: int | str | bytes) -> int:
    words = (ctypes.c_long(each) if isinstance(each, int) else os.fsencode(each) for each in arguments)
    if (result := _libc.syscall(*words)) < 0:
        number = ctypes.get_errno()
        raise OSError(number, f"cannot {action}: {os.strerror(number)}")
    return int(result)


def unshare(flags: int, what: str) -> None:
    _call(f"create {what}", _SYS_UNSHARE, flags)


def join_namespaces(pid: int, *kinds: str) -> None:
    """Those of the process that this one is not in already."""
    theirs = [os.open(f"/proc/{pid}/ns/{kind}", os.O_RDONLY) for kind in kinds if _is_apart(pid, kind)]
    for fd in theirs:
        _call("join a VM's namespace", _SYS_SETNS, fd, 0)


def _is_apart(pid: int, kind: str) -> bool:
    return os.readlink(f"/proc/{pid}/ns/{kind}") != os.readlink(f"/proc/self/ns/{kind}")


def ptrace(request: int, pid: int, data: int = 0) -> None:
    _call("trace a VM's process", _SYS_PTRACE, request, pid, 0, data)


def adopt_orphans() -> None:
    _call("adopt orphans", _SYS_PRCTL, _PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def make_mounts_private() -> None:
    _call("keep mounts from the host", _SYS_MOUNT, 0, "/", 0, _MS_REC | _MS_PRIVATE, 0)


def copy_mount(path: str, add: int, remove: int = 0) -> int:
    """A mount of `path` that is nowhere yet, with these restrictions added and removed."""
    flags = _OPEN_TREE_CLONE | _AT_RECURSIVE | os.O_CLOEXEC
    mount = _call(f"open {path}", _SYS_OPEN_TREE, _AT_FDCWD, path, flags)
    change = struct.pack("QQQQ", add, remove, 0, 0)
    flags = _AT_EMPTY_PATH | _AT_RECURSIVE
    _call(f"restrict {path}", _SYS_MOUNT_SETATTR, mount, "", flags, change, len(change))
    return mount


def attach_mount(mount: int, path: str) -> None:
    _call(f"mount {path}", _SYS_MOVE_MOUNT, mount, "", _AT_FDCWD, path, _MOVE_MOUNT_F_EMPTY_PATH)
    os.close(mount)


def make_read_only(path: str) -> None:
    """Fails while anything in that mount is open for writing."""
    change = struct.pack("QQQQ", READ_ONLY, 0, 0, 0)
    _call(f"make {path} read-only", _SYS_MOUNT_SETATTR, _AT_FDCWD, path, 0, change, len(change))


def make_writable(path: str) -> None:
    change = struct.pack("QQQQ", 0, READ_ONLY, 0, 0)
    _call(f"make {path} writable", _SYS_MOUNT_SETATTR, _AT_FDCWD, path, 0, change, len(change))


def detach_mount(path: str) -> None:
    _call(f"unmount {path}", _SYS_UMOUNT, path, _MNT_DETACH)


def enter_empty_root() -> None:
    _call("mount an empty root", _SYS_MOUNT, "jail", "/proc", "tmpfs", NO_SETUID, "mode=755")
    os.chdir("/proc")
    _call("leave the host's root", _SYS_PIVOT_ROOT, ".", ".")
    detach_mount(".")
    os.chdir("/")


def forbid_new_privileges() -> None:
    _call("forbid new privileges", _SYS_PRCTL, _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    capability = 0
    while _libc.prctl(_PR_CAPBSET_READ, ctypes.c_long(capability)) >= 0:
        _call("drop a capability", _SYS_PRCTL, _PR_CAPBSET_DROP, capability, 0, 0, 0)
        capability += 1


def drop_capabilities() -> None:
    _call("drop capabilities", _SYS_CAPSET, struct.pack("Ii", _CAPABILITY_VERSION, 0), bytes(24))
