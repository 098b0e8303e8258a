"""What the service does unasked."""

import asyncio
import contextlib
import ctypes
import time
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime, timedelta
from functools import partial

import structlog
from apscheduler.schedulers.asyncio import AsyncIOScheduler

from box_app.base.tasks import Tasks
from box_app.boxes.box import Box
from box_app.boxes.registry import Registry
from box_app.checkpoints.compaction import Compactor
from box_app.config.settings import Settings
from box_app.features.wakes import Wakes
from box_app.host.capacity import Capacity
from box_app.operations.archiving import Archiver
from box_app.operations.checkpointing import Checkpoints
from box_app.power import activity
from box_app.power.power import Power
from box_app.replication.archives import Archives
from box_app.replication.maintenance import Maintenance
from box_app.replication.uploads import Uploads
from box_app.vms import clock_sync, process_audit
from box_client.errors import BoxError, Busy
from box_storage.volumes.interface import Volumes

RETRY_INTERVAL = 10
ARCHIVE_RETRY_INTERVAL = 3600
# Checkpoints of an archived box that were downloaded for a diff, a copy or a fork.
FETCHED_KEPT_FOR = 600
# The slow timers also fire once this soon, or a service that is restarted daily would never run them.
FIRST_RUN_DELAY = 600

log = structlog.get_logger()


class Timers:
    def __init__(
        self,
        settings: Settings,
        registry: Registry,
        volumes: Volumes,
        capacity: Capacity,
        power: Power,
        checkpoints: Checkpoints,
        compactor: Compactor,
        archives: Archives,
        uploads: Uploads,
        archiver: Archiver,
        maintenance: Maintenance,
        wakes: Wakes,
    ) -> None:
        self._settings = settings
        self._registry = registry
        self._volumes = volumes
        self._capacity = capacity
        self._power = power
        self._checkpoints = checkpoints
        self._compactor = compactor
        self._archives = archives
        self._uploads = uploads
        self._archiver = archiver
        self._care = maintenance
        self._wakes = wakes
        self._tasks = Tasks()
        self._scheduler = AsyncIOScheduler(
            timezone=UTC, job_defaults={"coalesce": True, "misfire_grace_time": None}
        )

    def start(self) -> None:
        settings = self._settings
        self._every(1, self._tend_boxes)
        self._every(1, self._collect_doings)
        self._every(clock_sync.INTERVAL, self._correct_clocks)
        self._every(3600, self._expire_trails)
        self._every(0.5, self._guard_disk)
        self._every(5, self._guard_memory)
        self._every(10, self._volumes.collect)
        self._every(30, self._check_ownership)
        self._every(30, self._store_trails)
        self._every(30, _give_back_memory)
        self._every(min(settings.archive_after or 10, 10), self._archive_one)
        self._every(min(settings.retention.all, 3600), self._thin)
        if settings.prune_interval:
            self._every(settings.prune_interval, self._care.prune)
        self._scheduler.start()

    async def stop(self) -> None:
        if self._scheduler.running:
            self._scheduler.pause()
            await asyncio.sleep(0)  # A job that is cancelled before it begins is logged as a failure.
            self._scheduler.shutdown(wait=False)
        await self._tasks.close()

    def _every(self, seconds: float, job: Callable[[], Awaitable[object]]) -> None:
        async def work() -> None:
            await job()

        async def run() -> None:
            with contextlib.suppress(BoxError, asyncio.CancelledError):  # The task's owner logs a failure.
                await self._tasks.finish(work(), job.__name__.strip("_").replace("_", " "))

        first = datetime.now(UTC) + timedelta(seconds=min(seconds, FIRST_RUN_DELAY))
        self._scheduler.add_job(run, "interval", seconds=seconds, next_run_time=first)

    async def _tend_boxes(self) -> None:
        now, clock = time.monotonic(), datetime.now(UTC)
        for box in self._registry:
            if box.operations:
                continue
            self._wakes.run_due(box, clock)
            if box.disk_changed and now - box.checkpointed_at >= self._settings.checkpoint_interval:
                self._checkpoints.take_if_changed(box)
            elif box.record.state == "archived" and now - box.fetched_at >= FETCHED_KEPT_FOR:
                box.fetched_at = float("inf")
                box.chores.spawn(self._compactor.drop_fetched(box), "tidying", box=box.name)
            elif box.is_ready and box.running:
                is_look_due = now - box.running.looked_at >= activity.look_interval(box) - 0.1
                if is_look_due or activity.is_due_to_sleep(box):
                    box.running.looked_at = now
                    box.chores.spawn(self._sleep_if_idle(box), "idle check", box=box.name)
            elif _is_meant_to_run(box) and now - box.retried_at >= RETRY_INTERVAL:
                box.retried_at = now
                box.queue("start", partial(self._carry_on, box), "it is meant to be running")

    async def _collect_doings(self) -> None:
        for box in filter(process_audit.is_due, self._registry):
            box.chores.spawn(process_audit.collect(box), "collecting", box=box.name)

    async def _correct_clocks(self) -> None:
        for box in self._registry:
            if box.is_ready:
                box.chores.spawn(clock_sync.keep_right(box), "correcting the clock", box=box.name)

    async def _expire_trails(self) -> None:
        await self._registry.trails.expire({box.id for box in self._registry})

    async def _sleep_if_idle(self, box: Box) -> None:
        async def sleep() -> None:
            if activity.is_due_to_sleep(box):
                box.touch()  # A sleep that fails is not tried again at once.
                await self._power.sleep(box)

        await activity.look(box)
        if activity.is_due_to_sleep(box):
            async with self._power.hooks.before_sleep(box) as excuse:
                if excuse is None:
                    await asyncio.wait([box.queue("idle sleep", sleep, "idle")])

    async def _carry_on(self, box: Box) -> None:
        if box.record.intent == "restart" and not box.record.displaced_by:
            await self._power.ensure_running(box)
        else:
            await self._power.mend(box)

    async def _guard_disk(self) -> None:
        """Puts boxes to sleep before their RAM files run out of room. They wake when there is some."""
        if self._capacity.disk_left() >= 0:
            return self._capacity.lay_ballast()
        if self._capacity.is_disk_full():
            self._capacity.drop_ballast()
        for box in self._registry:
            if box.is_ready and time.monotonic() - box.retried_at >= 1:
                box.retried_at = time.monotonic()
                log.warning("sleeping because the host's disk is nearly full", box=box.name)
                sleep = partial(self._power.sleep, box, "restart" if activity.reasons(box) else None)
                box.queue("sleep", sleep, "the host's disk is nearly full")

    async def _guard_memory(self) -> None:
        if self._capacity.memory_left() < 0:
            await self._power.evict_one()

    async def _check_ownership(self) -> None:
        for box in self._registry:
            if box.running:
                self._uploads.request(box)

    async def _store_trails(self) -> None:
        self._uploads.request_trails(self._registry)

    async def _thin(self) -> None:
        for box in self._registry:
            with contextlib.suppress(BoxError):
                await box.chore("thinning", self._compactor.thin(box))

    async def _archive_one(self) -> None:
        """The box that has rested longest, if that is long enough or the host needs its room."""
        has_room_to_copy_memory = not self._capacity.is_disk_full()
        resting = [
            box
            for box in self._registry
            if box.record.state in ("asleep", "stopped")
            and (has_room_to_copy_memory or not box.record.machine)
            and not (box.record.intent or box.record.displaced_by or box.operations)
            and time.monotonic() - box.archive_failed_at > ARCHIVE_RETRY_INTERVAL
        ]
        if not resting or self._uploads.last_error:
            return
        box, after = min(resting, key=lambda box: box.record.rested_at), self._settings.archive_after
        is_due = after is not None and (datetime.now(UTC) - box.record.rested_at).total_seconds() >= after
        # Moving it to a bucket on the same disk would use up the last of the room.
        if is_due or (self._archives.is_backup and await self._capacity.is_disk_low()):
            try:
                await box.chore("archive", self._archiver.archive(box))
            except BoxError as error:
                if not isinstance(error, Busy):
                    box.archive_failed_at = time.monotonic()


async def _give_back_memory() -> None:
    """glibc would keep for good what the threads of an upload have freed."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        await asyncio.to_thread(trim, 0)


def _is_meant_to_run(box: Box) -> bool:
    return box.record.state == "running" or box.record.intent == "restart"
