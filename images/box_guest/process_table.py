"""The processes of the box, and what each is blocked in, as /proc shows them from outside it."""

import contextlib
import os
from collections.abc import Iterator
from typing import NamedTuple

TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")
PF_KTHREAD = 0x200000


class Entry(NamedTuple):
    pid: int
    name: str
    parent: int
    group: int
    terminal: int
    foreground_group: int
    threads: int
    started_at: float  # By the monotonic clock.


Table = dict[int, Entry]


def scan() -> Table:
    table = {}
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with contextlib.suppress(OSError):
            head, _, tail = read(pid, "stat").rpartition(b") ")
            fields = tail.split(maxsplit=20)
            if fields[0] != b"Z" and not int(fields[6]) & PF_KTHREAD:
                name = head.partition(b"(")[2].decode(errors="replace")
                parent, group, _, terminal, foreground = map(int, fields[1:6])
                started_at = int(fields[19]) / TICKS_PER_SECOND
                table[pid] = Entry(
                    pid, name, parent, group, terminal, foreground, int(fields[17]), started_at
                )
    return table


def ancestors(table: Table, process: Entry) -> Iterator[Entry]:
    for _ in table:  # A table that was read while ids were reused could have a loop.
        if process.parent not in table:
            return
        yield (process := table[process.parent])


def system_call(pid: int) -> tuple[int, ...]:
    """The number and six arguments of the call that its main thread is blocked in. The number may be -1."""
    with contextlib.suppress(OSError):
        if len(fields := read(pid, "syscall").split()) > 7:
            return tuple(int(field, 0) for field in fields[:7])
    return (-1, 0, 0, 0, 0, 0, 0)


def command_line(pid: int) -> str:
    return " ".join(read(pid, "cmdline").decode(errors="replace").replace("\0", " ").split())


def service_unit(pid: int) -> str | None:
    """The unit of systemd's that it runs in."""
    with contextlib.suppress(OSError):
        if path := read(pid, "cgroup").decode(errors="replace").partition("::/system.slice/")[2].strip():
            return next((part for part in path.split("/") if not part.endswith(".slice")), None)
    return None


def read(pid: int | str, name: str) -> bytes:
    with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
        return file.read()
