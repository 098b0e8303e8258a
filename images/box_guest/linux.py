"""System calls that the standard library lacks."""

import ctypes
import os

CLONE_FS = 0x200
CLONE_NEWNS = 0x20000
CLONE_NEWPID = 0x20000000

MS_NOSUID = 0x2
MS_NODEV = 0x4
MS_NOATIME = 0x400
MS_BIND = 0x1000
MS_REC = 0x4000
MS_SHARED = 0x100000
MNT_DETACH = 0x2

# Places in struct user_regs_struct.
RAX, ORIG_RAX, ARGUMENTS, _REGISTERS = 10, 15, (14, 13, 12, 7), 27

_SYS_SETGROUPS, _SYS_SETRESUID, _SYS_SETRESGID, _SYS_PIVOT_ROOT = 116, 117, 119, 155
_SYS_PTRACE, _SYS_BPF = 101, 321
_PTRACE_GETREGS, _PTRACE_SETREGS, _PTRACE_SEIZE, _PTRACE_INTERRUPT = 12, 13, 0x4206, 0x4207
_PR_SET_NAME = 15
_IN_CREATE = 0x100
_MCL_CURRENT, _MCL_ONFAULT = 1, 4
_REBOOT_RESTART, _REBOOT_POWER_OFF = 0x01234567, 0x4321FEDC

_libc = ctypes.CDLL(None, use_errno=True)


def _check(result: int, subject: str | None = None) -> None:
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number), subject)


def mount(source: str, target: str, kind: str = "", flags: int = 0, options: str = "") -> None:
    arguments = source.encode(), target.encode(), kind.encode(), ctypes.c_ulong(flags), options.encode()
    _check(_libc.mount(*arguments), target)


def become_root_folder(folder: str) -> None:
    os.chdir(folder)
    _check(_libc.syscall(_SYS_PIVOT_ROOT, b".", b"."))
    _check(_libc.umount2(b".", MNT_DETACH))
    os.chdir("/")


def sync_file_system(folder: str) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        _check(_libc.syncfs(descriptor), folder)
    finally:
        os.close(descriptor)


def unshare(flags: int) -> None:
    _check(_libc.unshare(flags))


def setns(namespace: int) -> None:
    _check(_libc.setns(namespace, 0))


def set_thread_identity(uid: int, gid: int, groups: tuple[int, ...]) -> None:
    """Changes this thread alone, where libc would change them all. Root stays its saved user."""
    _check(_libc.syscall(_SYS_SETRESUID, 0, 0, 0))
    _check(_libc.syscall(_SYS_SETGROUPS, len(groups), (ctypes.c_uint * len(groups))(*groups)))
    _check(_libc.syscall(_SYS_SETRESGID, gid, gid, gid))
    _check(_libc.syscall(_SYS_SETRESUID, uid, uid, 0))


def bpf(command: int, attributes: bytes) -> int:
    _check(descriptor := _libc.syscall(_SYS_BPF, command, attributes, len(attributes)), "bpf")
    return int(descriptor)


def interrupt(pid: int) -> None:
    """Has this thread trace the process, which soon stops. Neither it nor its parent can tell."""
    _check(_ptrace(_PTRACE_SEIZE, pid))
    _check(_ptrace(_PTRACE_INTERRUPT, pid))


def registers(pid: int) -> list[int] | None:
    """None unless it has stopped."""
    values = (ctypes.c_long * _REGISTERS)()
    return list(values) if _ptrace(_PTRACE_GETREGS, pid, values) == 0 else None


def set_registers(pid: int, values: list[int]) -> None:
    _check(_ptrace(_PTRACE_SETREGS, pid, (ctypes.c_long * _REGISTERS)(*values)))


def _ptrace(request: int, pid: int, data: object = None) -> int:
    return int(_libc.syscall(_SYS_PTRACE, ctypes.c_long(request), ctypes.c_long(pid), None, data))


def watch_for_entries(folder: str) -> int:
    """A descriptor that can be read once something has been made in the folder."""
    add_watch(descriptor := new_inotify(), folder, _IN_CREATE)
    return descriptor


def new_inotify(flags: int = 0) -> int:
    _check(descriptor := _libc.inotify_init1(os.O_CLOEXEC | flags))
    return int(descriptor)


def add_watch(inotify: int, folder: str, mask: int) -> int:
    _check(number := _libc.inotify_add_watch(inotify, os.fsencode(folder), mask), folder)
    return int(number)


def remove_watch(inotify: int, number: int) -> None:
    _libc.inotify_rm_watch(inotify, number)  # It fails only if the folder has gone.


def slew_clock(seconds: float) -> None:
    timeval = (ctypes.c_long * 2)(*divmod(round(seconds * 1e6), 1_000_000))
    _check(_libc.adjtime(timeval, None))


def lock_used_memory() -> None:
    _check(_libc.mlockall(_MCL_CURRENT | _MCL_ONFAULT))


def rename_process(name: bytes) -> None:
    """Changes what `ps` shows, so that `pkill python` in a box finds only the user's own."""
    _check(_libc.prctl(_PR_SET_NAME, name, 0, 0, 0))
    with open("/proc/self/stat") as stat:
        start, end = map(int, stat.read().rpartition(")")[2].split()[45:47])
    ctypes.memmove(start, name.ljust(end - start, b"\0"), end - start)


def end_pid_namespace(*, restart: bool) -> None:
    """Its init dies of SIGHUP for a restart and SIGINT for a power-off, as its parent sees it."""
    _check(_libc.reboot(_REBOOT_RESTART if restart else _REBOOT_POWER_OFF))
