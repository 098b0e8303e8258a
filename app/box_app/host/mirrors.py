"""The host's package mirrors. Asking its package managers takes seconds, so a thread does it at start-up."""

import asyncio
import functools
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar
from urllib.parse import urlsplit

import structlog

from box_app.base.clock import Clock
from box_images.mirrors import Mirrors

T = TypeVar("T")

log = structlog.get_logger()

# A guest's resolver waits 5 s for its answer.
PATIENCE = 4
RETRY_INTERVAL = 10


class HostMirrors:
    def __init__(self, discover: Callable[[], Mirrors], clock: Clock) -> None:
        self._found = _in_thread(discover)
        self._clock = clock

    @functools.cached_property
    def default_index(self) -> "DefaultIndex | None":
        """Once `found` has returned."""
        return DefaultIndex(self.result(), self._clock) if self.result().pip_default_index else None

    def urls(self) -> list[str]:
        """Once `found` has returned."""
        return [*self.result().urls(), *(self.default_index.known_hosts if self.default_index else ())]

    def result(self) -> Mirrors:
        """Blocks, unless `found` has returned."""
        return self._found.result()

    async def found(self) -> Mirrors:
        if not self._found.done():
            await asyncio.shield(asyncio.wrap_future(self._found))
        return self._found.result()


class DefaultIndex:
    """pip's default index. It is asked where its files are only when a box may need them."""

    def __init__(self, mirrors: Mirrors, clock: Clock) -> None:
        self.name = urlsplit(mirrors.pip_default_index or "").hostname or ""
        self.known_hosts: list[str] = []
        self._mirrors = mirrors
        self._clock = clock
        self._asking: Future[None] | None = None
        self._ask_after = float("-inf")

    async def file_hosts(self) -> list[str]:
        if self._clock.monotonic() >= self._ask_after:
            self._ask_after = float("inf")
            self._asking = _in_thread(self._ask)
        if self._asking:
            await asyncio.wait([asyncio.wrap_future(self._asking)], timeout=PATIENCE)
        return self.known_hosts

    def _ask(self) -> None:
        try:
            self.known_hosts = self._mirrors.file_hosts()
        except OSError as error:
            log.warning("the package index could not be asked where its files are", error=str(error))
            self._ask_after = self._clock.monotonic() + RETRY_INTERVAL


def _in_thread(work: Callable[[], T]) -> Future[T]:
    thread = ThreadPoolExecutor(1)
    result = thread.submit(work)
    thread.shutdown(wait=False)
    return result
