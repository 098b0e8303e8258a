"""The host's package mirrors. Asking its package managers takes seconds, so a thread does it at start-up."""

import asyncio
import math
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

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
        # By index. A thread replaces it whole.
        self._file_hosts: dict[str, list[str]] = {}
        self._asking: Future[None] | None = None
        self._ask_after = -math.inf

    async def file_hosts(self) -> list[str]:
        """The hosts that pip's indexes keep their files on. They are asked only when a box needs it."""
        if self._clock.monotonic() >= self._ask_after:
            self._ask_after = math.inf
            self._asking = _in_thread(self._ask_indexes)
        if self._asking:
            await asyncio.wait([asyncio.wrap_future(self._asking)], timeout=PATIENCE)
        return self._known_file_hosts()

    def urls(self) -> list[str]:
        """Once `found` has returned."""
        return [*self.result().urls(), *self._known_file_hosts()]

    def result(self) -> Mirrors:
        """Blocks, unless `found` has returned."""
        return self._found.result()

    async def found(self) -> Mirrors:
        if not self._found.done():
            await asyncio.shield(asyncio.wrap_future(self._found))
        return self._found.result()

    def _known_file_hosts(self) -> list[str]:
        return [url for urls in self._file_hosts.values() for url in urls]

    def _ask_indexes(self) -> None:
        found = self.result()
        for index in found.pip_indexes:
            try:
                if index not in self._file_hosts:
                    self._file_hosts = self._file_hosts | {index: found.file_hosts(index)}
            except OSError as error:
                log.warning("a package index could not be asked where its files are", error=str(error))
        if self._file_hosts.keys() != set(found.pip_indexes):
            self._ask_after = self._clock.monotonic() + RETRY_INTERVAL


def _in_thread(work: Callable[[], T]) -> Future[T]:
    thread = ThreadPoolExecutor(1)
    result = thread.submit(work)
    thread.shutdown(wait=False)
    return result
