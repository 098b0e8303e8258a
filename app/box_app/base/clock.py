"""The time that the service's rules go by: idleness, schedules, expiry, retention and retries.

Deadlines on input and output use the event loop's own time. The system's time sets a guest's clock, and
dates the last traffic on a box's connections.
"""

import asyncio
import time
from contextlib import AbstractAsyncContextManager
from datetime import UTC, datetime


class Clock:
    def now(self) -> datetime:
        return datetime.now(UTC)

    def monotonic(self) -> float:
        return time.monotonic()

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    def timeout(self, seconds: float) -> AbstractAsyncContextManager[object]:
        """Cancels the block after that long, and raises TimeoutError."""
        return asyncio.timeout(seconds)
