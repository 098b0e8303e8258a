"""The signs of work that only the guest can see."""

import contextlib
import os

# In a terminal's foreground these only wait for a key, or for a job that shows up by itself.
WAITING_PROGRAMS = {
    *(b"sh", b"ash", b"bash", b"dash", b"fish", b"ksh", b"zsh"),
    *(b"sudo", b"su", b"login", b"agetty", b"tmux: client", b"screen"),
}
MAX_JOBS = 10
TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")


class _OutOfMemoryKills:
    """Counting is slow, so it is done when a command fails and when the host looks, not at every start."""

    last_seen = 0

    def count(self) -> int:
        self.last_seen = int(_read("/proc/vmstat").partition(b"\noom_kill ")[2].partition(b"\n")[0])
        return self.last_seen


out_of_memory_kills = _OutOfMemoryKills()


def foreground_jobs() -> list[str]:
    """The programs in the foreground of any terminal, those inside tmux included."""
    if not _terminals_exist():
        return []
    jobs = set()
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            head, _, tail = _read(f"/proc/{pid}/stat").rpartition(b") ")
            state, _, group, _, terminal, foreground_group = tail.split(maxsplit=6)[:6]
            name = head.partition(b"(")[2]
            if (
                terminal != b"0"
                and group == foreground_group
                and state != b"Z"
                and name not in WAITING_PROGRAMS
            ):
                jobs.add(name.decode(errors="replace"))
    return sorted(jobs)[:MAX_JOBS]


def cpu_seconds() -> float:
    """CPU time used so far by everything but the agent."""
    user, nice, system = map(int, _read("/proc/stat").split(maxsplit=4)[1:4])
    own_user, own_system = map(int, _read("/proc/self/stat").rpartition(b") ")[2].split()[11:13])
    return (user + nice + system - own_user - own_system) / TICKS_PER_SECOND


def disk_bytes() -> int:
    fields = _read("/sys/block/vdb/stat").split()
    return (int(fields[2]) + int(fields[6])) * 512


def _terminals_exist() -> bool:
    return int(_read("/proc/sys/kernel/pty/nr")) > 0


def _read(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.read()
