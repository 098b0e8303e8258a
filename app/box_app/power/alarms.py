"""Follows a box's own schedule: its crontabs, at jobs, timers and sleeping background jobs.

As a box falls asleep by itself, its guest says what is due next, and that becomes the box's alarm. The alarm
rings only for a box that is not running. It is kept through a wake, so a box that crashes comes back for it.
"""

import asyncio
import contextlib
from dataclasses import dataclass
from datetime import datetime, timedelta

from cronsim import CronSimError
from msgspec.structs import replace

from box_app.boxes.box import Box
from box_app.boxes.changes import Change
from box_app.catalog.records import BoxRecord
from box_app.power import activity, schedules
from box_app.vms import audit_details
from box_app.vms.control import HELD_UP, unless_held_up
from box_client.errors import Invalid
from box_client.text import printable
from box_client.types import NextWake
from box_hypervisor.errors import GuestRefused, HypervisorError
from box_hypervisor.guest_messages import Agenda
from box_storage.archive.documents import Alarm

# How long before a job the box is woken. By the time of a distant one, it may have to come from the bucket.
LEAD, DISTANT, DISTANT_LEAD = timedelta(seconds=10), timedelta(hours=1), timedelta(seconds=60)
# Whatever the guest says, it sleeps this long.
SHORTEST_SLEEP = timedelta(seconds=10)
CLOSE = LEAD + SHORTEST_SLEEP
# Cron starts a job a second or two into its minute.
GRACE = timedelta(seconds=3)
UNREAD_RETRY = timedelta(minutes=10)
# How long `box info` goes by the last reading, if the box has not been used since.
FRESH = 60
# A job that a command has left behind may take this long to reach its sleep.
SETTLING = 5
MAX_CAUSE = 120


@dataclass(frozen=True)
class SetAlarm(Change):
    alarm: Alarm | None

    def applied_to(self, record: BoxRecord) -> BoxRecord:
        return replace(record, config=replace(record.config, alarm=self.alarm))


def is_ringing(box: Box) -> bool:
    alarm = box.record.config.alarm
    is_resting = box.record.state != "running" and not box.record.displaced_by
    return is_resting and alarm is not None and alarm.wake_at <= box.clock.now()


def next_wake(box: Box) -> NextWake | None:
    """For a box that is running, what it would be woken for."""
    config = box.record.config
    found = [
        NextWake(
            wake.next_at, _cause(f"the timed wake {wake.id}: {audit_details.as_text(wake.command) or ''}")
        )
        for wake in config.wakes
    ]
    job = box.running.schedule.next_job if box.running else config.alarm
    if job and config.auto_wake and (job.at > box.clock.now() or not box.running):
        found.append(NextWake(job.at, job.cause))
    return min(found, key=lambda each: each.at, default=None)


async def refresh(box: Box) -> None:
    """For `box info`. It has no bearing on when the box sleeps."""
    if box.running:
        job, read_at = box.running.schedule.next_job, box.running.schedule.read_at
        is_old = read_at < max(box.uses.active_at + SETTLING, box.clock.monotonic() - FRESH)
        if is_old or (job and job.at <= box.clock.now()):
            await _read(box)


def is_close_to_sleep(box: Box) -> bool:
    """It is asked from then on, or a job that began just before the sleep would have no time to look busy."""
    idle, quiet_for = box.record.idle_seconds, box.clock.monotonic() - box.uses.active_at
    return idle is not None and quiet_for >= idle - CLOSE.total_seconds() and not activity.reasons(box)


async def stay_up_if_due(box: Box) -> None:
    """For a box that is about to sleep. A job that is close makes it busy until the job has begun."""
    if (running := box.running) and (reading := await _read(box)):
        job, stay_up_for = reading
        horizon = box.clock.now() + CLOSE  # It is asked again after this, since the job may be cancelled.
        if stay_up_for or job.at < horizon:
            running.schedule.waits_for = stay_up_for or job.cause
            running.schedule.waits_until = min(job.at, horizon) + GRACE
            box.uses.touch()


async def for_a_sleep(box: Box) -> Alarm | None:
    reading = await _read(box, is_falling_asleep=True)
    return reading[0] if reading else None


async def _read(box: Box, *, is_falling_asleep: bool = False) -> tuple[Alarm, str] | None:
    """The next job, and the cause of any that the box must stay up for."""
    running, guest = box.running, box.guest
    if running is None or guest is None or not box.record.config.auto_wake:
        return None
    running.schedule.read_at = box.clock.monotonic()
    try:
        agenda = await unless_held_up(box, guest.agenda(is_falling_asleep))
    except (HypervisorError, GuestRefused, *HELD_UP) as error:
        if isinstance(error, GuestRefused) and error.code == "EINVAL":  # An agent from before schedules.
            return None
        now, last = box.clock.now(), running.schedule.next_job
        retry = _alarm(now, now + UNREAD_RETRY, "its schedule could not be read")
        return (last if last and now + SHORTEST_SLEEP < last.wake_at < retry.wake_at else retry), ""
    now = box.clock.now()
    job = await asyncio.to_thread(first_job, agenda, now) if agenda.schedules else first_job(agenda, now)
    running.schedule.next_job = job
    return (job, _cause(agenda.stay_up_for or "")) if job else None


def first_job(agenda: Agenda, now: datetime) -> Alarm | None:
    due = [(now + timedelta(seconds=agenda.job.seconds), agenda.job.cause)] if agenda.job else []
    zone = agenda.timezone
    try:
        schedules.zone_named(zone)
    except Invalid:
        zone = "UTC"
    for each in agenda.schedules:
        if cron := schedules.as_cron_reads(each.cron):
            with contextlib.suppress(CronSimError, ValueError):
                if at := schedules.next_due(cron, zone, now - GRACE):
                    due.append((at, each.cause))
    return _alarm(now, *min(due)) if due else None


def _alarm(now: datetime, at: datetime, cause: str) -> Alarm:
    lead = DISTANT_LEAD if at - now > DISTANT else LEAD
    return Alarm(at.replace(microsecond=0), _cause(cause), max(at - lead, now + SHORTEST_SLEEP))


def _cause(text: str) -> str:
    return printable(text.removesuffix(": "))[:MAX_CAUSE]
