"""Runs a box's own commands before it sleeps and after it wakes."""

import asyncio
import contextlib
import secrets
from collections.abc import AsyncIterator

import structlog

from box_app.audit.actor import SERVICE, acting_as
from box_app.boxes.box import Box
from box_app.boxes.running import Running
from box_app.power import activity
from box_app.vms import audit_details, outcomes
from box_client.text import printable
from box_hypervisor.errors import GuestRefused, HypervisorError
from box_hypervisor.guest import Guest
from box_hypervisor.guest_messages import Exec, Exit, Session

MAX_EXCUSE = 200
# The agent kills a hook at its timeout. This is for an agent that does not.
OVERTIME = 10

log = structlog.get_logger()


class Hooks:
    def __init__(self, limit: float) -> None:
        self._limit = limit

    @contextlib.asynccontextmanager
    async def before_sleep(self, box: Box, patience: float = float("inf")) -> AsyncIterator[str | None]:
        """Gives the hook's excuse if it puts the sleep off. Not for operations: the hook may ask for one."""
        running, guest, command = box.running, box.guest, box.record.config.before_sleep
        if running is None or guest is None or command is None:
            yield None
            return
        async with running.hook.turn:
            excuse = (
                await self._ask(box, running, guest, command, patience) if box.running is running else None
            )
            try:
                yield excuse
            finally:
                if excuse is None and box.running is running:  # It got ready for a sleep that did not come.
                    running.hook.first_asked_at = None
                    self.after_wake(box)

    def owe_after_wake(self, box: Box) -> None:
        """For a VM that is about to resume. If the wake fails halfway, whatever finishes it runs the hook."""
        assert box.running
        box.running.owes_after_wake = True

    def after_wake_if_owed(self, box: Box) -> None:
        if box.running and box.running.owes_after_wake:
            box.running.owes_after_wake = False
            self.after_wake(box)

    def after_wake(self, box: Box) -> None:
        """Nobody waits for it. It is a session, so its output can be read."""

        async def run(guest: Guest, command: str) -> None:
            session = Session(f"after-wake-{secrets.token_hex(3)}")
            spec = Exec(command, timeout=self._limit, session=session)
            with acting_as(SERVICE):
                audit_details.command(box, spec, outcomes.AFTER_WAKE)
            try:
                await guest.start_detached(spec)
            except GuestRefused as refusal:
                await outcomes.record_refusal(box, session.id, refusal)
            else:
                outcomes.expect(box, session.id)

        if box.guest and (command := box.record.config.after_wake):
            box.spawn("after-wake hook", run(box.guest, command))

    async def _ask(
        self, box: Box, running: Running, guest: Guest, command: str, patience: float
    ) -> str | None:
        hook = running.hook
        if hook.first_asked_at is None or hook.first_asked_at < box.uses.active_at:
            hook.first_asked_at = box.clock.monotonic()
        limit = hook.first_asked_at + self._limit
        excuse = None
        if (left := limit - box.clock.monotonic()) > 0:
            with acting_as(SERVICE):
                audit_details.command(box, Exec(command), outcomes.BEFORE_SLEEP)
            hook.is_running = True
            try:
                excuse = await _run(box, guest, command, min(left, patience))
            finally:
                hook.is_running = False
                running.counters, running.load = None, []  # The hook's own work keeps nothing awake.
        if excuse is None or box.clock.monotonic() >= limit:
            return None
        log.info("sleep put off", box=box.name, cause=excuse)
        hook.excuse, hook.asked_again_at = (
            excuse,
            min(box.clock.monotonic() + 2 * activity.look_interval(box), limit),
        )
        return excuse


async def _run(box: Box, guest: Guest, command: str, timeout: float) -> str | None:
    try:
        async with asyncio.timeout(timeout + OVERTIME):
            channel, _ = await guest.exec(Exec(command, timeout=timeout))
            with contextlib.closing(channel):
                channel.write_eof()
                said = b""
                while chunk := await channel.read():
                    said = (said + chunk.data)[-MAX_EXCUSE:]
                ending = await channel.receive(Exit)
    except (HypervisorError, GuestRefused, TimeoutError):
        return None  # It was not the hook that refused.
    outcomes.note_before_sleep(box, ending)
    if ending.code == 0:
        return None
    last_line = printable(said.decode(errors="replace").strip().rpartition("\n")[2])
    return "it took too long" if ending.timed_out else last_line or f"it exited with status {ending.code}"
