"""Keeps a running box's clock right. It drifts, and stands still while its VM is paused or its host is."""

import asyncio
import contextlib
import time
from collections.abc import Callable
from weakref import WeakKeyDictionary

import msgspec

from box_app.boxes.box import Box
from box_hypervisor.errors import GuestRefused, HypervisorError
from box_hypervisor.guest import Guest
from box_hypervisor.guest_messages import Clock, Done, Exec

INTERVAL, DEADLINE = 10, 5
TOLERANCE = 0.05

# A box keeps its agent until it restarts, and the first agents have no operation for this. A command
# does the same for them, but seldom, since it costs CPU and shows in the trail.
COMMAND_INTERVAL, COMMAND_DEADLINE = 600, 30
LIBRARIES = "/.box/usr/lib/x86_64-linux-gnu"
PYTHON = [f"{LIBRARIES}/ld-linux-x86-64.so.2", "--library-path", LIBRARIES, "/.box/usr/bin/python3", "-ISuc"]
PROGRAM = """# Box corrects the clock.
import os, time
os.write(1, b"ready")
input()
os.write(1, b'{"time": %f}' % time.time())
if abs(seconds := float(input())) > 0.5:
    time.clock_settime(time.CLOCK_REALTIME, time.time() + seconds)
"""

_commanded_at: WeakKeyDictionary[Guest, float] = WeakKeyDictionary()


async def keep_right(box: Box) -> None:
    """Runs beside operations, and gives way to them: a correction would be wrong after a sleep."""
    if box.is_ready and (guest := box.guest):
        is_command_due = abs(time.time() - _commanded_at.get(guest, 0)) >= COMMAND_INTERVAL
        await _correct(guest, lambda: box.is_ready, may_command=is_command_due)


async def catch_up(box: Box) -> None:
    """For the operation that has ended a pause."""
    if box.guest:
        await _correct(box.guest, lambda: True, may_command=True)


async def _correct(guest: Guest, is_wanted: Callable[[], bool], *, may_command: bool) -> None:
    """Fails nothing, since there is always a next time."""
    with contextlib.suppress(HypervisorError, GuestRefused, TimeoutError, ValueError, RecursionError):
        try:
            await _by_request(guest, is_wanted)
        except GuestRefused:
            if may_command:
                _commanded_at[guest] = time.time()
                async with asyncio.timeout(COMMAND_DEADLINE):
                    await _by_command(guest, is_wanted)


async def _by_request(guest: Guest, is_wanted: Callable[[], bool]) -> None:
    asked_at = time.time()
    channel, clock = await guest.read_clock(DEADLINE)
    with contextlib.closing(channel):
        if (seconds := correction(asked_at, clock.time, time.time())) and is_wanted():
            channel.send(add=seconds)
            await channel.receive(Done, DEADLINE)


async def _by_command(guest: Guest, is_wanted: Callable[[], bool]) -> None:
    channel, _ = await guest.exec(Exec([*PYTHON, PROGRAM], "root", "/"))
    with contextlib.closing(channel):
        await channel.read()
        asked_at = time.time()
        await channel.write(b"\n")
        if chunk := await channel.read():
            seconds = correction(asked_at, msgspec.json.decode(chunk.data, type=Clock).time, time.time())
            await channel.write(b"%f\n" % (seconds if is_wanted() else 0))
            await channel.read()


def correction(asked_at: float, reading: float, answered_at: float) -> float:
    """Nothing, if the delay of the question or of its answer could explain the reading."""
    if asked_at - TOLERANCE <= reading <= answered_at + TOLERANCE:
        return 0
    return (asked_at + answered_at) / 2 - reading
