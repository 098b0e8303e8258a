"""The rules for when a box is busy."""

import time
from datetime import timedelta

from msgspec.structs import asdict

from box_app.boxes.box import Box
from box_app.boxes.running import Running
from box_app.vms.control import HELD_UP, unless_held_up
from box_client.types import Sample
from box_hypervisor.errors import GuestRefused, HypervisorError
from box_hypervisor.guest_messages import Activity

BUSY_CPU = 0.1  # Of one core.
BUSY_DISK = 256 * 1024  # Bytes a second.
SHORTEST_RATE_WINDOW = 0.9
CONNECTION_QUIET = 600
RECENT_INPUT = 60
MAX_CONNECTIONS_SHOWN = 3
SAMPLE_INTERVAL = timedelta(seconds=5)


def look_interval(box: Box) -> float:
    """Several looks fit in the idle time, so that a short job between two of them is still seen."""
    return min(max((box.record.idle_seconds or 60) / 4, 1), 15)


async def look(box: Box) -> None:
    """Asks the guest what it is doing, and restarts the idle time if the box is busy."""
    running, guest = box.running, box.guest
    if running is None or guest is None or running.hook.is_running or running.is_dropping_cache:
        return
    if box.is_waiting_for_bucket:  # Its agent may be waiting too.
        return box.uses.touch()
    running.looked_at = box.clock.monotonic()
    try:
        seen = await unless_held_up(box, guest.activity(with_gauges=_is_sample_due(box)))
    except (HypervisorError, GuestRefused, *HELD_UP):
        running.jobs = ["it is not answering"]
    else:
        running.jobs = [
            *(f"a terminal is running {job}" for job in seen.foreground_jobs),
            *(f"a detached command is running: {command}" for command in seen.detached_commands),
        ]
        _measure_load(running, seen, box.clock.monotonic())
        if seen.gauges and _is_sample_due(box):
            cpus = (box.record.machine or box.record).cpus
            box.samples.append(Sample(box.clock.now(), cpus, **asdict(seen.gauges)))
        if box.running is running and seen.disk_changed:
            box.mark_disk_changed()
    if _work(box):
        box.uses.touch()


def reasons(box: Box) -> list[str]:
    """Why the box is awake, as of the last look."""
    if box.running is None:
        return []
    idle = box.record.idle_seconds
    hook = box.running.hook
    is_put_off = box.clock.monotonic() < hook.asked_again_at
    typed = box.clock.monotonic() - box.uses.typed_at < min(idle or RECENT_INPUT, RECENT_INPUT)
    return [
        *_work(box),
        *(["a session had input just now"] if typed else []),
        *(["its before-sleep hook is running"] if hook.is_running else []),
        *([f"its before-sleep hook put the sleep off: {hook.excuse}"] if is_put_off else []),
        *(["its idle time is never"] if idle is None else []),
    ]


def is_due_to_sleep(box: Box) -> bool:
    idle = box.record.idle_seconds
    is_quiet = box.running is not None and not reasons(box)
    return is_quiet and idle is not None and box.clock.monotonic() - box.uses.active_at >= idle


def _is_sample_due(box: Box) -> bool:
    return not box.samples or abs(box.clock.now() - box.samples[-1].at) >= SAMPLE_INTERVAL


def _work(box: Box) -> list[str]:
    if box.running is None:
        return []
    found = [*box.uses.doing, *box.running.jobs, *box.running.load]
    found += ["it is waiting for the bucket"] if box.is_waiting_for_bucket else []
    recently = time.monotonic() - CONNECTION_QUIET  # The relay keeps the system's time.
    busy = (c.to for c in box.running.relay.connections if c.has_moved_bytes_since(recently))
    peers = {f"{to.neighbour or to.address}:{to.port}" for to in busy}
    found += [f"it has a connection to {peer}" for peer in sorted(peers)[:MAX_CONNECTIONS_SHOWN]]
    if (until := box.record.held_until) and until > box.clock.now():
        found.append(f"it is held until {until:%Y-%m-%d %H:%M:%S} UTC")
    schedule = box.running.schedule
    if schedule.waits_until and schedule.waits_until > box.clock.now() and box.record.config.auto_wake:
        found.append(f"it is staying up for {schedule.waits_for}")
    return found


def _measure_load(running: Running, seen: Activity, now: float) -> None:
    if running.counters is not None:
        then, before = running.counters
        if now - then < SHORTEST_RATE_WINDOW:
            return
        running.load = []
        if (seen.cpu_seconds - before.cpu_seconds) / (now - then) > BUSY_CPU:
            running.load.append("it is using the CPU")
        if (seen.disk_bytes - before.disk_bytes) / (now - then) > BUSY_DISK:
            running.load.append("it is using its disk")
    running.counters = now, seen
