"""Collects a guest's own word on what has started, ended, or been killed for lack of memory."""

import contextlib
import shlex

from sqlalchemy.exc import OperationalError

from box_app.boxes.box import Box
from box_app.vms import outcomes
from box_client.errors import BoxError
from box_hypervisor.errors import GuestRefused, HypervisorError

DEADLINE = 5
# Seconds until a guest is first asked what it has started: not while it serves whatever woke it.
FIRST_COLLECTION = 2
# Seconds between collections, after one that found something and after one that did not.
BUSY_INTERVAL, QUIET_INTERVAL = 2, 10
MAX_AT_ONCE = 2000
# How far back a guest may date a process.
MAX_AGE = 60


def is_due(box: Box) -> bool:
    return box.is_ready and box.running is not None and box.clock.monotonic() >= box.running.collect_at


async def collect(box: Box) -> None:
    """Wakes nothing, and fails nothing: what it does not get stays in the guest for the next time."""
    running, guest = box.running, box.guest
    if running is None or guest is None:
        return
    running.collect_at = box.clock.monotonic() + QUIET_INTERVAL
    async with running.collecting:
        if box.running is not running:
            return
        try:
            report, starts = await guest.process_report(DEADLINE)
        except (HypervisorError, GuestRefused):
            return
        with contextlib.suppress(HypervisorError, GuestRefused, BoxError, OperationalError):
            await outcomes.collect(box, guest)
    for start in starts[:MAX_AT_ONCE]:
        details = {"pid": start.pid, "uid": start.uid, "program": start.program}
        age = min(max(start.seconds_ago, 0), MAX_AGE)
        box.trail.note("process", {**details, "command": shlex.join(start.arguments)}, seconds_ago=age)
    box.trail.note_dropped("process", report.dropped + len(starts[MAX_AT_ONCE:]))
    for kill in report.kills:
        box.note("out_of_memory", program=kill.program, memory=kill.memory)
    if starts or box.awaited_sessions.ids:
        running.collect_at = box.clock.monotonic() + BUSY_INTERVAL
