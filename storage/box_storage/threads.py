import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


async def to_the_end(work: Callable[P, T], *arguments: P.args, **options: P.kwargs) -> T:
    """As `asyncio.to_thread`, but a cancellation waits for the thread.

    So a caller never closes a descriptor that is still in use, or cleans up before the thing is made.
    """
    running = asyncio.ensure_future(asyncio.to_thread(work, *arguments, **options))
    try:
        return await asyncio.shield(running)
    except asyncio.CancelledError:
        await asyncio.gather(running, return_exceptions=True)
        raise


@contextlib.asynccontextmanager
async def opened_in_thread(
    opener: Callable[P, contextlib.AbstractContextManager[T]], *arguments: P.args, **options: P.kwargs
) -> AsyncIterator[T]:
    """For what blocks to open or to close. It is closed even if the caller is cancelled while it opens."""
    thread, stack = ThreadPoolExecutor(1), contextlib.ExitStack()  # One, so that the close comes second.
    try:
        opening = thread.submit(lambda: stack.enter_context(opener(*arguments, **options)))
        yield await asyncio.wrap_future(opening)
    finally:
        closing = thread.submit(stack.close)
        thread.shutdown(wait=False)
        await asyncio.shield(asyncio.wrap_future(closing))
