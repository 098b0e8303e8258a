"""Moves a box to another host, with its processes.

Nearly all of its disk and RAM goes through the bucket while it still runs. It is then paused only for what
has changed since. From its release on, the bucket decides whose it is: the other host claims it, or this one
takes it back, so a failure at any step leaves it whole on one of the two.
"""

import asyncio
import contextlib
import time
from functools import partial
from types import NoneType
from typing import Literal

import structlog

from box_app.audit.actor import SERVICE, acting_as
from box_app.base.error_mapping import explain
from box_app.base.progress import Progress
from box_app.boxes import changes, states
from box_app.boxes.box import Box
from box_app.boxes.registry import Registry
from box_app.catalog.records import CheckpointRecord
from box_app.fleet.doors import Doors
from box_app.fleet.listing import Listing
from box_app.fleet.peers import messages
from box_app.fleet.peers.dialling import Dialler, Peer
from box_app.fleet.placement import Placement, Unsuitable
from box_app.operations.archiving import Archiver, WholenessCheck
from box_app.operations.checkpointing import Checkpointer
from box_app.power import page_cache
from box_app.power.admission import Admission
from box_app.power.hooks import Hooks
from box_app.power.power import Power
from box_app.power.saved_vms import SavedVms
from box_app.replication.publishing import Publisher
from box_client.errors import BoxError, Busy
from box_client.types import BoxInfo, State

# How long a move waits for attached commands, terminals and connections to end.
PATIENCE = 60
# How the box is to be on its new host.
Goal = Literal["as it is", "with room to run", "running"]

log = structlog.get_logger()


class Mover:
    def __init__(
        self,
        host_id: str,
        registry: Registry,
        saved_vms: SavedVms,
        admission: Admission,
        hooks: Hooks,
        power: Power,
        checkpointer: Checkpointer,
        archiver: Archiver,
        publisher: Publisher,
        progress: Progress,
        listing: Listing,
        doors: Doors,
        placement: Placement,
        dialler: Dialler,
    ) -> None:
        self._host_id = host_id
        self._registry = registry
        self._saved_vms = saved_vms
        self._admission = admission
        self._hooks = hooks
        self._power = power
        self._checkpointer = checkpointer
        self._archiver = archiver
        self._publisher = publisher
        self._progress = progress
        self._listing = listing
        self._doors = doors
        self._placement = placement
        self._dialler = dialler
        self._moving: dict[Box, asyncio.Task[BoxInfo]] = {}
        self._is_closed = False

    async def close(self) -> None:
        """A move that failed later would wake a box that has been put to sleep for a shutdown."""
        self._is_closed = True
        for task in self._moving.values():
            task.cancel()
        await asyncio.gather(*self._moving.values(), return_exceptions=True)

    def is_moving(self, box: Box) -> bool:
        return box in self._moving

    async def wait_for(self, box: Box) -> None:
        while moving := self._moving.get(box):
            await asyncio.wait([moving])

    async def move(
        self, box: Box, to: str | None, *, patience: float | None = PATIENCE, goal: Goal = "as it is"
    ) -> BoxInfo:
        """With no patience, it skips the hook and ends what is attached. It goes on if the caller leaves."""
        box.require_owned()
        if box in self._moving:
            raise Busy(f"{box.name} is moving already.")
        if self._is_closed:
            raise Busy(f"The host of {box.name} is shutting down.")
        if to is not None and to.lower() == self._registry.host_name:
            return self._listing.row_of(box).listed.info
        self._moving[box] = task = box.spawn("move", self._move(box, to, patience, goal))
        task.add_done_callback(lambda _: self._moving.pop(box))
        await asyncio.wait([task])
        if task.cancelled():
            box.require_present()
            raise Busy(f"The move of {box.name} was cut short, because its host is shutting down.")
        return task.result()

    async def move_if_short_of_room(self, box: Box) -> None:
        """For a box that is about to be woken. If no host has room it stays, and the wake says so."""
        if box.running or box.record.state == "running" or box.record.intent == "create":
            return
        if self._admission.could_admit(box):
            return
        if box in self._moving:
            await self.wait_for(box)
        else:
            with contextlib.suppress(BoxError), acting_as(SERVICE):
                await self.move(box, None, patience=1, goal="with room to run")

    async def _move(self, box: Box, to: str | None, patience: float | None, goal: Goal) -> BoxInfo:
        async def offer(peer: Peer) -> Peer:
            machine = box.record.machine
            has_processes = machine is not None and self._saved_vms.fits(machine)
            must_run = goal != "as it is" or box.record.state == "running"
            try:
                request = messages.Offer(box.name, machine if has_processes else None, must_run)
                await self._dialler.ask(peer, request, NoneType)
            except Busy as refusal:
                raise Unsuitable(str(refusal)) from None
            return peer

        if to is None:
            peer = await self._placement.on_first_with_room(
                offer, box.record.memory, unwanted=[self._host_id]
            )
        else:
            peer = await offer(await self._placement.named(to))
        if patience is not None:
            began = time.monotonic()
            await self._doors.outlast_visitors(box, patience)
            patience -= time.monotonic() - began
        try:
            return await self._move_to(box, peer, patience, goal)
        finally:
            if box.record.displaced_by and not self._is_closed:
                await self._send_trail(box, peer)

    async def _move_to(self, box: Box, peer: Peer, patience: float | None, goal: Goal) -> BoxInfo:
        with self._progress.reporting() as report:
            report(f"Copying {box.name} to {peer.name}")
            check = await self._archiver.new_check(box)
            await self._copy_ahead(box, peer, check)
            async with box.disk_lock, self._doors.emptied(box, patience):
                report(f"Moving {box.name} to {peer.name}")
                async with (
                    contextlib.nullcontext() if patience is None else self._hooks.before_sleep(box) as excuse
                ):
                    if excuse:
                        raise Busy(
                            f"{box.name}'s before-sleep hook put the move off: {excuse}. Wait, or add "
                            "--force to skip it."
                        )
                    handing_over = partial(self._hand_over, box, peer, check, goal == "running")
                    return await box.operate("move", handing_over, f"it is moving to {peer.name}")

    async def _copy_ahead(self, box: Box, peer: Peer, check: WholenessCheck) -> None:
        if page_cache.may_hold(box, page_cache.LARGE):
            await page_cache.drop(box, page_cache.LARGE)
        last = await box.operate("move", partial(self._save, box, peer), f"it is moving to {peer.name}")
        await check.wait_until_carried()
        stored = (await check.wait_until_whole()).get(last.id)
        if stored and stored.machine and stored.manifest and box.record.machine:
            await self._dialler.ask(peer, messages.Stage(box.id, box.name, stored.manifest), NoneType)

    async def _save(self, box: Box, peer: Peer) -> CheckpointRecord:
        if box.record.state != "archived":
            await self._power.reconcile(box)
        if box.record.state == "asleep" and self._saved_vms.why_not_resumable(box):
            await self._power.stop(box)
        has_processes = box.record.machine is not None
        return await self._checkpointer.current(box, f"moving to {peer.name}", memory=has_processes)

    async def _hand_over(self, box: Box, peer: Peer, check: WholenessCheck, start: bool) -> BoxInfo:
        box.require_owned()
        is_meant_to_run = start or box.record.state == "running" or box.record.intent == "restart"
        state: State = "running" if is_meant_to_run else box.state
        try:
            if box.record.state == "running":
                await self._power.sleep(box, "restart", insist=True)
            await self._save(box, peer)
            await check.wait_until_whole()
            await self._listing.flush()  # Its secrets go by way of the directory.
            await box.apply(states.HandOver())
            await self._publisher.commit(box)
            request = messages.HandOver(box.id, state, box.record.held_until)
            moved = await self._dialler.ask(peer, request, BoxInfo)
        except Exception as error:
            await self._take_back(box, state)
            if box.record.displaced_by:
                raise type(cause := explain(error))(
                    f"{box.name} is on {box.host_name} now. {cause}"
                ) from None
            raise
        await box.apply(changes.Displace(peer.name, f"It has moved to the host {peer.name}."))
        box.unlink()
        log.info("moved", box=box.name, to=peer.name)
        return moved

    async def _take_back(self, box: Box, state: State) -> None:
        """Either the other host has claimed it, which this finds out, or it no longer can."""
        if box.record.state == "archived":
            await self._archiver.drop_local_copies(box)
        with contextlib.suppress(Exception):  # Whoever next needs the box tries again, and is told why not.
            if state == "running":
                await self._power.ensure_running(box)
            else:
                await self._power.make_reachable(box)

    async def _send_trail(self, box: Box, peer: Peer) -> None:
        """The bucket has it only if it is encrypted, and then not its last events."""
        for lane, exported in (await box.trail.export({})).items():
            with contextlib.suppress(BoxError):
                await self._dialler.ask(peer, messages.Trail(box.id, lane, exported.lines), NoneType)
