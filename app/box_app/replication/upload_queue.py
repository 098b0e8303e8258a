"""Runs uploads in the background, one for each key, and tries each again until it works."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from dataclasses import dataclass, field
from typing import Literal, TypeVar

import structlog

from box_app.base import metrics
from box_app.base.clock import Clock
from box_app.base.error_mapping import explain
from box_app.base.tasks import Tasks
from box_client.errors import BucketFailed
from box_storage.archive import uplink

T = TypeVar("T")

FIRST_RETRY, LONGEST_RETRY = 1, 15
# How long a caller waits on an upload that keeps failing. The upload itself never gives up.
PATIENCE = 60
# Uploads start a few at a time. One that lasts gives up its turn, and shares the link with those that follow.
STARTING_AT_ONCE, TURN_SECONDS = 3, 2

log = structlog.get_logger()


@dataclass
class _Job:
    work: Callable[[], Awaitable[None]]
    asked_again: asyncio.Event = field(default_factory=asyncio.Event)
    task: asyncio.Task[None] | None = None
    error: str | None = None
    failing_since: float | None = None
    failed_at: float = 0
    delay: float = FIRST_RETRY

    def forget_failures(self) -> None:
        self.error, self.failing_since, self.delay = None, None, FIRST_RETRY


class UploadQueue:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._jobs: dict[str, _Job] = {}
        self._tasks = Tasks()
        self._turns = asyncio.Semaphore(STARTING_AT_ONCE)
        self._news = asyncio.Event()

    @property
    def last_error(self) -> str | None:
        """Of an upload that has made no progress since."""
        return next((job.error for job in self._jobs.values() if job.error), None)

    @property
    def keys(self) -> Collection[str]:
        """Of the uploads that have not finished, even once the queue is closed."""
        return self._jobs.keys()

    def is_going_well(self, key: str) -> bool:
        return key in self._jobs and not self._jobs[key].error

    def request(self, key: str, work: Callable[[], Awaitable[None]]) -> None:
        """If that key's upload is under way, it runs once more afterwards."""
        if key not in self._jobs:
            self._jobs[key] = job = _Job(work)
            job.task = self._tasks.spawn(self._run(key, job), "upload")
        self._jobs[key].asked_again.set()

    async def cancel(self, key: str) -> None:
        if (job := self._jobs.get(key)) and job.task:
            job.task.cancel()
            await asyncio.wait([job.task])
            self._jobs.pop(key, None)

    async def wait_a_while(self, key: str, seconds: float) -> None:
        if (job := self._jobs.get(key)) and job.task:
            await asyncio.wait([job.task], timeout=seconds)

    @contextlib.asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        await self._turns.acquire()
        with contextlib.ExitStack() as turn:
            turn.callback(self._turns.release)
            turn.callback(asyncio.get_running_loop().call_later(TURN_SECONDS, turn.close).cancel)
            yield

    def announce_progress(self) -> None:
        self._news.set()
        self._news = asyncio.Event()

    async def wait_for(self, key: str, check: Callable[[str | None], Awaitable[T | None]]) -> T:
        """Calls `check` whenever there may be progress, until it returns something or raises.

        It is given the upload's error once that has kept failing for longer than a caller should wait.
        """
        began = self._clock.monotonic()
        while True:
            news = self._news
            if (found := await check(self._lasting_failure(key, began))) is not None:
                return found
            await self._wait(news, 1)

    async def wait_until_idle(self, key: str) -> None:
        async def is_idle(failure: str | None) -> Literal[True] | None:
            if failure:
                raise BucketFailed(failure)
            return key not in self._jobs or None

        await self.wait_for(key, is_idle)

    async def close(self, grace: float) -> None:
        await self._tasks.close(0 if self.last_error else grace)

    def _lasting_failure(self, key: str, waiting_since: float) -> str | None:
        job = self._jobs.get(key)
        if job is None or job.failing_since is None:
            return None
        return job.error if job.failed_at - max(job.failing_since, waiting_since) > PATIENCE else None

    async def _run(self, key: str, job: _Job) -> None:
        uplink.on_delivery.set(job.forget_failures)
        while job.asked_again.is_set() or job.error:
            job.asked_again.clear()
            try:
                await job.work()
                job.forget_failures()
            except Exception as error:
                metrics.failed_operations.labels("upload").inc()
                if (cause := str(explain(error))) != job.error:
                    log.warning("upload failed", cause=cause)
                job.error, job.failed_at = cause, self._clock.monotonic()
                job.failing_since = job.failing_since or job.failed_at
                await self._wait(job.asked_again, job.delay)
                job.delay = min(job.delay * 2, LONGEST_RETRY)
        del self._jobs[key]
        self.announce_progress()

    async def _wait(self, event: asyncio.Event, seconds: float) -> None:
        with contextlib.suppress(TimeoutError):
            async with self._clock.timeout(seconds):
                await event.wait()
