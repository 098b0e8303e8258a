"""Lists what the bucket holds, and says which deleted boxes a caller may bring back."""

import asyncio
import contextlib
import math
import time
from collections.abc import Collection
from typing import NamedTuple

from box_app.boxes.box import Box
from box_app.boxes.registry import Registry
from box_app.identity.callers import Caller
from box_app.operations.deletion import Deleter
from box_app.replication.archives import Archives
from box_app.replication.owners import read_owners
from box_client.types import BucketContents, Problem, StoredBox
from box_storage.archive.documents import POINT, Owner
from box_storage.archive.pruning import RECOVERABLE_FOR
from box_storage.errors import Damaged, NewerFormat

# For the bucket to hear of boxes that have just been deleted. One that takes longer is listed all the same.
DELETION_PATIENCE = 3
# Between two readings of the bucket, as a multiple of the time that one takes.
PAUSE = 2


class _Reading(NamedTuple):
    began: float
    ended: float
    owners: dict[str, Owner]
    problems: list[Problem]


class Contents:
    def __init__(self, registry: Registry, archives: Archives, deleter: Deleter) -> None:
        self._registry = registry
        self._archives = archives
        self._deleter = deleter
        self._reading = asyncio.Lock()
        self._last = _Reading(-math.inf, -math.inf, {}, [])

    async def deleted_of(self, caller: Caller, hosts: Collection[str]) -> dict[str, Owner]:
        """`hosts` are this service's. Another may share the bucket, and its names mean nothing here."""

        def is_theirs(owner: Owner) -> bool:
            # A lost host's unsaved work lies under a name that is not its box's.
            return owner.host.id in hosts and owner.leftover_of is None and caller.sees(owner.settings.name)

        deleted = {each: owner for each, owner in (await self._read()).owners.items() if owner.deleted_at}
        return {each: owner for each, owner in deleted.items() if caller.is_operator or is_theirs(owner)}

    async def deleted(self, caller: Caller, hosts: Collection[str]) -> list[StoredBox]:
        """The latest is first."""
        stored = await self.deleted_of(caller, hosts)
        lingering = [
            box for box in self._registry.lingering if caller.sees(box.name) and box.id not in stored
        ]
        latest_first = sorted(stored, key=lambda each: str(stored[each].deleted_at), reverse=True)
        return [*map(_lingering, lingering), *(_stored(each, stored[each]) for each in latest_first)]

    async def everything(self) -> BucketContents:
        reading, archive = await self._read(), await self._archives.current()
        owners, problems = reading.owners, [*reading.problems]
        images: set[str] = set()
        for host_id in await archive.host_ids():
            try:
                images |= (await archive.images(host_id)).images.keys()
            except (Damaged, NewerFormat) as error:
                problems.append(Problem("images", str(error)))
        boxes = sorted((_stored(*each) for each in owners.items()), key=lambda box: (box.name, box.id))
        return BucketContents(boxes, sorted(images), problems)

    async def _read(self) -> _Reading:
        """It takes a request for every box. So callers who wait share one reading, and there are pauses."""
        archive = await self._archives.current()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(DELETION_PATIENCE):
                await self._deleter.wait_for_all()
        asked_at = time.monotonic()
        async with self._reading:
            if (last := self._last).began < asked_at:
                if last.owners:
                    await asyncio.sleep(last.ended + PAUSE * (last.ended - last.began) - time.monotonic())
                began, problems = time.monotonic(), list[Problem]()
                owners = await read_owners(archive, problems)
                self._last = _Reading(began, time.monotonic(), owners, problems)
            return self._last


def _stored(box_id: str, owner: Owner) -> StoredBox:
    return StoredBox(
        name=owner.settings.name,
        id=box_id,
        host=owner.host.name,
        state="deleted" if owner.deleted_at else "released" if owner.released else "owned",
        image=owner.settings.image,
        labels=owner.settings.config.labels,
        checkpoints=sum(not each.startswith(POINT) for each in owner.checkpoints),
        last_checkpoint_at=max((each.created_at for each in owner.checkpoints.values()), default=None),
        deleted_at=owner.deleted_at,
        kept_until=owner.deleted_at and owner.deleted_at + RECOVERABLE_FOR,
    )


def _lingering(box: Box) -> StoredBox:
    """Its 7 days begin once the bucket has it."""
    record = box.record
    return StoredBox(
        record.name, box.id, box.host_name, "deleted", record.image, record.config.labels, 0, None, None, None
    )
