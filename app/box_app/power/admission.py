"""Lets a box start only if the host has room for it, and puts idle boxes to sleep to make some."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial

import structlog

from box_app.audit.actor import SERVICE, acting_as
from box_app.boxes.box import Box
from box_app.boxes.registry import Registry
from box_app.host.capacity import LEAST_CHARGE, Capacity
from box_app.identity.callers import covers
from box_app.identity.quotas import cpus_of
from box_app.identity.running_quotas import RunningQuotas, excess
from box_app.power import activity, alarms
from box_app.power.hooks import Hooks
from box_app.vms.spares import Spares
from box_client.errors import BoxError, DiskFull, NoMemory, OverQuota
from box_client.units import format_size
from box_storage.archive.access import Scope

# How long a box that waits for room waits for another's before-sleep hook.
EVICTION_PATIENCE = 30
EVICTED = "evicted, to make room in the host's memory"
EVICTED_FOR_QUOTA = "evicted, to make room in a quota"

Sleep = Callable[[Box], Awaitable[None]]

log = structlog.get_logger()


class Admission:
    def __init__(
        self, capacity: Capacity, registry: Registry, quotas: RunningQuotas, hooks: Hooks, spares: Spares
    ) -> None:
        self._quotas = quotas
        self._capacity = capacity
        self._registry = registry
        self._hooks = hooks
        self._spares = spares
        self._admitting = asyncio.Lock()

    @contextlib.asynccontextmanager
    async def admitted(self, box: Box, sleep: Sleep) -> AsyncIterator[None]:
        async with contextlib.AsyncExitStack() as starting:
            async with self._admitting:
                if scopes := self._quotas.scopes_for(box):
                    await self._fit_quotas(box, scopes, sleep)
                    starting.push_async_callback(self._quotas.release, box)
                if min(self._capacity.disk_left(joining=box), self._capacity.memory_left(joining=box)) < 0:
                    await self._make_room(box, sleep)
                self._capacity.starting.add(box)
                starting.callback(self._capacity.starting.discard, box)
            yield

    def could_admit(self, box: Box | None) -> bool:
        """A guess, which costs no box its place. None stands for one that is not on this host yet."""
        awake = self._registry.awake
        could_evict = any(_may_be_idle(each) and not activity.reasons(each) for each in awake)
        has_memory = (
            could_evict
            or not awake
            or self._capacity.memory_left(joining=box) >= (0 if box else LEAST_CHARGE)
        )
        return has_memory and self._capacity.disk_left(joining=box) >= 0

    async def _fit_quotas(self, box: Box, scopes: list[Scope], sleep: Sleep) -> None:
        def running() -> dict[str, int]:
            return {each.name: cpus_of(each) for each in (*self._registry.awake, *self._capacity.starting)}

        if even_alone := excess(box, scopes, {}):
            raise OverQuota(even_alone.message)
        while over := await self._quotas.claim(box, scopes, running()):
            if not await self.evict_one(sleep, over.scope):
                raise OverQuota(over.message)

    async def _make_room(self, box: Box, sleep: Sleep) -> None:
        await self._spares.give_up()
        if (short := -self._capacity.disk_left(joining=box)) > 0:
            raise DiskFull(
                f"The host's disk is too full to run {box.name}. "
                f"Free at least {format_size(short)} there, or delete a box with --purge."
            )
        while (short := -self._capacity.memory_left(joining=box)) > 0:
            if not self._registry.awake:
                break  # Its saved RAM is a file, so the host can page what does not fit.
            if not await self.evict_one(sleep):
                raise NoMemory(
                    f"The host needs {format_size(short)} more memory to run {box.name}, and no running "
                    "box is idle. Put one to sleep with `box sleep NAME`, or try again later."
                )

    async def evict_one(self, sleep: Sleep, scope: Scope | None = None) -> bool:
        """Puts the least recently used idle box to sleep, of those in the scope. False if there is none."""
        why = EVICTED if scope is None else EVICTED_FOR_QUOTA

        async def look(box: Box) -> None:
            await activity.look(box)
            if not activity.reasons(box):
                await alarms.stay_up_if_due(box)

        async def evict(box: Box) -> bool:
            if box.running is None or activity.reasons(box):
                return False
            log.info("sleeping to make room", box=box.name)
            with acting_as(SERVICE):
                await sleep(box)
            return True

        for box in sorted(self._registry.awake, key=lambda box: box.uses.active_at):
            # One with an operation may be waiting for room itself, so it cannot be waited for.
            if _may_be_idle(box) and (scope is None or covers(scope, box.name)):
                with contextlib.suppress(BoxError):
                    await box.operate("look", partial(look, box))
                    if activity.reasons(box):
                        continue
                    async with self._hooks.before_sleep(box, EVICTION_PATIENCE) as excuse:
                        if (
                            not excuse
                            and box.is_ready
                            and await box.operate("eviction", partial(evict, box), why)
                        ):
                            return True
        return False


def _may_be_idle(box: Box) -> bool:
    return box.is_ready and not box.uses.doing and box.record.idle_seconds is not None
