"""Keeps the bucket up to date in the background. No local operation waits for it."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from typing import NamedTuple

import structlog

from box_app.audit.actor import SERVICE, acting_as
from box_app.base.tasks import Tasks
from box_app.boxes import changes
from box_app.boxes.box import Box
from box_app.catalog.catalog import Catalog
from box_app.catalog.records import Backlog, CheckpointRecord
from box_app.replication.archives import Archives
from box_app.replication.credential_backup import CredentialBackup
from box_app.replication.forks import ForkUploads
from box_app.replication.image_backup import ImageBackup
from box_app.replication.order import spent_points
from box_app.replication.origins import Origins
from box_app.replication.pins import Pins
from box_app.replication.publishing import Publisher
from box_app.replication.upload_queue import UploadQueue
from box_client.errors import BucketFailed, Displaced, NotFound
from box_storage.errors import NotOwner

# With so many uploads unfinished, work that can wait does.
SWAMPED = 100

log = structlog.get_logger()


class Lingering(NamedTuple):
    """The steps around storing a deleted box's last checkpoints. Each is tried until it works."""

    before_storing: Callable[[], Awaitable[None]]
    once_stored: Callable[[], Awaitable[None]]


class Uploads:
    def __init__(
        self,
        catalog: Catalog,
        archives: Archives,
        publisher: Publisher,
        credentials: CredentialBackup,
        images: ImageBackup,
        pins: Pins,
        queue: UploadQueue,
    ) -> None:
        self._catalog = catalog
        self._archives = archives
        self._publisher = publisher
        self._credentials = credentials
        self._images = images
        self._pins = pins
        self._queue = queue
        self.forks = ForkUploads(catalog, archives, publisher, queue)
        self.origins = Origins(archives)
        # Boxes that were found to be another host's. Whoever reads this stops them.
        self.displaced: asyncio.Queue[Box] = asyncio.Queue()
        # Boxes with recovery points that the bucket no longer needs. Whoever reads this drops those.
        self.caught_up: asyncio.Queue[Box] = asyncio.Queue()
        # The ids of those whose owner records may be out of date.
        self._to_commit: set[str] = set()
        self._deleting: set[str] = set()
        self._following = Tasks()

    def start(self) -> None:
        """Stores the host's credentials, images and pins, now and after each change to them."""

        async def follow(changed: asyncio.Event, request: Callable[[], None]) -> None:
            while True:
                changed.clear()
                request()
                await changed.wait()

        for changed in self._credentials.changes:
            self._following.spawn(follow(changed, self.request_credentials), "following credentials")
        self._following.spawn(follow(self._images.changed, self.request_images), "following images")
        self._following.spawn(follow(self._pins.changed, self._request_pins), "following pins")

    async def close(self, grace: float) -> None:
        await self._following.close()
        await self._queue.close(grace)

    @property
    def last_error(self) -> str | None:
        return self._queue.last_error

    @property
    def unfinished(self) -> set[str]:
        """Holds the id of each box whose upload has not finished."""
        return set(self._queue.keys)

    @property
    def is_swamped(self) -> bool:
        return len(self._queue.keys) >= SWAMPED

    async def boxes_waiting(self) -> set[str]:
        """The ids of those with a checkpoint to store."""
        return set(await self.backlogs())

    async def backlogs(self) -> dict[str, Backlog]:
        return await self._catalog.backlog(self._archives.location)

    def is_under_way(self, box: Box) -> bool:
        return box.id in self._queue.keys

    def is_durable(self, checkpoint: CheckpointRecord) -> bool:
        return self._archives.is_durable(checkpoint)

    def request(self, box: Box, *, is_only_a_point: bool = False) -> None:
        """This also finds out whether the box is still this host's."""

        async def publish() -> None:
            try:
                await self._publish(box)
            except NotOwner as error:
                await self._displace(box, error.owner)

        if not (box.is_deleted or box.record.displaced_by or box.record.intent == "create"):
            self._to_commit.update(() if is_only_a_point else [box.id])
            self._queue.request(box.id, publish)

    def request_credentials(self) -> None:
        async def publish() -> None:
            await self._credentials.publish(await self._archives.current())

        self._queue.request("credentials", publish)

    def request_trails(self, noted: set[Box]) -> None:
        """Takes out of the set each box whose trail has been stored."""
        if noted:
            self._queue.request("trails", partial(self._publisher.publish_noted, noted))

    def request_service_trail(self) -> None:
        async def publish() -> None:
            await self._credentials.publish_trail(await self._archives.current())

        self._queue.request("the service's trail", publish)

    def request_images(self) -> None:
        self._queue.request("images", self._images.publish)

    @contextlib.asynccontextmanager
    async def reclaiming(self, box: Box) -> AsyncIterator[None]:
        """Takes back an archived box's release before it returns. A failure releases it again."""
        try:
            with self._publisher.returning(box):
                try:
                    if box.record.released:
                        await self._publisher.commit(box)
                except NotOwner as error:
                    await self._displace(box, error.owner)
                    box.require_owned()
                yield
        finally:
            self.request(box)

    def request_deletion(self, box: Box, lingering: Lingering | None = None) -> None:
        """The box's row stays until the bucket knows, or a recovery would bring the box back."""

        async def publish() -> None:
            if lingering and not self._publisher.is_buried(box):
                self._to_commit.add(box.id)
                await lingering.before_storing()
                with contextlib.suppress(NotOwner):
                    await self._publish(box)
                await lingering.once_stored()
            with contextlib.suppress(NotOwner):
                if not box.record.displaced_by:
                    await self._publisher.publish_deletion(box)
            await self._catalog.remove_box(box.id)
            self._deleting.discard(box.id)
            self._to_commit.discard(box.id)

        self._deleting.add(box.id)
        self._queue.request(box.id, publish)

    async def cancel(self, box: Box) -> None:
        await self._queue.cancel(box.id)

    async def wait_until_durable(self, box: Box, checkpoint: CheckpointRecord) -> CheckpointRecord:
        label = f"{box.name}@{checkpoint.id}"

        async def once_durable(failure: str | None) -> CheckpointRecord | None:
            present = await self._catalog.checkpoint(box.id, checkpoint.id)
            box.require_present()
            if present is None:
                raise NotFound(f"{label} was forgotten meanwhile.")
            if self.is_durable(present):
                return present
            if present.damage:
                raise BucketFailed(f"{label} is not whole. {present.damage} Run `box verify`.")
            kept = f"{label} is saved on this host, but is not in the bucket"
            if box.record.displaced_by:
                raise Displaced(f"{kept}. {box.record.notice}")
            if failure:
                raise BucketFailed(f"{kept} yet, and Box keeps trying. {failure}")
            return None

        return await self._queue.wait_for(box.id, once_durable)

    async def wait_until_idle(self, box_id: str) -> None:
        await self._queue.wait_until_idle(box_id)

    async def wait_a_while(self, box: Box, seconds: float) -> None:
        """Until the box's upload has finished, or for that long."""
        await self._queue.wait_a_while(box.id, seconds)

    async def wait_for_deletions(self) -> None:
        for box_id in list(self._deleting):
            await self.wait_until_idle(box_id)

    async def _publish(self, box: Box) -> None:
        await self.forks.before_upload(box)
        async with self._queue.turn():
            is_only_a_point = box.id not in self._to_commit
            self._to_commit.discard(box.id)
            try:
                history = await self._publisher.publish(
                    box, self._queue.announce_progress, is_only_a_point=is_only_a_point
                )
            except BaseException:
                self._to_commit.add(box.id)
                raise
        for each in filter(self.is_durable, history.values()):
            box.oldest_writes.pop(each.id, None)
        if spent_points(history, self.is_durable):
            self.caught_up.put_nowait(box)
        await self.origins.store(box, history)

    def _request_pins(self) -> None:
        async def publish() -> None:
            await self._pins.store(await self._archives.current())

        self._queue.request("pins", publish)

    async def _displace(self, box: Box, owner: str) -> None:
        log.warning("displaced", box=box.name, by=owner)
        notice = (
            f"The host {owner} has taken it over, so it was stopped. Work that had not reached the bucket is "
            f"kept here: `box create NEW --from {box.name}` makes a box of it."
        )
        if box.record.state == "archived":
            notice = f"It has moved to the host {owner}. Once it is archived there, `box recover` fetches it."
        await box.apply(changes.Displace(owner, notice))
        with acting_as(SERVICE):
            box.note("displaced", host=owner)
        self.displaced.put_nowait(box)
