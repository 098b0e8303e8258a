"""Runs jobs at intervals of the service's clock."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import NoReturn

from box_app.base.clock import Clock
from box_app.base.tasks import Tasks

# A slow timer also fires once this soon, or a service that is restarted daily would never run it.
FIRST_RUN_DELAY = 600


class Timers:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._tasks = Tasks()

    def every(self, seconds: float, job: Callable[[], Awaitable[object]]) -> None:
        """The next run is that long after the last has ended, whether or not it failed."""
        doing = job.__name__.strip("_").replace("_", " ")

        async def run() -> None:
            await job()

        async def repeat() -> NoReturn:
            await self._clock.sleep(min(seconds, FIRST_RUN_DELAY))
            while True:
                await asyncio.wait([self._tasks.spawn(run(), doing)])  # The task's owner logs a failure.
                await self._clock.sleep(seconds)

        self._tasks.spawn(repeat(), doing)

    async def stop(self) -> None:
        await self._tasks.close()
