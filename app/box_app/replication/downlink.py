"""Shares the way from the bucket: what someone is waiting for goes first, and the rest follows behind it."""

import asyncio
import contextlib
import time
from collections.abc import Iterator

from box_storage.archive.uplink import IN_FLIGHT

# A guest that has just waited for one chunk is likely to want another within this time.
QUIET = 0.3
# So that a guest which never stops reading only slows the others' downloads.
PATIENCE = 3


class Downlink:
    def __init__(self) -> None:
        self._urgent = self._background = 0
        self._urgent_at = float("-inf")

    @contextlib.contextmanager
    def urgent(self) -> Iterator[None]:
        self._urgent += 1
        try:
            yield
        finally:
            self._urgent -= 1
            self._urgent_at = time.monotonic()

    @contextlib.contextmanager
    def background(self) -> Iterator[None]:
        self._background += 1
        try:
            yield
        finally:
            self._background -= 1

    def share(self) -> int:
        """How many chunks each download in the background may hold."""
        return max(1, IN_FLIGHT // max(1, self._background))

    async def give_way(self) -> None:
        deadline = time.monotonic() + PATIENCE
        while (now := time.monotonic()) < deadline and (self._urgent or now < self._urgent_at + QUIET):
            await asyncio.sleep(QUIET / 3)
