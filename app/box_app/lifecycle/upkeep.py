"""What the service does unasked: tidying up after the last one, and the timers."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from datetime import UTC
from functools import partial

import structlog
from apscheduler.schedulers.asyncio import AsyncIOScheduler

from box_app.catalog.catalog import RECOVERING, Catalog
from box_app.lifecycle import activity
from box_app.lifecycle.box import Box
from box_app.lifecycle.boxes import Boxes
from box_app.lifecycle.capacity import Capacity
from box_app.lifecycle.checkpoints import Checkpoints
from box_app.lifecycle.machines import Machines
from box_app.lifecycle.power import Power
from box_app.lifecycle.registry import Registry
from box_app.lifecycle.uploads import Uploads
from box_client.errors import BoxError
from box_hypervisor import process
from box_storage.archive.archive import ID as BOX_ID
from box_storage.volumes.interface import Volumes

OWNERSHIP_INTERVAL = 30
RETRY_INTERVAL = 10

log = structlog.get_logger()


class Upkeep:
    def __init__(
        self,
        catalog: Catalog,
        registry: Registry,
        volumes: Volumes,
        machines: Machines,
        capacity: Capacity,
        power: Power,
        checkpoints: Checkpoints,
        uploads: Uploads,
        boxes: Boxes,
        checkpoint_interval: float,
    ) -> None:
        self._catalog = catalog
        self._registry = registry
        self._volumes = volumes
        self._machines = machines
        self._capacity = capacity
        self._power = power
        self._checkpoints = checkpoints
        self._uploads = uploads
        self._boxes = boxes
        self._checkpoint_interval = checkpoint_interval
        self._scheduler = AsyncIOScheduler(
            timezone=UTC, job_defaults={"coalesce": True, "misfire_grace_time": None}
        )

    async def start(self) -> None:
        """Undoes or finishes whatever the last service was doing. Callers wait only for the box they use."""
        for box in await self._registry.load():
            if box.record.intent == "create":
                await box.mark_deleted()
            if box.is_deleted:
                await self._boxes.remove_remains(box)
        known = {box.id for box in self._registry}
        await self._sweep_volumes(known)
        await self._machines.sweep(known)
        for box in self._registry:
            box.queue("adoption", partial(self._take_charge, box))
        self._uploads.request_keys()
        timers: dict[Callable[[], Awaitable[None]], float] = {
            self._tend_boxes: 1,
            self._guard_disk: 0.5,
            self._guard_memory: 5,
            self._check_ownership: OWNERSHIP_INTERVAL,
        }
        for job, seconds in timers.items():
            self._scheduler.add_job(job, "interval", seconds=seconds)
        self._scheduler.start()

    def stop(self) -> None:
        if self._scheduler.running:
            self._scheduler.shutdown(wait=False)

    async def _sweep_volumes(self, known: set[str]) -> None:
        """Only what is known to be scratch goes. Any other disk may be someone's only copy."""
        unknown = set(await self._volumes.names()) - known
        half_recovered = await self._catalog.fact(RECOVERING)
        if strangers := sorted(name for name in unknown - {half_recovered} if BOX_ID.fullmatch(name)):
            raise BoxError(
                f"There are disks that the catalog does not list: {', '.join(strangers)}. Put back the "
                "catalog.db that they belong to, or start with an empty BOX_HOME and run `box recover`."
            )
        if half_recovered in unknown:
            await self._volumes.delete(half_recovered)

    async def _take_charge(self, box: Box) -> None:
        try:
            if box.record.state == "running":
                await self._power.vms.adopt(box)
            else:
                await process.kill_recorded(
                    box.folder.process
                )  # It was loaded or saved, and has not run since.
                if box.record.state == "stopped":
                    await self._machines.drop_ram(box.folder)
            history = await self._catalog.checkpoints(box.id)
            await self._volumes.tidy(box.id, [box.record.head, *(c.snapshot for c in history if c.snapshot)])
        finally:
            self._uploads.request(box)
        await self._power.mend(box)
        if box.record.intent == "stop" or (box.record.displaced_by and box.record.state != "stopped"):
            await self._power.stop(box)
        elif box.record.intent == "restart" and box.running:
            await self._power.restart(box)
        if box.running is None:
            self._checkpoints.take_if_changed(box)

    async def _tend_boxes(self) -> None:
        now = time.monotonic()
        for box in self._registry:
            if box.operations:
                continue
            if box.disk_changed and now - box.checkpointed_at >= self._checkpoint_interval:
                self._checkpoints.take_if_changed(box)
            elif box.is_ready and box.running:
                if now - box.running.looked_at >= activity.look_interval(
                    box
                ) - 0.1 or activity.is_due_to_sleep(box):
                    box.running.looked_at = now
                    box.chores.spawn(self._sleep_if_idle(box), "idle check", box=box.name)
            elif (
                box.record.state == "running" or box.record.intent == "restart"
            ) and now - box.retried_at >= RETRY_INTERVAL:
                box.retried_at = now
                box.queue("start", partial(self._carry_on, box))

    async def _sleep_if_idle(self, box: Box) -> None:
        async def sleep() -> None:
            if activity.is_due_to_sleep(box):
                box.touch()  # A sleep that fails is not tried again at once.
                await self._power.sleep(box)

        await activity.look(box)
        if activity.is_due_to_sleep(box):
            box.queue("idle sleep", sleep)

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
                box.queue(
                    "sleep", partial(self._power.sleep, box, "restart" if activity.reasons(box) else None)
                )

    async def _guard_memory(self) -> None:
        if self._capacity.memory_left() < 0:
            await asyncio.shield(self._power.evict_one())

    async def _check_ownership(self) -> None:
        for box in self._registry:
            if box.running:
                self._uploads.request(box)
