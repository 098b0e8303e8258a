"""Pauses and resumes the boxes that are E2B sandboxes.

A pause is a sleep or a stop that E2B's clients can see, and must end themselves. An idle sleep is none.
"""

from datetime import datetime
from functools import partial

from box_app.boxes import sandboxes
from box_app.boxes.box import Box
from box_app.operations.configuration import Configurator
from box_app.operations.controls import settle
from box_app.power.power import Power
from box_client.errors import Paused
from box_storage.archive.documents import Config

# The least time that a sandbox gets when traffic resumes it.
AUTO_RESUME_TIMEOUT = 300


class Pauser:
    def __init__(self, power: Power, configurator: Configurator) -> None:
        self._power = power
        self._configurator = configurator

    async def pause(self, box: Box, *, memory: bool) -> bool:
        """Returns False if it was paused already. It is at rest afterwards, even if it had been woken."""

        async def pause() -> bool:
            if not (was_paused := sandboxes.of(box.record.config).is_paused) or box.running:
                edit = partial(sandboxes.paused, now=box.clock.now(), memory=memory)
                await self._configurator.change(box, edit)
                await self._rest(box)
            return not was_paused

        has_paused = await box.operate("pause", pause, "it was paused")
        await settle(box)
        return has_paused

    async def pause_if_due(self, box: Box) -> None:
        """Also puts off the deletion of a paused one whose box has been used."""

        def is_due(config: Config) -> bool:
            due_at = sandboxes.of(config).pauses_at
            return due_at is not None and due_at <= box.clock.now()

        def edit(config: Config) -> Config:
            """It may have been given more time since."""
            if is_due(config) and not (sandbox := sandboxes.of(config)).is_paused:
                return sandboxes.paused(config, box.clock.now(), memory=sandbox.on_timeout != "stop")
            return sandboxes.with_use(config, last_use(box))

        async def pause() -> None:
            await self._configurator.change(box, edit)
            if is_due(box.record.config) and sandboxes.of(box.record.config).is_paused:
                await self._rest(box)

        await box.operate("pause", pause, "it reached its timeout")

    def keep_at_rest(self, box: Box) -> None:
        """For after a call that a pause has overtaken, and that may have woken the box again."""

        async def rest() -> None:
            if box.running and sandboxes.of(box.record.config).is_paused:
                await self._power.sleep(box, insist=True, asked=True)

        if not box.is_deleted and sandboxes.of(box.record.config).is_paused:
            box.queue("pause", rest, "it was paused")

    async def resume(self, box: Box, timeout: float | None, *, reboot: bool = False) -> bool:
        """Returns False if it was not paused."""

        async def resume() -> bool:
            if not sandboxes.of(box.record.config).is_paused:
                return False
            if reboot:
                await self._power.stop(box)
            await self._power.ensure_running(box)
            edit = partial(sandboxes.running, now=box.clock.now(), timeout=timeout)
            await self._configurator.change(box, edit)
            return True

        return await box.operate("resume", resume, "it was resumed")

    async def admit_traffic(self, box: Box) -> None:
        """Raises if it is paused, unless it resumes by itself."""
        if (sandbox := box.record.config.sandbox) and sandbox.is_paused:
            if not (sandbox.auto_resume and sandbox.keeps_memory):
                raise Paused("The sandbox is paused. Connect to it, which resumes it.")
            box.mark_used()
            await self.resume(box, max(sandbox.timeout, AUTO_RESUME_TIMEOUT))

    async def _rest(self, box: Box) -> None:
        memory = sandboxes.of(box.record.config).keeps_memory
        await (self._power.sleep(box, insist=True, asked=True) if memory else self._power.shut_down(box))
        await self._configurator.change(box, partial(sandboxes.changed, pauses_at=None))


def last_use(box: Box) -> datetime | None:
    return box.clock.now() if box.running else box.used_at
