"""What users do to a box as a whole. HTTP, SSH and the timers all come through here."""

import asyncio
import contextlib
import secrets
import time
from collections.abc import AsyncIterator
from datetime import UTC, datetime, timedelta
from functools import partial

import structlog

from box_app.catalog.records import BoxRecord
from box_app.lifecycle import activity, validation
from box_app.lifecycle.box import Box
from box_app.lifecycle.capacity import Capacity
from box_app.lifecycle.checkpoints import Checkpoints
from box_app.lifecycle.machines import Machines
from box_app.lifecycle.power import Power
from box_app.lifecycle.registry import Registry
from box_app.lifecycle.uploads import Uploads
from box_app.tasks import Tasks
from box_client.errors import Busy, Invalid
from box_client.types import BoxInfo, BoxSettings, CreateBox
from box_hypervisor.guest import Guest
from box_storage.volumes.interface import Volumes

# How long a sleep waits for commands and transfers that are under way.
DRAIN_DEADLINE = 10
LOOK_DEADLINE = 2

log = structlog.get_logger()


def describe(box: Box) -> BoxInfo:
    record, machine = box.record, box.record.machine
    return BoxInfo(
        name=record.name,
        id=record.id,
        state="stopped" if record.state == "deleted" else record.state,
        image=record.image,
        memory=record.memory,
        cpus=record.cpus,
        disk=record.disk,
        idle_seconds=record.idle_seconds,
        created_at=record.created_at,
        checkpoint=record.parent,
        awake_because=activity.reasons(box),
        restart_needed=machine is not None and (machine.memory, machine.cpus) != (record.memory, record.cpus),
        notice="It is paused until the host's disk has room."
        if box.running and box.running.out_of_disk
        else record.notice,
    )


class Boxes:
    def __init__(
        self,
        registry: Registry,
        volumes: Volumes,
        machines: Machines,
        capacity: Capacity,
        power: Power,
        checkpoints: Checkpoints,
        uploads: Uploads,
        tasks: Tasks,
    ) -> None:
        self._registry = registry
        self._volumes = volumes
        self._machines = machines
        self._capacity = capacity
        self._power = power
        self._checkpoints = checkpoints
        self._uploads = uploads
        self._tasks = tasks

    async def create(self, request: CreateBox) -> Box:
        return await self._tasks.finish(self._create(request), "create")

    async def delete(self, box: Box) -> None:
        await self._tasks.finish(self._delete(box), "delete", box=box.name)

    async def inspect(self, box: Box) -> BoxInfo:
        """Never wakes the box, but takes a fresh look at one that is running."""
        if box.is_ready:
            await asyncio.wait(
                [box.chores.spawn(activity.look(box), "look", box=box.name)], timeout=LOOK_DEADLINE
            )
        return describe(box)

    async def change(self, box: Box, settings: BoxSettings) -> None:
        async def change() -> None:
            if fields := validation.given_settings(settings, box.record.disk):
                await box.update(**fields)
                self._uploads.request(box)
                box.touch()
                await self._power.vms.grow_disk(box)

        await box.operate("set", change)

    async def hold(self, box: Box, duration: float | str) -> None:
        seconds = validation.seconds(duration, "A hold")

        async def hold() -> None:
            if seconds:
                await self._power.ensure_running(box)
            await box.update(held_until=datetime.now(UTC) + timedelta(seconds=seconds) if seconds else None)

        await box.operate("hold", hold)

    async def wake(self, box: Box) -> None:
        await box.operate("wake", partial(self._power.ensure_running, box))

    async def sleep(self, box: Box, *, force: bool = False) -> None:
        async def sleep() -> None:
            if box.running and not force:
                try:
                    await asyncio.wait_for(box.unused.wait(), DRAIN_DEADLINE)
                except TimeoutError:
                    raise Busy(
                        f"{box.name} is in use: {', '.join(dict.fromkeys(box.uses.values()))}. "
                        "Wait, or add --force to pause that until the box next wakes."
                    ) from None
            await self._power.sleep(box)

        await box.operate("sleep", sleep)
        await self._settle(box)

    async def stop(self, box: Box) -> None:
        await box.operate("stop", partial(self._power.stop, box))
        await self._settle(box)

    async def restart(self, box: Box) -> None:
        await box.operate("restart", partial(self._power.restart, box))

    @contextlib.asynccontextmanager
    async def use(self, box: Box, doing: str) -> AsyncIterator[Guest]:
        """Wakes the box, and keeps it awake. `doing` is what `box info` gives as the reason."""
        key, has_left = object(), False

        async def begin() -> Guest:
            guest = box.guest if box.is_ready else None
            guest = guest or await self._power.ensure_running(box)
            if not has_left:
                box.uses[key] = doing
                box.unused.clear()
            return guest

        try:
            yield await (begin() if box.is_ready else box.operate("wake", begin))
        finally:
            has_left = True
            box.uses.pop(key, None)
            if not box.uses:
                box.unused.set()
            box.touch()

    async def rouse(self, box: Box, guest: Guest) -> None:
        """For input to a session that the box may have fallen asleep under. Never starts it afresh."""

        async def wake() -> None:
            if not guest.is_lost:
                await self._power.ensure_running(box)

        box.typed_at = box.active_at = time.monotonic()
        if not box.is_ready:
            await box.operate("wake", wake)

    async def displace(self, box: Box, owner: str) -> None:
        """Stops a box that another host has taken over, and keeps its work."""
        log.warning("displaced", box=box.name, by=owner)
        notice = (
            f"The host {owner} has taken it over, so it was stopped. Work that had not reached the bucket is "
            f"kept here: `box create NEW --from {box.name}` makes a box of it."
        )
        await box.update(displaced_by=owner, notice=notice)
        box.queue("stop", partial(self._power.stop, box))

    async def remove_remains(self, box: Box) -> None:
        """Of a box that the catalog says is deleted."""
        self._registry.discard(box)
        await self._uploads.cancel(box)
        await box.chores.close()
        await box.operations.close()
        await self._power.vms.kill(box)
        await self._machines.remove(box.folder)
        await self._volumes.delete(box.id)
        self._uploads.request_deletion(box)

    async def _settle(self, box: Box) -> None:
        """Waits for the automatic checkpoint that a sleep or stop has queued."""
        await box.operate("waiting", partial(asyncio.sleep, 0))

    async def _create(self, request: CreateBox) -> Box:
        name = validation.valid_name(request.name)
        source_name, _, checkpoint_id = (request.source or "").partition("@")
        source = self._registry.get(source_name) if request.source is not None else None
        if source is None:
            image = validation.valid_image(request.image or validation.DEFAULT_IMAGE)
            settings = validation.default_settings() | validation.given_settings(request)
        elif request.image is not None:
            raise Invalid("A box starts from an image or from another box. Give only one of them.")
        else:
            image = source.record.image
            settings = {key: getattr(source.record, key) for key in validation.default_settings()}
            settings |= validation.given_settings(request, source.record.disk)
            if checkpoint_id:
                await self._checkpoints.find(source, checkpoint_id)
        record = BoxRecord(
            id=secrets.token_hex(16),
            name=name,
            image=image,
            created_at=datetime.now(UTC),
            intent="create",
            **settings,
        )
        with self._registry.reserving(name):
            box = await self._registry.add(record)
        try:
            await box.operate("create", partial(self._fill, box, source, checkpoint_id))
        except Exception:
            if box.record.state != "deleted":
                await self._delete(box)
            raise
        self._uploads.request(box)
        return box

    async def _fill(self, box: Box, source: Box | None, checkpoint_id: str) -> None:
        try:
            if source is None:
                image = await self._machines.image(box.record.image, box.record.disk)
                snapshot = await self._volumes.add_image(box.id, image)
            else:
                snapshot = await self._copy_disk(box, source, checkpoint_id)
            await box.update(head=await self._volumes.branch(box.id, snapshot))
            await self._power.ensure_running(box)
            await box.update(intent=None)
        except Exception:
            box.is_deleted = True  # Those waiting their turn must not use what there is of it.
            raise

    async def _copy_disk(self, box: Box, source: Box, checkpoint_id: str) -> str:
        if checkpoint_id:
            checkpoint = await self._checkpoints.find(source, checkpoint_id)
        else:
            take = partial(self._checkpoints.take, source, "automatic", f"copied to {box.name}")
            checkpoint = await source.operate("checkpoint", take)
        snapshot = await self._checkpoints.local_snapshot(source, checkpoint)
        return await source.operate("copy", partial(self._volumes.add_copy, box.id, source.id, snapshot))

    async def _delete(self, box: Box) -> None:
        if self._capacity.is_disk_full():
            self._capacity.drop_ballast()
        await box.mark_deleted()
        await self.remove_remains(box)
        log.info("deleted", box=box.name)
