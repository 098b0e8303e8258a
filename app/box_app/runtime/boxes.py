"""Using a box that exists: looking at it, changing its settings, waking it and putting it to rest."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator
from datetime import UTC, datetime, timedelta
from functools import partial

import structlog
from msgspec.structs import replace

from box_app.boxes import policies, validation
from box_app.boxes.box import Box
from box_app.host.memory_snapshots import MemorySnapshots
from box_app.identity import callers
from box_app.identity.quotas import Quotas
from box_app.power import activity
from box_app.power.power import Power
from box_app.replication.uploads import Uploads
from box_app.runtime import variables
from box_app.vms import audit_details, outcomes
from box_client.errors import Busy
from box_client.types import BoxInfo, BoxSettings
from box_hypervisor import ram
from box_hypervisor.guest import Guest
from box_storage.volumes.interface import Volumes

# How long a sleep waits for commands and transfers that are under way.
DRAIN_DEADLINE = 10
LOOK_DEADLINE = 2
ASKED = "asked"

log = structlog.get_logger()


def describe(box: Box) -> BoxInfo:
    record, machine, config = box.record, box.record.machine, box.record.config
    return BoxInfo(
        name=record.name,
        id=record.id,
        state=box.state,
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
        else outcomes.notice(box),
        url=box.url,
        public=config.public,
        http_port=box.http_port,
        before_sleep=config.before_sleep,
        after_wake=config.after_wake,
        labels=config.labels,
        env=config.env,
        network=policies.describe(config.network),
        user=config.user,
        workdir=config.workdir,
    )


class Boxes:
    def __init__(
        self,
        volumes: Volumes,
        memory_snapshots: MemorySnapshots,
        power: Power,
        uploads: Uploads,
        quotas: Quotas,
    ) -> None:
        self._volumes = volumes
        self._memory_snapshots = memory_snapshots
        self._power = power
        self._uploads = uploads
        self._quotas = quotas

    async def inspect(self, box: Box) -> BoxInfo:
        """Never wakes the box, but takes a fresh look at one that is running."""
        if box.is_ready:
            await asyncio.wait(
                [box.chores.spawn(activity.look(box), "look", box=box.name)], timeout=LOOK_DEADLINE
            )
        on_host = (
            await self._volumes.used(box.id) + self._memory_snapshots.used(box.id) + ram.size(box.folder)
        )
        return replace(describe(box), size_on_host=on_host)

    async def change(self, box: Box, request: BoxSettings, warn: variables.Warn = variables.unheard) -> None:
        async def change() -> None:
            wake = partial(self._power.ensure_running, box)
            settings = await variables.expanded(request, box.record.config.env, wake, warn)
            fields = validation.given_settings(settings, box.record.disk)
            memory, disk = fields.get("memory", box.record.memory), fields.get("disk", box.record.disk)
            with self._quotas.claiming(box.name, memory, disk):
                await box.change_config(partial(validation.changed_config, settings), **fields)
            audit_details.settings(box, settings)
            self._uploads.request(box)
            if fields:
                box.touch()
            await self._power.vms.grow_disk(box)
            await self._power.vms.configure(box)

        # A box may set its own hooks, and whoever may use it could set variables in its files.
        if (rest := replace(request, before_sleep=None, after_wake=None)) != BoxSettings():
            is_for_users = replace(rest, env=None, env_templates=None) == BoxSettings()
            callers.require("use" if is_for_users else "manage", box.name, "Changing that")
        await box.operate("set", change)

    async def hold(self, box: Box, duration: float | str) -> None:
        seconds = validation.seconds(duration, "A hold")

        async def hold() -> None:
            if seconds:
                await self._power.ensure_running(box)
            await box.update(held_until=datetime.now(UTC) + timedelta(seconds=seconds) if seconds else None)
            box.note("hold", seconds=seconds)

        await box.operate("hold", hold)

    async def wake(self, box: Box) -> None:
        await box.operate("wake", partial(self._power.ensure_running, box), ASKED)

    async def sleep(self, box: Box, *, force: bool = False) -> None:
        async def sleep() -> None:
            if box.running and not force:
                try:
                    async with asyncio.timeout(DRAIN_DEADLINE):
                        await box.unused.wait()
                except TimeoutError:
                    raise Busy(
                        f"{box.name} is in use: {', '.join(dict.fromkeys(box.uses.values()))}. "
                        "Wait, or add --force to pause that until the box next wakes."
                    ) from None
            await self._power.sleep(box)

        async with contextlib.nullcontext() if force else self._power.hooks.before_sleep(box) as excuse:
            if excuse:
                raise Busy(
                    f"{box.name}'s before-sleep hook put the sleep off: {excuse}. "
                    "Wait, or add --force to skip it."
                )
            await box.operate("sleep", sleep, ASKED)
        await self._settle(box)

    async def sleep_for_shutdown(self, box: Box) -> None:
        """It wakes by itself afterwards if it was busy. There is no time for its hook."""

        async def sleep() -> None:
            if box.record.state == "running":
                await self._power.sleep(box, "restart" if activity.reasons(box) else None)

        await box.operate("sleep", sleep, "the host is shutting down")

    async def stop(self, box: Box) -> None:
        await box.operate("stop", partial(self._power.stop, box), ASKED)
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

        await box.trail.written()  # So that no command runs unrecorded.
        try:
            yield await (begin() if box.is_ready else box.operate("wake", begin, doing))
            await box.trail.written()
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
            await box.operate("wake", wake, "a session had input")

    async def displace(self, box: Box, owner: str) -> None:
        """Stops a box that another host has taken over, and keeps its work."""
        log.warning("displaced", box=box.name, by=owner)
        notice = (
            f"The host {owner} has taken it over, so it was stopped. Work that had not reached the bucket is "
            f"kept here: `box create NEW --from {box.name}` makes a box of it."
        )
        if box.record.state == "archived":
            notice = f"It has moved to the host {owner}. Once it is archived there, `box recover` fetches it."
        await box.update(displaced_by=owner, notice=notice)
        with callers.unasked():
            box.note("displaced", host=owner)
            box.queue("stop", partial(self._power.stop, box), "another host took it over")

    async def _settle(self, box: Box) -> None:
        """Waits for the automatic checkpoint that a sleep or stop has queued."""
        await box.operate("waiting", partial(asyncio.sleep, 0))
