"""Makes a box from an export. The box comes to exist only once the whole file has proved sound."""

import asyncio
import contextlib
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Coroutine, Iterator
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from msgspec.structs import replace

from box_app.base.progress import Progress
from box_app.base.tasks import Tasks
from box_app.boxes import changes, validation
from box_app.boxes.box import Box
from box_app.catalog.records import Resources
from box_app.checkpoints.snapshots import Snapshots
from box_app.host.capacity import DISK_RESERVE, JOINING_MARGIN, Capacity
from box_app.identity.callers import Caller
from box_app.identity.quotas import Quotas
from box_app.operations import portable
from box_app.operations.creation import Creator
from box_app.operations.descriptions import describe
from box_app.power.admission import Admission
from box_app.vms.scratch import scratch_volume
from box_client.errors import DiskFull, Invalid, NoMemory
from box_client.types import BoxInfo, ImportBox
from box_client.units import format_size
from box_storage.exports.description import BadExport
from box_storage.exports.reading import Export
from box_storage.threads import to_the_end
from box_storage.volumes.extents import BLOCK, patch
from box_storage.volumes.interface import DOWNLOADS, Volumes

# For each account, since each can take tens of MiB. Further ones wait.
MAX_AT_ONCE = 4
# So many bytes are written between two looks at the room that is left.
BETWEEN_LOOKS = JOINING_MARGIN // 2
NO_ROOM_TO_START = (
    "There was no room to start it, on the host or in your quota. It starts when it is next used."
)


class Plan(NamedTuple):
    """An export that has been read as far as its disk, and the box that is to come of it."""

    export: Export
    name: str
    resources: Resources


async def plan(caller: Caller, request: ImportBox, pieces: AsyncIterable[bytes]) -> Plan:
    """Refuses all that can be refused on any host."""
    with _refusing():
        export = await Export.open(pieces)
    name = validation.valid_box_name(export.description.name if request.name is None else request.name)
    caller.require("manage", name)
    portable.config_of(export.description, caller)
    return Plan(export, name, portable.resources_of(export.description, request))


class BoxImporter:
    def __init__(
        self,
        volumes: Volumes,
        capacity: Capacity,
        quotas: Quotas,
        admission: Admission,
        snapshots: Snapshots,
        creator: Creator,
        progress: Progress,
    ) -> None:
        self._volumes = volumes
        self._capacity = capacity
        self._quotas = quotas
        self._admission = admission
        self._snapshots = snapshots
        self._creator = creator
        self._progress = progress
        self._turns: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()

    async def carry_out(
        self, caller: Caller, plan: Plan, tasks: Tasks, then: Callable[[Box], Awaitable[None]] | None = None
    ) -> BoxInfo:
        """Once all has arrived, `tasks` makes the box and calls `then`, even if the caller leaves."""

        async def finish(held: contextlib.AsyncExitStack) -> BoxInfo:
            async with held:
                box, notice = await make()
            if then:
                await then(box)
            info, unstarted = describe(box), None if box.record.state == "running" else NO_ROOM_TO_START
            return replace(info, notice=" ".join(filter(None, [info.notice, notice, unstarted])) or None)

        async with contextlib.AsyncExitStack() as held:
            make = await held.enter_async_context(self._received(caller, plan))
            return await tasks.finish(finish(held.pop_all()), "import")

    @contextlib.asynccontextmanager
    async def _received(
        self, caller: Caller, plan: Plan
    ) -> AsyncIterator[Callable[[], Coroutine[Any, Any, tuple[Box, str | None]]]]:
        """Gives a function that makes the box."""
        described = plan.export.description

        async def fill(box: Box) -> None:
            await box.apply(changes.MoveHead(await self._volumes.fork(box.id, volume, snapshot)))
            box.note("imported", source=(source := f"{described.name}@{described.checkpoint}"))
            await self._snapshots.take(box, "automatic", f"imported from {source}")

        async def make() -> tuple[Box, str | None]:
            config, notice = portable.config_of(described, caller)  # A policy may have tightened meanwhile.
            box = await self._creator.from_disk(
                caller, plan.name, described.image, plan.resources, config, fill
            )
            return box, notice

        async with (
            self._quotas.reserving(caller, plan.name, plan.resources),
            scratch_volume(self._volumes, DOWNLOADS) as volume,
        ):
            async with self._turns.setdefault(caller.account, asyncio.Semaphore(MAX_AT_ONCE)):
                await self._require_room(plan, plan.export.stored)
                if not self._admission.could_admit(None):
                    raise NoMemory(f"The host has no room to run {plan.name}. Put another box to sleep.")
                snapshot = await self._write(plan, volume)
            yield make

    async def _write(self, plan: Plan, volume: str) -> str:
        size, stored, done, unseen = plan.resources.disk, plan.export.stored, 0, 0
        head = await self._volumes.blank(volume, size)
        with self._progress.reporting() as report, _refusing():
            async with self._volumes.edit(volume, head, size) as editor:
                async for offset, data in plan.export.data():
                    await to_the_end(patch, editor, offset, data, is_blank=True)
                    done, unseen = (
                        done + len(data),
                        unseen + max(len(data), BLOCK),
                    )  # The least that it takes.
                    if unseen >= BETWEEN_LOOKS:
                        report(f"Importing {plan.name}: {format_size(done)} of {format_size(stored)}")
                        await self._require_room(plan, stored - done)
                        unseen = 0
        return await self._volumes.seal(volume, head)

    async def _require_room(self, plan: Plan, needed: int) -> None:
        """An import must not take the room that running boxes need."""
        is_in_home = self._volumes.kind == "qcow2"
        left = self._capacity.disk_left() if is_in_home else (await self._volumes.space()).free - DISK_RESERVE
        if (short := needed + JOINING_MARGIN - left) > 0:
            raise DiskFull(
                f"The host's disk is too full for the {format_size(plan.export.stored)} that the export "
                f"holds. Free at least {format_size(short)} there."
            )


@contextlib.contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except BadExport as error:
        raise Invalid(f"The file cannot be imported. {error}") from None
