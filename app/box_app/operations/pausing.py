"""Pauses and resumes the boxes that are E2B sandboxes.

A pause is a sleep or a stop that E2B's clients can see, and must end themselves. An idle sleep is none.
"""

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
        """Returns False if it was paused already."""

        async def pause() -> bool:
            if sandboxes.of(box.record.config).is_paused:
                return False
            await self._configurator.change(box, partial(sandboxes.paused, now=box.clock.now()))
            await self._rest(box, memory=memory)
            return True

        has_paused = await box.operate("pause", pause, "it was paused")
        await settle(box)
        return has_paused

    async def pause_if_due(self, box: Box) -> None:
        def is_due(config: Config) -> bool:
            due_at = sandboxes.of(config).pauses_at
            return due_at is not None and due_at <= box.clock.now()

        def edit(config: Config) -> Config:
            """It may have been given more time since."""
            is_to_begin = is_due(config) and not sandboxes.of(config).is_paused
            return sandboxes.paused(config, box.clock.now()) if is_to_begin else config

        async def pause() -> None:
            await self._configurator.change(box, edit)
            if is_due(box.record.config) and (sandbox := sandboxes.of(box.record.config)).is_paused:
                await self._rest(box, memory=sandbox.on_timeout != "stop")

        await box.operate("pause", pause, "it reached its timeout")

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
            if not sandbox.auto_resume:
                raise Paused("The sandbox is paused. Connect to it, which resumes it.")
            await self.resume(box, max(sandbox.timeout, AUTO_RESUME_TIMEOUT))

    async def _rest(self, box: Box, *, memory: bool) -> None:
        await (self._power.sleep(box, insist=True, asked=True) if memory else self._power.shut_down(box))
        await self._configurator.change(box, partial(sandboxes.changed, pauses_at=None))
