"""Tells the host what is due next, and makes up for the time that the box has slept.

The monotonic clock stands still in a sleep. Cron and atd sleep by it, so they are roused to look at the date.
Jobs that count down on it are credited with the time, and are fired when that brings them to their end.
"""

import asyncio
import contextlib
import os
import time
from collections.abc import Callable, Collection, Hashable
from typing import NamedTuple

from box_guest import activity, messages, process_table
from box_guest.commands import Commands
from box_guest.inside import Inside
from box_guest.messages import Message
from box_guest.news import News
from box_guest.process_table import Entry, Table
from box_guest.schedule import sleepers, spools, timers
from box_guest.schedule.jobs import Job
from box_guest.wire.streams import Stream

# `at` complains if its daemon is not up yet, and `crontab` does not.
DAEMONS = ("/usr/sbin/atd", "/usr/sbin/cron")
# Only Box's own images have it. Any other runs nothing that it was not asked to.
BUILT_IN_MARK = "/usr/local/bin/box"
# The host takes no more.
MAX_SCHEDULES, MAX_TEXT, FURTHEST = 100, 200, 10**9
# How long a job keeps the box awake by running, or by being overdue. It may be a server, or be stuck.
PATIENCE = 600
# After a shorter sleep, a job might be fired just as it ran by itself.
LEAST_JUMP = 2
# Whoever woke the box goes first.
CATCH_UP_DELAY = 0.5
RETRY_INTERVAL = 5


class Survey(NamedTuple):
    jobs: list[Job]
    has_cron: bool


class Agenda:
    def __init__(
        self, init_pid: int, inside: Inside, commands: Commands, services: Callable[[], Collection[int]]
    ) -> None:
        self._has_systemd = False
        self._init_pid = init_pid
        self._inside = inside
        self._commands = commands
        self._services = services
        self._turn = asyncio.Lock()
        self._news = News()
        self._tasks: list[asyncio.Task[None]] = []
        self._clock_lead = _clock_lead()
        self._has_jumped = False
        # The jobs that the host has undertaken to wake the box for.
        self._promised: list[Hashable] = []
        self._credits: dict[Hashable, float] = {}
        self._overdue_since: dict[Hashable, float] = {}

    def start(self, *, has_systemd: bool) -> None:
        self._has_systemd = has_systemd
        self._tasks = [asyncio.create_task(self._start_daemons()), asyncio.create_task(self._keep_time())]

    def note_clock(self) -> None:
        """Call it whenever the clock may have been set."""
        before, self._clock_lead = self._clock_lead, _clock_lead()
        if (jump := self._clock_lead - before) >= LEAST_JUMP:
            self._credits |= {key: self._credits.get(key, 0) + jump for key in self._promised}
            self._promised = []
        if abs(jump) > 0.1 and self._tasks:
            self._has_jumped = True
            self._news.announce()

    async def report(self, stream: Stream, request: Message) -> None:
        async with self._turn:
            jobs, has_cron = await self._survey()
            schedules, zone = await self._read_crontabs() if has_cron else ({}, "UTC")
            if request["is_falling_asleep"]:
                self._promised = [job.key for job in jobs if job.fire]
        now = time.monotonic()
        self._overdue_since = {
            job.key: self._overdue_since.get(job.key, now) for job in jobs if job.due_at < now
        }
        jobs = [job for job in jobs if now - self._overdue_since.get(job.key, now) < PATIENCE]
        first = min(jobs, key=lambda job: job.due_at, default=None)
        messages.send(
            stream,
            job=first and {"cause": _cut(first.cause), "seconds": min(max(first.due_at - now, 0), FURTHEST)},
            stay_up_for=next((_cut(job.cause) for job in jobs if job.needs_uptime), None),
            schedules=[{"cron": cron, "cause": _cut(cause)} for cron, cause in schedules.items()],
            timezone=_cut(zone),
        )

    async def _start_daemons(self) -> None:
        def installed() -> list[str]:
            is_up_to_us = os.path.islink(BUILT_IN_MARK) and not os.access("/sbin/init", os.X_OK)
            return [each for each in DAEMONS if is_up_to_us and os.access(each, os.X_OK)]

        async with self._turn:  # A report that found no daemon would leave out its jobs.
            for daemon in await self._inside.run("root", lambda _: installed()):
                with contextlib.suppress(OSError):
                    await self._commands.output_of(daemon)

    async def _keep_time(self) -> None:
        wait = None
        while True:
            if await self._news.until(lambda: self._has_jumped, wait):
                await asyncio.sleep(CATCH_UP_DELAY)
            try:
                async with self._turn:
                    await self._rouse_daemons()
                    wait = await self._fire_what_is_due() if self._credits else None
            except OSError:
                wait = RETRY_INTERVAL

    async def _fire_what_is_due(self) -> float | None:
        """Returns how long it is until the next."""
        jobs = (await self._survey()).jobs
        for job in jobs:
            if job.fire and job.key in self._credits and job.due_at <= time.monotonic():
                del self._credits[job.key]
                await job.fire()
        return min((job.due_at - time.monotonic() for job in jobs if job.key in self._credits), default=None)

    async def _rouse_daemons(self) -> None:
        def rouse() -> None:
            for daemon in _daemons(process_table.scan()):
                sleepers.end_sleep(daemon.pid)

        if self._has_jumped:
            self._has_jumped = False
            await asyncio.to_thread(rouse)

    async def _survey(self) -> Survey:
        if self._has_jumped and not self._credits:  # Otherwise `_keep_time` must hear of it.
            await self._rouse_daemons()
        jobs, units = await self._read_timers()
        table = await asyncio.to_thread(process_table.scan)
        daemons = {each.name for each in _daemons(table)}
        jobs += await asyncio.to_thread(sleepers.jobs, table, self._init_pid, self._services(), units)
        jobs += await asyncio.to_thread(self._under_way, table, units)
        if "atd" in daemons:
            jobs += await self._inside.run("root", lambda _: list(spools.at_jobs()))
        self._credits = {job.key: self._credits[job.key] for job in jobs if job.key in self._credits}
        credited = [job._replace(due_at=job.due_at - self._credits.get(job.key, 0)) for job in jobs]
        return Survey(credited, bool(daemons - {"atd"}))

    def _under_way(self, table: Table, units: Collection[str]) -> list[Job]:
        """What has been started lately counts as due, and so does what a daemon may be about to start."""
        now, daemons, found = time.monotonic(), {each.pid: each for each in _daemons(table)}, []
        for each in table.values():
            cause = None
            if each.pid in daemons:
                is_settled = not self._has_jumped and process_table.system_call(each.pid)[0] != -1
                cause = None if is_settled else f"{each.name} is looking for jobs"
            elif now - each.started_at < PATIENCE:
                if each.parent in daemons:
                    cause = f"a job that {daemons[each.parent].name} has started"
                elif units and each.parent == self._init_pid:
                    unit = process_table.service_unit(each.pid)
                    cause = f"{unit}, which its timer has started" if unit in units else None
            if cause:
                found.append(Job((each.pid, cause), cause, now))
        return found

    async def _read_timers(self) -> tuple[list[Job], set[str]]:
        if not (self._has_systemd and await self._inside.run("root", lambda _: timers.may_exist())):
            return [], set()
        with activity.own_work():
            return await timers.read(self._commands.output_of)

    async def _read_crontabs(self) -> tuple[dict[str, str], str]:
        def read() -> tuple[dict[str, str], str, bool]:
            must_restart = os.path.islink(BUILT_IN_MARK) and spools.cron_has_an_old_zone()
            return spools.cron_schedules(), spools.time_zone(), must_restart

        schedules, zone, must_restart = await self._inside.run("root", lambda _: read())
        if schedules and must_restart:
            await self._commands.output_of("/usr/sbin/service", "cron", "restart")
        if len(schedules) > MAX_SCHEDULES or any(len(cron) > MAX_TEXT for cron in schedules):
            schedules = {"* * * * *": "crontabs that are too long to follow"}
        return schedules, zone


def _daemons(table: Table) -> list[Entry]:
    """The processes that they fork for jobs have the same names."""
    named = {pid: each for pid, each in table.items() if each.name in sleepers.SCHEDULERS}
    return [each for each in named.values() if each.parent not in named]


def _clock_lead() -> float:
    return time.time() - time.monotonic()


def _cut(text: str) -> str:
    return text[:MAX_TEXT].encode(errors="replace").decode()
