"""An owner for background work, so that no failure goes unreported and none outlives the service."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from typing import Any, TypeVar

import structlog

from box_app.base import metrics
from box_app.base.error_mapping import explain

T = TypeVar("T")

log = structlog.get_logger()


class Tasks:
    def __init__(self) -> None:
        self._running: set[asyncio.Task[Any]] = set()

    def __bool__(self) -> bool:
        return bool(self._running)

    def spawn(self, work: Coroutine[Any, Any, T], doing: str, **context: str) -> asyncio.Task[T]:
        """The task fails only with a BoxError."""

        async def explained() -> T:
            try:
                return await work
            except Exception as error:
                raise explain(error) from None

        def finished(task: asyncio.Task[T]) -> None:
            self._running.discard(task)
            work.close()  # It may have been cancelled before it began.
            if not task.cancelled() and (error := task.exception()):
                if metrics.is_failure(error):
                    metrics.failed_operations.labels(doing).inc()
                log.warning(f"{doing} failed", cause=str(error), **context)

        task = asyncio.create_task(explained())
        self._running.add(task)
        task.add_done_callback(finished)
        return task

    async def finish(self, work: Coroutine[Any, Any, T], doing: str, **context: str) -> T:
        """Waits for the work, which carries on if the caller leaves."""
        task = self.spawn(work, doing, **context)
        await asyncio.wait([task])
        return task.result()

    async def close(self, grace: float = 0) -> None:
        if self._running and grace:
            await asyncio.wait(self._running, timeout=grace)
        while self._running:
            for task in self._running:
                task.cancel()
            await asyncio.wait(self._running)


async def first_of(*work: Coroutine[Any, Any, T]) -> T:
    """The outcome of whichever ends first. The others are cancelled, and waited for."""
    tasks = [asyncio.create_task(each) for each in work]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return min(done, key=tasks.index).result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def uninterrupted(work: Coroutine[Any, Any, T]) -> T:
    """For short work that must not be left half done. A cancellation is raised only once it has ended."""
    task = asyncio.create_task(work)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        while not task.done():
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.wait([task])
        raise


async def try_each(items: Iterable[T], work: Callable[[T], Awaitable[object]], at_once: int = 1) -> None:
    """One that fails keeps no other from its turn. The first failure is raised at the end."""

    async def keep_trying() -> None:
        for item in left:
            try:
                await work(item)
            except Exception as error:
                failures.append(error)

    left = iter(items)
    failures: list[Exception] = []
    await asyncio.gather(*(keep_trying() for _ in range(at_once)))
    if failures:
        raise failures[0]
