"""A clock that runs with real time, and that a test in any process can put forward."""

import asyncio
import contextlib
import mmap
import os
import time
from datetime import UTC, datetime, timedelta

from tests.fake.machine.places import CLOCK_LEAD
from tests.support.waiting import until


class FakeClock:
    """Those made on the same folder are one clock, which keeps its lead when a service restarts."""

    def __init__(self, folder):
        self._bell = folder / "clock.pipe"
        with contextlib.suppress(FileExistsError):
            os.mkfifo(self._bell)
        with (folder / CLOCK_LEAD).open("a+b") as file:
            os.fchmod(file.fileno(), 0o644)
            file.truncate(8)
            self._lead = memoryview(mmap.mmap(file.fileno(), 8)).cast("d")
        self._deadlines = {}
        self._heard_on = None

    def now(self):
        return datetime.now(UTC) + timedelta(seconds=self._lead[0])

    def monotonic(self):
        return time.monotonic() + self._lead[0]

    async def sleep(self, seconds):
        with contextlib.suppress(TimeoutError):
            async with self.timeout(seconds):
                await asyncio.Future()

    @contextlib.asynccontextmanager
    async def timeout(self, seconds):
        if self._heard_on is not (loop := asyncio.get_running_loop()):
            self._heard_on, bell = loop, os.open(self._bell, os.O_RDWR | os.O_NONBLOCK)
            loop.add_reader(bell, self._on_advance, bell)
        async with asyncio.timeout(seconds) as timeout:
            self._deadlines[timeout] = self.monotonic() + seconds
            try:
                yield timeout
            finally:
                del self._deadlines[timeout]

    def advance(self, seconds):
        """The new time shows at once. What it makes due begins a moment later."""
        self._lead[0] += seconds
        with contextlib.suppress(OSError):  # No service is listening.
            bell = os.open(self._bell, os.O_WRONLY | os.O_NONBLOCK)
            with open(bell, "wb", buffering=0) as pipe:
                pipe.write(b".")

    def advance_until(self, condition, what, step=1):
        """For what takes several turns of the timers."""
        return until(lambda: condition() or self.advance(step), what)

    def _on_advance(self, bell):
        os.read(bell, 4096)
        for timeout, deadline in self._deadlines.items():
            if not timeout.expired():
                timeout.reschedule(self._heard_on.time() + deadline - self.monotonic())
