"""Waiting for a condition on state that other tasks change."""

import asyncio
import contextlib
from collections.abc import Callable


class News:
    def __init__(self) -> None:
        self._changed = asyncio.Event()

    def announce(self) -> None:
        self._changed.set()

    async def until(self, condition: Callable[[], object], seconds: float | None = None) -> bool:
        """Returns whether it came true in time."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not condition():
                    self._changed.clear()
                    await self._changed.wait()
        return bool(condition())
