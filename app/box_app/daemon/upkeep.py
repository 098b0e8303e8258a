"""What the service does unasked, and how often. The rules are in the parts that it calls."""

import asyncio
import contextlib
import ctypes

from sqlalchemy.exc import OperationalError

from box_app.base.clock import Clock
from box_app.base.tasks import Tasks
from box_app.base.timers import Timers
from box_app.config.settings import Settings
from box_app.daemon.core import Core
from box_app.vms import clock_sync, process_audit
from box_client.errors import DatabaseDown

# The bytes of recovery points that bring a prune forward, and the seconds before the next such prune.
BACKUP_CHURN, LOCAL_CHURN = (8 << 30, 3600), (1 << 30, 60)


class Upkeep:
    def __init__(self, settings: Settings, core: Core, clock: Clock) -> None:
        self._settings = settings
        self._core = core
        self._timers = Timers(clock)
        self._tasks = Tasks()
        # The id of the service's newest event, when its trail was last sent to the bucket.
        self._trail_requested_at: int | None = None

    def start(self) -> None:
        settings, core, every = self._settings, self._core, self._timers.every
        every(0.5, core.supervisor.guard_disk)
        every(1, self._tend_boxes)
        every(1, core.expirer.end_timed_out)
        every(1, core.supervisor.guard_memory)
        every(0.25, core.supervisor.forestall_the_oom_killer)
        every(1, core.spares.tend)
        every(0.25, self._tend_fills)
        if settings.sync_interval:
            every(min(settings.sync_interval, 1), self._take_points)
        every(clock_sync.INTERVAL, self._correct_clocks)
        every(10, core.volumes.collect)
        every(10, core.stamps.keep_up)
        every(min(settings.archive_after or 10, 10), core.auto_archiver.archive_one)
        every(10, core.auto_archiver.drop_stale_downloads)
        every(30, core.take_overs.watch_for_take_overs)
        every(3600, core.pins.renew)
        every(5, self._store_last_uses)
        every(30, self._store_trails)
        every(30, _give_back_memory)
        every(3600, self._expire_trails)
        every(min(settings.keep_all, 3600), self._apply_retention)
        if settings.prune_interval:
            every(min(settings.prune_interval, 600) if core.tables else settings.prune_interval, self._prune)
            every(60, self._prune_after_churn)
        self._tasks.spawn(core.compactor.follow_uploads(), "dropping recovery points")
        self._tasks.spawn(core.supervisor.follow_displacements(core.uploads.displaced), "displacing")

    async def stop(self) -> None:
        await self._timers.stop()
        await self._tasks.close()

    async def _tend_boxes(self) -> None:
        """Each step may queue an operation, and the later ones then wait for the next round."""
        core = self._core
        for box in dict.fromkeys([*core.registry.active, *core.registry.due_to_wake(core.clock.now())]):
            if process_audit.is_due(box):
                box.spawn("collecting", process_audit.collect(box))
            for step in (
                core.wakes.run_due,
                core.supervisor.stop_if_displaced,
                core.supervisor.start_if_due,
                core.snapshots.take_if_due,
                core.supervisor.sleep_if_idle,
            ):
                if not box.is_busy:
                    step(box)

    async def _correct_clocks(self) -> None:
        for box in self._core.registry.awake:
            if box.is_ready:
                box.spawn("correcting the clock", clock_sync.keep_right(box))

    async def _tend_fills(self) -> None:
        await self._core.fetch_states.tend()
        await self._core.settler.settle_where_due()
        await self._core.fills.tend()

    async def _take_points(self) -> None:
        core = self._core
        assert self._settings.sync_interval
        # A bucket on the host's own disk is not worth the last of its room.
        if core.archives.is_backup or not core.capacity.is_home_low():
            for box in core.registry.awake:
                core.points.take_if_due(box, self._settings.sync_interval)

    async def _prune(self) -> None:
        assert self._settings.prune_interval
        if await self._is_its_turn(self._settings.prune_interval):
            await self._core.maintenance.prune()

    async def _is_its_turn(self, interval: float) -> bool:
        """One prune does for a whole fleet."""
        with contextlib.suppress(DatabaseDown):
            return self._core.tables is None or await self._core.tables.replica.take_turn_to_prune(interval)
        return False

    async def _prune_after_churn(self) -> None:
        """What recovery points leave behind would otherwise pile up for a day."""
        core = self._core
        least, pause = BACKUP_CHURN if core.archives.is_backup else LOCAL_CHURN
        if (churn := core.points.churn) >= least and await self._is_its_turn(pause):
            await core.maintenance.prune()
            core.points.churn -= churn
            await core.clock.sleep(pause)

    async def _store_last_uses(self) -> None:
        with contextlib.suppress(DatabaseDown, OperationalError):  # A full disk is reported elsewhere.
            await self._core.last_uses.store(self._core.lineages.credentials())

    async def _store_trails(self) -> None:
        self._core.uploads.request_trails(self._core.registry.noted)
        if self._trail_requested_at != (last := self._core.registry.service_trail.last_id):
            self._trail_requested_at = last
            self._core.uploads.request_service_trail()

    async def _expire_trails(self) -> None:
        await self._core.registry.trails.expire(self._core.registry.ids)

    async def _apply_retention(self) -> None:
        await self._core.compactor.apply_retention_where_due(self._core.registry, self._core.clock.now())


async def _give_back_memory() -> None:
    """glibc would keep for good what the threads of an upload have freed."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        await asyncio.to_thread(trim, 0)
