"""Starts and stops boxes unasked: when they are idle, meant to run, short of room or another host's."""

import asyncio
import math
from functools import partial
from weakref import WeakKeyDictionary

import structlog

from box_app.boxes.box import Box
from box_app.boxes.registry import Registry
from box_app.host.capacity import Capacity
from box_app.power import activity, alarms, page_cache
from box_app.power.hooks import Hooks
from box_app.power.power import Power
from box_app.vms.spares import Spares
from box_hypervisor import overlay
from box_storage.archive.documents import Alarm

RETRY_INTERVAL = 10
# Less than this would come straight back into memory with the wake.
WORTH_PAGING_OUT = 2 * overlay.MAX_SIZE

log = structlog.get_logger()


class Supervisor:
    def __init__(
        self, registry: Registry, capacity: Capacity, power: Power, hooks: Hooks, spares: Spares
    ) -> None:
        self._registry = registry
        self._capacity = capacity
        self._power = power
        self._hooks = hooks
        self._spares = spares
        self._tried_at: WeakKeyDictionary[Box, float] = WeakKeyDictionary()
        # When each box is next asked what is due. Never, while it is being asked.
        self._ask_at: WeakKeyDictionary[Box, float] = WeakKeyDictionary()

    def start_if_due(self, box: Box) -> None:
        """For a box that is meant to be running, or has a job due, and does not answer."""

        async def start() -> None:
            if box.record.intent == "restart" and not box.record.displaced_by:
                await self._power.ensure_running(box)
            else:
                await self._power.reconcile(box)

        is_meant_to_run = box.record.state == "running" or box.record.intent == "restart"
        if is_meant_to_run and not box.is_answering and box.may_run() and self._may_try(box, RETRY_INTERVAL):
            box.queue("start", start, "it is meant to be running")
        elif (alarm := box.record.config.alarm) and alarms.is_ringing(box) and box.may_run():
            self._wake_for(box, alarm)

    def stop_if_displaced(self, box: Box) -> None:
        """Tries again, if the stop that followed the news has failed."""
        if box.record.displaced_by and box.is_answering and self._may_try(box, RETRY_INTERVAL):
            self._stop_displaced(box)

    def sleep_if_idle(self, box: Box) -> None:
        if box.is_ready and box.running and not box.running.is_dropping_cache:
            now = box.clock.monotonic()
            is_look_due = now - box.running.looked_at >= activity.look_interval(box) - 0.1
            is_question_due = now >= self._ask_at.get(box, -math.inf) and alarms.is_close_to_sleep(box)
            if is_look_due or is_question_due or activity.is_due_to_sleep(box):
                box.running.looked_at = now
                box.spawn("idle check", self._look_and_sleep(box))

    async def guard_disk(self) -> None:
        """Puts boxes to sleep while there is still room for their RAM. They wake when there is some."""
        if self._capacity.disk_left() >= 0:
            return self._capacity.lay_ballast()
        await self._spares.give_up()
        if self._capacity.is_disk_full():
            self._capacity.drop_ballast()
        for box in self._registry.awake:
            if box.is_ready and self._capacity.has_room_to_sleep(box) and self._may_try(box, 1):
                log.warning("sleeping because the host's disk is nearly full", box=box.name)
                sleep = partial(
                    self._power.sleep, box, "restart" if activity.reasons(box) else None, insist=True
                )
                box.queue("sleep", sleep, "the host's disk is nearly full")

    async def guard_memory(self) -> None:
        """Spares go first, and then idle boxes."""
        while self._capacity.has_vms and self._capacity.memory_left() < 0:
            if not (await self._spares.give_up() or await self._power.evict_one()):
                return

    async def forestall_the_oom_killer(self) -> None:
        """The last resort waits for no hook: the box with the most to write out does so, busy or not."""
        if self._capacity.is_memory_critical() and not await self._spares.give_up():
            ready = (
                box for box in self._registry.awake if box.is_ready and self._capacity.has_room_to_sleep(box)
            )
            box = max(ready, key=lambda box: self._capacity.holding(box).changed, default=None)
            if box and self._capacity.holding(box).changed >= WORTH_PAGING_OUT:
                log.warning("paging a box out because the host's memory is nearly full", box=box.name)
                paging = partial(self._power.page_out, box)
                await asyncio.wait([box.queue("paging out", paging, "the host's memory is nearly full")])

    async def follow_displacements(self, displaced: asyncio.Queue[Box]) -> None:
        """Stops each box as soon as it is found to be another host's. Never returns."""
        while True:
            self._stop_displaced(await displaced.get())

    def _wake_for(self, box: Box, alarm: Alarm) -> None:
        async def wake() -> None:
            if alarms.is_ringing(box):
                await self._power.ensure_running(box)

        if self._may_try(box, RETRY_INTERVAL):
            box.queue("wake", wake, alarm.cause)

    def _stop_displaced(self, box: Box) -> None:
        box.queue("stop", partial(self._power.stop, box), "another host took it over")

    async def _look_and_sleep(self, box: Box) -> None:
        async def sleep() -> None:
            if activity.is_due_to_sleep(box):
                box.uses.touch()  # A sleep that fails is not tried again at once.
                await self._power.sleep(box)

        await activity.look(box)
        if self._ask_at.get(box) == math.inf:
            return
        if alarms.is_close_to_sleep(box):
            self._ask_at[box] = math.inf
            try:
                await alarms.stay_up_if_due(box)
            finally:
                self._ask_at[box] = box.clock.monotonic() + activity.look_interval(box)
        if activity.is_due_to_sleep(box) and page_cache.may_hold(box, page_cache.LARGE):
            await page_cache.drop(box, page_cache.LARGE)
        if activity.is_due_to_sleep(box):
            async with self._hooks.before_sleep(box) as excuse:
                if excuse is None:
                    await asyncio.wait([box.queue("idle sleep", sleep, "idle")])

    def _may_try(self, box: Box, interval: float) -> bool:
        """Counts as a try if it says yes."""
        if is_due := (now := box.clock.monotonic()) - self._tried_at.get(box, -math.inf) >= interval:
            self._tried_at[box] = now
        return is_due
