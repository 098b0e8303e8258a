"""What a host does for its fleet unasked, and how often. It goes by real time, as leases do."""

import asyncio
import contextlib
import functools
from collections.abc import Awaitable, Callable

from box_app.base.clock import Clock
from box_app.base.tasks import Tasks, try_each
from box_app.base.timers import Timers
from box_app.boxes.box import Box
from box_app.boxes.registry import Registry
from box_app.checkpoints.lags import Lags
from box_app.fleet.arrivals import Arrivals
from box_app.fleet.draining import Drainer
from box_app.fleet.fencing import Fence
from box_app.fleet.images import FleetImages
from box_app.fleet.leases import BEAT, LeaseKeeper, LeaseWatcher
from box_app.fleet.leftovers import Leftovers
from box_app.fleet.listing import Listing
from box_app.fleet.membership import Membership
from box_app.fleet.moves import Mover
from box_app.fleet.tables import Tables
from box_app.fleet.trail import FleetTrail
from box_app.identity.lineages import Lineages
from box_app.replication.uploads import Uploads
from box_client.errors import BoxError, DatabaseDown

# A revocation reaches every host within about this many seconds.
POLL_INTERVAL = 0.5
# For what other hosts have left for this one to do.
WATCH_INTERVAL = 2
# Of a dead host's boxes, each host starts so many at a time.
DUE_AT_ONCE = 8
CLEARED_AT_ONCE = 4
RETRY_INTERVAL = 10


class FleetUpkeep:
    def __init__(
        self,
        host_id: str,
        tables: Tables,
        registry: Registry,
        uploads: Uploads,
        membership: Membership,
        keeper: LeaseKeeper,
        watcher: LeaseWatcher,
        fence: Fence,
        listing: Listing,
        images: FleetImages,
        leftovers: Leftovers,
        arrivals: Arrivals,
        mover: Mover,
        drainer: Drainer,
        trail: FleetTrail,
        lags: Lags,
        lineages: Lineages,
        clock: Clock,
    ) -> None:
        self._host_id = host_id
        self._tables = tables
        self._registry = registry
        self._uploads = uploads
        self._membership = membership
        self._keeper = keeper
        self._watcher = watcher
        self._fence = fence
        self._listing = listing
        self._images = images
        self._leftovers = leftovers
        self._arrivals = arrivals
        self._mover = mover
        self._drainer = drainer
        self._trail = trail
        self._lags = lags
        self._lineages = lineages
        self._clock = clock
        self._timers = Timers(Clock())
        self._lease_tasks, self._tasks = Tasks(), Tasks()

    async def take_up_lease(self) -> None:
        """Before any VM may run. A host that has joined earlier starts even if the database is down."""
        membership, replica = self._membership, self._tables.replica
        await replica.load()
        if not replica.fleet_id:
            await membership.join()
        await membership.forget_own_credentials()
        try:
            await membership.register()
        except DatabaseDown:
            await self._keeper.renew_in_bucket()
        self._lease_tasks.spawn(self._keeper.renew_in_database(membership.register), "renewing the lease")
        self._lease_tasks.spawn(self._keeper.stand_by(), "renewing the lease")

    def start(self) -> None:
        every, beat = self._every, min(self._keeper.seconds * BEAT, WATCH_INTERVAL)
        self._tasks.spawn(self._listing.keep_up(), "listing boxes")
        every(0.1, self._fence.enforce_lease)
        every(POLL_INTERVAL, self._tables.replica.refresh)
        every(beat, self._watcher.watch_late_hosts)
        every(0.2, self._settle)
        every(beat, self._start_due_boxes)
        every(beat, self._take_awaited)
        every(1, self._clear_lost_boxes)
        every(beat, self._leftovers.adopt_waiting)
        every(2, self._images.reconcile)
        every(2, self._refresh_listing)
        every(5, self._find_room)
        every(RETRY_INTERVAL, self._drainer.carry_on)
        every(POLL_INTERVAL, self._trail.send_news)
        every(3600, self._expire)

    async def stop(self) -> None:
        """The lease is still renewed, for the work that has yet to end."""
        await self._timers.stop()
        await self._tasks.close()
        for part in (self._watcher, self._mover, self._arrivals, self._leftovers, self._images):
            await part.close()

    async def close(self) -> None:
        if self._tables.replica.fleet_id:  # It may have been refused.
            await self._listing.settle()
            if self._tables.database.error is None:
                with contextlib.suppress(DatabaseDown):
                    await self._trail.send_news()
        await self._lease_tasks.close()
        await self._tables.database.close()

    def _every(self, seconds: float, job: Callable[[], Awaitable[object]]) -> None:
        @functools.wraps(job)
        async def run() -> None:
            try:
                await job()
            except DatabaseDown:  # That is logged once, and not for each job.
                pass
            except Exception:
                await asyncio.sleep(min(RETRY_INTERVAL, 10 * seconds))
                raise

        self._timers.every(seconds, run)

    async def _settle(self) -> None:
        """Brings the catalog and the directory into line, after each registration."""
        if not self._membership.is_unsettled:
            return
        self._membership.is_unsettled, renewed = False, self._keeper.renewed
        try:
            for box in filter(None, map(self._registry.with_id, list(self._registry.lease.evictions))):
                if box.is_lost:
                    await self._leftovers.give_up(box)
            await self._listing.rewrite_all()
            await self._keeper.lift_revocation(renewed)
            await self._tables.directory.await_all_but(self._host_id, self._registry.ids)
            await self._trail.send_all()
        except BaseException:
            self._membership.is_unsettled = True
            raise

    async def _start_due_boxes(self) -> None:
        while self._registry.lease.is_held and (due := await self._tables.directory.take_due(DUE_AT_ONCE)):
            await asyncio.wait([self._tasks.spawn(self._arrivals.rehouse(each), "failover") for each in due])

    async def _take_awaited(self) -> None:
        """Those listed here that are not here: deleted, or claimed in the bucket and then not added."""
        if self._registry.lease.is_held:
            awaited = await self._tables.directory.on_host(self._host_id, only_awaited=True)
            await try_each([place.box_id for place in awaited], self._arrivals.take)

    async def _clear_lost_boxes(self) -> None:
        async def clear(box: Box) -> None:
            await self._arrivals.take(box.id)  # The directory may not know yet where it has gone.
            if not box.is_deleted and await self._leftovers.may_clear_away(box):
                await self._leftovers.clear_away(box)

        evicted = filter(None, map(self._registry.with_id, self._registry.lease.evictions))
        lost = {box for box in (*evicted, *self._registry.displaced) if box.is_lost}
        if self._registry.lease.is_held:
            await try_each([box for box in lost if not self._mover.is_moving(box)], clear, CLEARED_AT_ONCE)

    async def _refresh_listing(self) -> None:
        self._listing.refresh(await self._uploads.boxes_waiting(), await self._lags.of_all())

    async def _expire(self) -> None:
        await self._tables.handovers.expire()
        await self._tables.events.expire()
        await self._tables.uses.keep_only(self._lineages.credentials())

    async def _find_room(self) -> None:
        """For the boxes that should be running with nobody asking."""
        registry = self._registry
        meant_to_run = [box for box in registry.active if box.record.intent == "restart"]
        for box in {*meant_to_run, *registry.due_to_wake(self._clock.now())}:
            if box.may_run():
                with contextlib.suppress(BoxError):
                    await self._mover.move_if_short_of_room(box)
