"""Wakes, holds, stops and restarts a box on request, and puts it to sleep."""

import asyncio
import contextlib
from datetime import timedelta
from functools import partial

from box_app.boxes import changes, validation
from box_app.boxes.box import Box
from box_app.power import activity, page_cache
from box_app.power.hooks import Hooks
from box_app.power.power import Power
from box_client.errors import BoxError, Busy

# How long a sleep waits for commands and transfers that are under way.
DRAIN_DEADLINE = 10
ASKED = "asked"


class Controls:
    def __init__(self, power: Power, hooks: Hooks) -> None:
        self._power = power
        self._hooks = hooks

    async def hold(self, box: Box, duration: float | str) -> None:
        seconds = validation.seconds(duration, "A hold")

        async def hold() -> None:
            if seconds:
                await self._power.ensure_running(box)
            await box.apply(changes.Hold(box.clock.now() + timedelta(seconds=seconds) if seconds else None))
            box.note("hold", seconds=seconds)

        await (self._power.operate(box, "hold", hold) if seconds else box.operate("hold", hold))

    async def wake(self, box: Box) -> None:
        await self._power.operate(box, "wake", partial(self._power.ensure_running, box), ASKED)

    async def sleep(self, box: Box, *, force: bool = False) -> None:
        async def sleep() -> None:
            if box.running and not force:
                try:
                    async with box.clock.timeout(DRAIN_DEADLINE):
                        await box.uses.ended()
                except TimeoutError:
                    raise Busy(
                        f"{box.name} is in use: {', '.join(box.uses.doing)}. "
                        "Wait, or add --force to pause that until the box next wakes."
                    ) from None
            await self._power.sleep(box, asked=True)

        async with contextlib.nullcontext() if force else self._hooks.before_sleep(box) as excuse:
            if excuse:
                raise Busy(
                    f"{box.name}'s before-sleep hook put the sleep off: {excuse}. "
                    "Wait, or add --force to skip it."
                )
            await box.operate("sleep", sleep, ASKED)
        await settle(box)

    async def sleep_to_leave(self, box: Box, *, force: bool) -> None:
        """For a box that is to be archived. All of its saved RAM must be fetched before it runs again."""
        if box.record.state == "asleep" and page_cache.may_hold(box, page_cache.LARGE):
            with contextlib.suppress(BoxError):  # It can be archived as it is.
                await self._power.operate(
                    box, "wake", partial(self._power.ensure_running, box), "to drop its page cache"
                )
        await page_cache.drop(box, page_cache.SMALL)
        await self.sleep(box, force=force)

    async def sleep_for_shutdown(self, box: Box) -> None:
        """It wakes by itself afterwards if it was busy. There is no time for its hook."""

        async def sleep() -> None:
            if box.record.state == "running":
                await self._power.sleep(box, "restart" if activity.reasons(box) else None, insist=True)

        await box.operate("sleep", sleep, "the host is shutting down")

    async def stop(self, box: Box) -> None:
        await self._power.operate(box, "stop", partial(self._power.shut_down, box), ASKED)
        await settle(box)

    async def restart(self, box: Box) -> None:
        await self._power.operate(box, "restart", partial(self._power.restart, box))


async def settle(box: Box) -> None:
    """Waits for the automatic checkpoint that a sleep or stop has queued."""
    await box.operate("waiting", partial(asyncio.sleep, 0))
