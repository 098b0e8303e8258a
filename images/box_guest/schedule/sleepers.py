"""Finds the background jobs that are in a plain sleep, and ends such a sleep early."""

import asyncio
import contextlib
import functools
import os
import struct
import threading
import time
from collections.abc import Collection
from typing import NamedTuple

from box_guest import linux, process_table
from box_guest.process_table import Entry, Table
from box_guest.schedule.jobs import Job

NANOSLEEP, RESTART_SYSCALL, CLOCK_NANOSLEEP = 35, 219, 230
CLOCKS = (time.CLOCK_REALTIME, time.CLOCK_MONOTONIC, time.CLOCK_BOOTTIME)
TIMER_ABSTIME = 1
LOWEST_ADDRESS = 0x10000
# Anything shorter is taken for polling, which would keep the box awake for ever. Less a margin for error.
SHORTEST = 10 - 0.25
# Anything longer stands for "for ever".
LONGEST = 366 * 86400
SCHEDULERS = ("cron", "crond", "atd")
STOP_DEADLINE = 2


class Sleep(NamedTuple):
    began_at: float  # By the scheduler's clock. It tells one sleep from the next.
    length: float
    left: float
    follows_the_date: bool


def jobs(table: Table, init: int, services: Collection[int], timed_units: Collection[str]) -> list[Job]:
    found = []
    for process in table.values():
        with contextlib.suppress(OSError, ValueError, OverflowError):
            sleep = None if process.pid in (init, os.getpid()) else sleep_of(process.pid)
            if (
                sleep
                and SHORTEST <= sleep.length <= LONGEST
                and _is_job(table, process, init, services, timed_units)
            ):
                cause = f"a background job: {process_table.command_line(process.pid)}"
                fire = functools.partial(asyncio.to_thread, end_sleep, process.pid)
                key, due_at = (process.pid, sleep.began_at), time.monotonic() + sleep.left
                found.append(Job(key, cause, due_at, None if sleep.follows_the_date else fire))
    return found


def sleep_of(pid: int) -> Sleep | None:
    call, *arguments = process_table.system_call(pid)
    if (shape := _sleep_arguments(call, arguments)) is None:
        return None
    clock, flags, request, remainder = shape
    # A call that was interrupted, as by Ctrl-Z, has written what was left of it.
    if not (address := remainder if call == RESTART_SYSCALL else request):
        return None
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        seconds, nanoseconds = struct.unpack("qq", os.pread(memory.fileno(), 16, address).ljust(16, b"\0"))
    asked, began_at = seconds + nanoseconds / 1e9, _last_ran_at(pid)
    os.sched_yield()  # Brings this thread's own figure up to now.
    elapsed = _last_ran_at("thread-self") - began_at
    if flags & TIMER_ABSTIME:
        left = asked - time.clock_gettime(clock)
        return Sleep(began_at, elapsed + left, left, clock == time.CLOCK_REALTIME)
    return Sleep(began_at, asked, asked - elapsed, False)


def end_sleep(pid: int) -> None:
    """Has its sleep return as if the time were up. No signal does that: programs sleep on, or die."""

    def trace() -> None:
        with contextlib.suppress(OSError):
            linux.interrupt(pid)
            deadline = time.monotonic() + STOP_DEADLINE
            while (registers := linux.registers(pid)) is None and time.monotonic() < deadline:
                time.sleep(0.002)
            if registers and _sleep_arguments(
                registers[linux.ORIG_RAX], [registers[n] for n in linux.ARGUMENTS]
            ):
                registers[linux.RAX], registers[linux.ORIG_RAX] = 0, -1
                linux.set_registers(pid, registers)

    # The kernel lets the process go when the thread that traces it ends, whatever has happened.
    tracer = threading.Thread(target=trace)
    tracer.start()
    tracer.join()


def _sleep_arguments(call: int, arguments: list[int]) -> tuple[int, ...] | None:
    """As those of clock_nanosleep. A restarted call has lost its number, but has kept its arguments."""
    first, second, third, fourth = arguments[:4]
    is_restart = call == RESTART_SYSCALL
    if first in CLOCKS and (
        call == CLOCK_NANOSLEEP or (is_restart and second == 0 and third >= LOWEST_ADDRESS)
    ):
        return first, second, third, fourth
    if call == NANOSLEEP or (is_restart and min(first, second) >= LOWEST_ADDRESS):
        return time.CLOCK_MONOTONIC, 0, first, second
    return None


def _last_ran_at(pid: int | str) -> float:
    line = process_table.read(pid, "sched").rpartition(b"\nse.exec_start")[2].partition(b"\n")[0]
    return float(line.rpartition(b":")[2]) / 1000


def _is_job(
    table: Table, process: Entry, init: int, services: Collection[int], timed_units: Collection[str]
) -> bool:
    """As opposed to a server's own timer, or the distribution's housekeeping."""
    above = {each.name for each in process_table.ancestors(table, process)}
    if process.name in SCHEDULERS or "run-parts" in above or {process.pid, process.parent} & {*services}:
        return False
    unit = process_table.service_unit(process.pid)
    if unit and not (unit in timed_units or unit.startswith("run-") or above & {*SCHEDULERS}):
        return False
    if process.name == "sleep":
        return process.parent not in (init, os.getpid())  # Otherwise nothing is to follow it.
    parent = table.get(process.parent)
    return not (_listens(process.pid) or (parent and parent.name == process.name and _listens(parent.pid)))


def _listens(pid: int) -> bool:
    held = set()
    for descriptor in os.listdir(f"/proc/{pid}/fd"):
        with contextlib.suppress(OSError):
            if (target := os.readlink(f"/proc/{pid}/fd/{descriptor}")).startswith("socket:["):
                held.add(target[8:-1].encode())
    # Each table's column for the state, its value for a listener, and the column for the inode.
    layouts = {"tcp": (3, b"0A", 9), "tcp6": (3, b"0A", 9), "unix": (3, b"00010000", 6)}
    for name, (state, listening, inode) in layouts.items() if held else ():
        with contextlib.suppress(FileNotFoundError):
            rows = map(bytes.split, process_table.read(pid, f"net/{name}").splitlines())
            if any(len(row) > inode and row[state] == listening and row[inode] in held for row in rows):
                return True
    return False
