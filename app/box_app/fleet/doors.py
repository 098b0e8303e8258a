"""Counts the callers that are using each box, and has new ones wait while it moves."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterator

from box_app.boxes.box import Box
from box_client.errors import Busy

# How long newcomers are first held up for those who are inside to finish.
FIRST_HOLD = 2


class Doors:
    def __init__(self) -> None:
        self._inside: dict[Box, set[asyncio.Future[None]]] = {}
        self._shut: dict[Box, asyncio.Event] = {}

    async def wait_until_open(self, box: Box) -> None:
        while opened := self._shut.get(box):
            await opened.wait()

    @contextlib.contextmanager
    def visiting(self, box: Box) -> Iterator[None]:
        self._inside.setdefault(box, set()).add(left := asyncio.get_running_loop().create_future())
        try:
            yield
        finally:
            left.set_result(None)
            self._inside[box].remove(left)
            if not self._inside[box]:
                del self._inside[box]

    async def outlast_visitors(self, box: Box, seconds: float) -> None:
        """Those who are inside now. Others come and go meanwhile."""
        if (inside := set(self._inside.get(box, ()))) and (
            await asyncio.wait(inside, timeout=max(seconds, 0))
        )[1]:
            raise Busy(
                f"{box.name} has a command, a terminal or a connection open, which a move would end. "
                "Wait, or add --force. Sessions and background processes do move with it."
            )

    @contextlib.asynccontextmanager
    async def emptied(self, box: Box, patience: float | None) -> AsyncIterator[None]:
        """Nobody is inside for the block. With no patience, those who are inside are not waited for."""
        loop, hold = asyncio.get_running_loop(), FIRST_HOLD
        deadline = loop.time() + (patience or 0)
        while True:
            with self._shutting(box):
                if patience is not None and (inside := self._inside.get(box)):
                    await asyncio.wait(set(inside), timeout=hold)
                if patience is None or box not in self._inside:
                    yield
                    return
            await self.outlast_visitors(box, deadline - loop.time())
            hold *= 2

    @contextlib.contextmanager
    def _shutting(self, box: Box) -> Iterator[None]:
        self._shut[box] = asyncio.Event()
        try:
            yield
        finally:
            self._shut.pop(box).set()
