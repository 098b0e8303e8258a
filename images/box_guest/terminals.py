"""Tells the foreground jobs that are at work from those that wait for a key."""

import contextlib
import os
from collections import defaultdict

from box_guest import process_table
from box_guest.process_table import Entry

# These only wait for a key, or for a job that shows up by itself.
SHELLS = {"sh", "ash", "bash", "dash", "fish", "ksh", "zsh", "sudo", "su", "login", "agetty", "screen"}
TMUX_CLIENT = "tmux: client"
# They wait in poll, where they look like any program that is waiting for the network. By their files' names.
PAGERS_AND_EDITORS = {
    *("less", "more", "most", "info", "pinfo"),
    *("vi", "vim", "nvi", "nvim", "nano", "pico", "emacs", "mg", "joe", "jed", "micro", "hx", "kak"),
}
READ, WRITE, READV, WRITEV, SELECT, WAIT4, WAITID, PSELECT = 0, 1, 19, 20, 23, 61, 247, 270


def foreground_jobs() -> list[str]:
    """The programs at work in the foreground of any terminal, those inside tmux included."""
    if not int(process_table.read("sys", "kernel/pty/nr")):
        return []
    jobs: dict[int, list[Entry]] = defaultdict(list)
    for each in process_table.scan().values():
        if each.terminal and each.group == each.foreground_group and each.name not in {*SHELLS, TMUX_CLIENT}:
            jobs[each.group].append(each)
    working = []
    for job in jobs.values():
        others = [each for each in job if not _waits_for_a_key(each)]
        # Such as the git that started a pager, and is waiting for it.
        working += job if others == job else [each for each in others if not _waits_for_its_job(each)]
    return sorted({each.name for each in working})


def _waits_for_a_key(process: Entry) -> bool:
    with contextlib.suppress(OSError):
        program = os.path.basename(os.readlink(f"/proc/{process.pid}/exe")).removesuffix(" (deleted)")
        call, first, *_ = process_table.system_call(process.pid)
        if program.partition(".")[0].partition("-")[0] in PAGERS_AND_EDITORS:
            return True  # Any work of its own shows as use of the CPU or the disk.
        if process.threads == 1 and call in (READ, READV):
            return _is_terminal(process, first)
        if process.threads == 1 and call in (SELECT, PSELECT) and first == 1:  # As readline does it.
            return _is_terminal(process, 0) and process_table.system_call(process.pid)[5] == 0
    return False


def _waits_for_its_job(process: Entry) -> bool:
    call, first, *_ = process_table.system_call(process.pid)
    with contextlib.suppress(OSError):
        if call in (READ, READV, WRITE, WRITEV):
            return _file(process, first).startswith("pipe:")
    return call in (WAIT4, WAITID)


def _is_terminal(process: Entry, descriptor: int) -> bool:
    return _file(process, descriptor).startswith(("/dev/pts/", "/dev/tty"))


def _file(process: Entry, descriptor: int) -> str:
    return os.readlink(f"/proc/{process.pid}/fd/{descriptor}")
