"""Keeps the bucket up to date in the background. No local operation waits for it."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import structlog

from box_app.base import metrics
from box_app.base.error_mapping import explain
from box_app.base.tasks import Tasks
from box_app.boxes.box import Box
from box_app.catalog.catalog import Catalog
from box_app.catalog.records import CheckpointRecord
from box_app.replication.archives import Archives
from box_app.replication.credential_backup import Access
from box_app.replication.image_backup import ImageBackup
from box_app.replication.publishing import Publisher
from box_client.errors import BucketFailed, Displaced, NotFound
from box_storage.archive import uplink
from box_storage.errors import NotOwner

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


class Lingering(NamedTuple):
    """The steps around storing a deleted box's last checkpoints. Each is tried until it works."""

    before_storing: Callable[[], Awaitable[None]]
    once_stored: Callable[[], Awaitable[None]]


class Uploads:
    def __init__(
        self, catalog: Catalog, archives: Archives, publisher: Publisher, access: Access, images: ImageBackup
    ) -> None:
        self.on_displaced: Callable[[Box, str], Awaitable[None]]
        self.is_durable = publisher.is_durable
        self._catalog = catalog
        self._archives = archives
        self._publisher = publisher
        self._access = access
        self._images = images
        self._deleting: set[str] = set()
        self._jobs: dict[str, _Job] = {}
        self._tasks = Tasks()
        self._turns = asyncio.Semaphore(STARTING_AT_ONCE)
        self._news = asyncio.Event()

    @property
    def last_error(self) -> str | None:
        """Of an upload that has made no progress since."""
        return next((job.error for job in self._jobs.values() if job.error), None)

    def request(self, box: Box) -> None:
        async def publish() -> None:
            try:
                async with self._turn():
                    await self._publisher.publish(box, self._announce)
            except NotOwner as error:
                await self.on_displaced(box, error.owner)

        if not (box.is_deleted or box.record.displaced_by or box.record.intent == "create"):
            self._request(box.id, publish)

    def request_access(self) -> None:
        async def publish() -> None:
            await self._access.publish(await self._archives.current())

        self._request("access", publish)

    def request_trails(self, boxes: Iterable[Box]) -> None:
        self._request("trails", partial(self._publisher.publish_trails, boxes))

    def request_images(self) -> None:
        self._request("images", self._images.publish)

    @contextlib.asynccontextmanager
    async def reclaiming(self, box: Box) -> AsyncIterator[None]:
        """Takes back an archived box's release before it returns. A failure releases it again."""
        box.is_returning = True
        try:
            try:
                await self._publisher.commit(box)
            except NotOwner as error:
                await self.on_displaced(box, error.owner)
                box.require_owned()
            yield
        finally:
            box.is_returning = False
            self.request(box)

    def request_deletion(self, box: Box, lingering: Lingering | None = None) -> None:
        """The box's row stays until the bucket knows, or a recovery would bring the box back."""

        async def publish() -> None:
            if lingering and not box.is_buried:
                await lingering.before_storing()
                with contextlib.suppress(NotOwner):
                    async with self._turn():
                        await self._publisher.publish(box, self._announce)
                await lingering.once_stored()
            with contextlib.suppress(NotOwner):
                if not box.record.displaced_by:
                    await self._publisher.publish_deletion(box)
            await self._catalog.remove_box(box.id)
            self._deleting.discard(box.id)

        self._deleting.add(box.id)
        self._request(box.id, publish)

    async def cancel(self, box: Box) -> None:
        if (job := self._jobs.get(box.id)) and job.task:
            job.task.cancel()
            await asyncio.wait([job.task])
            self._jobs.pop(box.id, None)

    async def wait_until_durable(self, box: Box, checkpoint: CheckpointRecord) -> CheckpointRecord:
        began = time.monotonic()
        while True:
            news = self._news
            present = await self._catalog.checkpoint(box.id, checkpoint.id)
            box.require_present()
            if present is None:
                raise NotFound(f"{box.name}@{checkpoint.id} was forgotten meanwhile.")
            if self.is_durable(present):
                return present
            if present.damage:
                raise BucketFailed(
                    f"{box.name}@{checkpoint.id} is not whole. {present.damage} Run `box verify`."
                )
            kept = f"{box.name}@{checkpoint.id} is saved on this host, but is not in the bucket"
            if box.record.displaced_by:
                raise Displaced(f"{kept}. {box.record.notice}")
            if cause := self._lasting_failure(box.id, began):
                raise BucketFailed(f"{kept} yet, and Box keeps trying. {cause}")
            await _wait(news, 1)

    async def wait_until_idle(self, box_id: str) -> None:
        began = time.monotonic()
        while box_id in self._jobs:
            if cause := self._lasting_failure(box_id, began):
                raise BucketFailed(cause)
            await _wait(self._news, 1)

    async def wait_for_deletions(self) -> None:
        for box_id in list(self._deleting):
            await self.wait_until_idle(box_id)

    async def close(self, grace: float) -> None:
        await self._tasks.close(0 if self.last_error else grace)

    @contextlib.asynccontextmanager
    async def _turn(self) -> AsyncIterator[None]:
        await self._turns.acquire()
        with contextlib.ExitStack() as turn:
            turn.callback(self._turns.release)
            turn.callback(asyncio.get_running_loop().call_later(TURN_SECONDS, turn.close).cancel)
            yield

    def _lasting_failure(self, key: str, waiting_since: float) -> str | None:
        job = self._jobs.get(key)
        if job is None or job.failing_since is None:
            return None
        return job.error if job.failed_at - max(job.failing_since, waiting_since) > PATIENCE else None

    def _request(self, key: str, work: Callable[[], Awaitable[None]]) -> None:
        if key not in self._jobs:
            self._jobs[key] = job = _Job(work)
            job.task = self._tasks.spawn(self._run(key, job), "upload")
        self._jobs[key].asked_again.set()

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
                job.error, job.failed_at = cause, time.monotonic()
                job.failing_since = job.failing_since or job.failed_at
                await _wait(job.asked_again, job.delay)
                job.delay = min(job.delay * 2, LONGEST_RETRY)
        del self._jobs[key]
        self._announce()

    def _announce(self) -> None:
        self._news.set()
        self._news = asyncio.Event()


async def _wait(event: asyncio.Event, seconds: float) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
