import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Generic, TypeVar

K = TypeVar("K")
T = TypeVar("T")


class SingleFlight(Generic[K, T]):
    """Callers that want the same thing at once share one run. It goes on if they leave."""

    def __init__(self) -> None:
        self._running: dict[K, asyncio.Task[T]] = {}

    async def run(self, key: K, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        def ended(task: asyncio.Task[T]) -> None:
            del self._running[key]
            if not task.cancelled():
                task.exception()  # Nobody may be waiting for it any more.

        if key not in self._running:
            self._running[key] = asyncio.create_task(work())
            self._running[key].add_done_callback(ended)
        return await asyncio.shield(self._running[key])

    async def close(self) -> None:
        for task in self._running.values():
            task.cancel()
        await asyncio.gather(*self._running.values(), return_exceptions=True)


class NextFlight:
    """Callers that come together share one run, which begins after each of them has asked."""

    def __init__(self) -> None:
        self.turn = asyncio.Lock()
        self._begun = self._finished = 0

    async def run(self, work: Callable[[], Awaitable[object]]) -> None:
        begun_earlier = self._begun
        async with self.turn:
            if self._finished <= begun_earlier:
                self._begun += 1
                await work()
                self._finished = self._begun
