"""Wakes boxes at set times. A wake that was missed runs once, however many times it came due."""

import secrets
from collections.abc import Awaitable, Callable, Mapping
from datetime import datetime
from weakref import WeakKeyDictionary

import structlog
from msgspec.structs import asdict, replace

from box_app.base.error_mapping import explain
from box_app.boxes import validation
from box_app.boxes.box import Box
from box_app.operations.configuration import Configurator
from box_app.power import schedules
from box_app.runtime.guests import Guests
from box_app.vms import audit_details, outcomes
from box_client.errors import Invalid, NotFound
from box_client.types import AddWake, WakeInfo
from box_hypervisor.errors import GuestRefused
from box_hypervisor.guest_messages import Exec, Session
from box_storage.archive.documents import Config, Wake

MAX_WAKES = 32
RETRY_INTERVAL = 30

log = structlog.get_logger()


class Wakes:
    def __init__(
        self,
        guests: Guests,
        configurator: Configurator,
        before_firing: Callable[[Box, Wake], Awaitable[None]] | None,
    ) -> None:
        """`before_firing` is for a box that another host could carry on with, from an earlier state."""
        self._before_firing = before_firing
        self._guests = guests
        self._configurator = configurator
        # Set while a box's wakes are running, and for a time after they have failed.
        self._not_before: WeakKeyDictionary[Box, float] = WeakKeyDictionary()

    def list_all(self, box: Box) -> list[WakeInfo]:
        wakes = sorted(box.record.config.wakes, key=lambda wake: wake.next_at)
        return [WakeInfo(**asdict(wake)) for wake in wakes]

    async def add(self, box: Box, request: AddWake) -> WakeInfo:
        """The same schedule and command again changes nothing, so that a set-up script can be rerun."""
        validation.check_command(request.command, None, {})
        due, cron = schedules.parse(request.when, request.timezone, box.clock.now())
        wake = Wake(secrets.token_hex(3), due, cron, request.timezone, request.command)

        def add(wakes: list[Wake]) -> list[Wake]:
            nonlocal wake
            for each in wakes:
                if cron and (each.cron, each.timezone, each.command) == (cron, wake.timezone, wake.command):
                    wake = each
                    return wakes
            if len(wakes) >= MAX_WAKES:
                raise Invalid(f"A box has at most {MAX_WAKES} timed wakes. Cancel one first.")
            return [*wakes, wake]

        async def change() -> None:
            await self._change(box, add)
            command = audit_details.as_text(wake.command)
            box.note("schedule", action="added", id=wake.id, when=cron or due, command=command)

        await box.chore("schedule", change())
        return WakeInfo(**asdict(wake))

    async def remove(self, box: Box, wake_id: str) -> None:
        async def change() -> None:
            await self._replace(box, wake_id, None)
            box.note("schedule", action="removed", id=wake_id)

        if all(wake.id != wake_id for wake in box.record.config.wakes):
            raise NotFound(f"{box.name} has no wake {wake_id[:80]!r}. `box wake-at {box.name}` lists them.")
        await box.chore("schedule", change())

    def run_due(self, box: Box) -> None:
        if not box.may_run() or box.clock.monotonic() < self._not_before.get(box, 0):
            return
        if due := [wake for wake in box.record.config.wakes if wake.next_at <= box.clock.now()]:
            self._not_before[box] = float("inf")
            box.spawn("timed wake", self._run_all(box, due))

    async def _run_all(self, box: Box, due: list[Wake]) -> None:
        try:
            for wake in sorted(due, key=lambda wake: wake.next_at):
                await self._run(box, wake)
        except Exception as error:
            self._not_before[box] = box.clock.monotonic() + RETRY_INTERVAL
            if (cause := str(explain(error))) != wake.last_error:
                await self._replace(box, wake.id, replace(wake, last_error=cause))
            raise
        del self._not_before[box]

    async def _run(self, box: Box, wake: Wake) -> None:
        # Named for this very run, so that a service that died before recording it cannot repeat it.
        session = Session(f"wake-{wake.id}-{wake.next_at:%Y%m%d-%H%M}")
        async with self._guests.use(box, "a timed wake is due") as guest:
            has_command = wake.command and any(each.id == wake.id for each in box.record.config.wakes)
            refusal = None
            if has_command:
                if self._before_firing:
                    await self._before_firing(box, wake)
                audit_details.command(box, spec := Exec(wake.command, session=session), outcomes.TIMED_WAKE)
                try:
                    await guest.start_detached(spec)
                except GuestRefused as error:
                    refusal = None if error.code == "EEXIST" else error
            log.info("timed wake", box=box.name, id=wake.id, failure=refusal and str(refusal))
            await self._advance(box, wake)
            if refusal:
                await outcomes.record_refusal(box, session.id, refusal)
            elif has_command:
                outcomes.expect(box, session.id)

    async def _advance(self, box: Box, ran: Wake) -> None:
        def advanced(wake: Wake) -> Wake:
            assert next_at
            # The last run's error stands until this one has ended.
            return replace(
                wake, next_at=next_at, last_at=now, last_error=wake.last_error if wake.command else None
            )

        now = box.clock.now()
        if next_at := schedules.next_due(ran.cron, ran.timezone, now) if ran.cron else None:
            await self._change(
                box, lambda wakes: [advanced(each) if each.id == ran.id else each for each in wakes]
            )
        else:
            await self._replace(box, ran.id, None)

    async def _replace(self, box: Box, wake_id: str, new: Wake | None) -> None:
        await self._change(
            box, lambda wakes: list(filter(None, (new if each.id == wake_id else each for each in wakes)))
        )

    async def _change(self, box: Box, change: Callable[[list[Wake]], list[Wake]]) -> None:
        await self._configurator.change(box, lambda config: replace(config, wakes=change(config.wakes)))


def without_spent_runs(config: Config, firings: Mapping[str, datetime]) -> Config:
    """For a box from another host, which may have begun runs that its settings still show as due."""
    wakes = []
    for wake in config.wakes:
        begun = max(filter(None, [firings.get(wake.id), wake.last_at]), default=None)
        if begun is None or begun < wake.next_at:
            wakes.append(wake)
        elif next_at := schedules.next_due(wake.cron, wake.timezone, begun) if wake.cron else None:
            wakes.append(replace(wake, next_at=next_at, last_at=begun))
    return replace(config, wakes=wakes)
