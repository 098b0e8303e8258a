"""Keeps processes, memory and CPU for the agent, whatever the box's commands do."""

import contextlib
import os

from box_guest import linux

CGROUPS = "/sys/fs/cgroup"
COMMANDS = f"{CGROUPS}/commands"
# A quarter of what the kernel allows, and fewer than it has process ids.
MEMORY_PER_TASK = 512 * 1024
MAX_TASKS = 30_000
HIGHEST_PRIORITY = -20
# In thousandths of the memory: more than an init uses.
KILL_FIRST = 100


def prepare() -> None:
    """Call it once the box's init has been forked, which must inherit none of this."""
    # Without the option, each move into a cgroup waits for every CPU.
    linux.mount("cgroup2", CGROUPS, "cgroup2", options="favordynmods")
    _write(f"{CGROUPS}/cgroup.subtree_control", "+pids")
    os.mkdir(COMMANDS)
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    _write(f"{COMMANDS}/pids.max", min(memory // MEMORY_PER_TASK, MAX_TASKS))
    # The kernel never kills process 1, so this counts only against the commands, which inherit it.
    _write("/proc/self/oom_score_adj", KILL_FIRST)
    favour_this_thread()


def favour_this_thread() -> None:
    """The threads and processes that it starts have the usual priority."""
    os.sched_setscheduler(0, os.SCHED_OTHER | os.SCHED_RESET_ON_FORK, os.sched_param(0))
    os.setpriority(os.PRIO_PROCESS, 0, HIGHEST_PRIORITY)


class Confinement:
    def __init__(self) -> None:
        # Opened now, as root and outside the box.
        self._members = os.open(f"{COMMANDS}/cgroup.procs", os.O_WRONLY)

    def close(self) -> None:
        os.close(self._members)

    def add(self, pid: int) -> None:
        """The limit stops forks and not moves, so a command can start even during a fork bomb."""
        with contextlib.suppress(OSError):  # It may have ended, and the box's root may remove the cgroup.
            os.write(self._members, str(pid).encode())


def _write(path: str, value: str | int) -> None:
    with open(path, "w") as setting:
        setting.write(str(value))
