"""Counts the callers that are using each box, and has new ones wait while it moves."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterator

from box_client.errors import Busy

# How long newcomers are first held up for those who are inside to finish.
FIRST_HOLD = 2


class Doors:
    def __init__(self) -> None:
        self._inside: dict[str, set[asyncio.Future[None]]] = {}
        self._shut: dict[str, asyncio.Event] = {}

    async def wait_until_open(self, name: str) -> None:
        while opened := self._shut.get(name):
            await opened.wait()

    @contextlib.contextmanager
    def visiting(self, name: str) -> Iterator[None]:
        self._inside.setdefault(name, set()).add(left := asyncio.get_running_loop().create_future())
        try:
            yield
        finally:
            left.set_result(None)
            self._inside[name].remove(left)
            if not self._inside[name]:
                del self._inside[name]

    async def outlast_visitors(self, name: str, seconds: float) -> None:
        """Those who are inside now. Others come and go meanwhile."""
        if (inside := set(self._inside.get(name, ()))) and (
            await asyncio.wait(inside, timeout=max(seconds, 0))
        )[1]:
            raise Busy(
                f"{name} has a command, a terminal or a connection open, which a move would end. Wait, or "
                "add --force. Sessions and background processes do move with it."
            )

    @contextlib.asynccontextmanager
    async def emptied(self, name: str, patience: float | None) -> AsyncIterator[None]:
        """Nobody is inside for the block. With no patience, those who are inside are not waited for."""
        loop, hold = asyncio.get_running_loop(), FIRST_HOLD
        deadline = loop.time() + (patience or 0)
        while True:
            with self._shutting(name):
                if patience is not None and (inside := self._inside.get(name)):
                    await asyncio.wait(set(inside), timeout=hold)
                if patience is None or name not in self._inside:
                    yield
                    return
            await self.outlast_visitors(name, deadline - loop.time())
            hold *= 2

    @contextlib.contextmanager
    def _shutting(self, name: str) -> Iterator[None]:
        self._shut[name] = asyncio.Event()
        try:
            yield
        finally:
            self._shut.pop(name).set()
