"""Making, looking at, changing and deleting boxes, and waking them or putting them to rest."""

import asyncio
import sys
from collections.abc import AsyncIterator
from dataclasses import dataclass
from datetime import datetime

from msgspec.structs import asdict, replace

from box_app.base.clock import Clock
from box_app.base.tasks import Tasks
from box_app.boxes import labels, policies, validation
from box_app.boxes.box import Box
from box_app.boxes.labels import EVERY_BOX, Filter
from box_app.boxes.names import Span, beyond, spans
from box_app.boxes.registry import Registry
from box_app.checkpoints.lags import Lags, shown
from box_app.facade.fleet import NO_FLEET
from box_app.facade.guard import Calls, on_box, on_host, on_name
from box_app.facade.types import Caller, EventQuery, Summary
from box_app.features import events
from box_app.fleet.parts import Fleet
from box_app.host.usage import Usage
from box_app.identity import defaults, permissions
from box_app.operations.archiving import Archiver
from box_app.operations.configuration import Configurator
from box_app.operations.controls import Controls
from box_app.operations.creation import Creator
from box_app.operations.deletion import Deleter
from box_app.operations.descriptions import describe, inspect, samples
from box_app.replication.maintenance import Maintenance
from box_app.replication.uploads import Uploads
from box_client.errors import Invalid, NotFound
from box_client.types import (
    BoxDefaults,
    BoxInfo,
    BoxSettings,
    BoxUsage,
    CreateBox,
    EventPage,
    Fork,
    Sample,
    State,
)

# So many boxes are listed before other callers get a turn.
AT_A_TIME = 100


@dataclass(frozen=True)
class BoxCalls(Calls):
    _tasks: Tasks
    _clock: Clock
    _registry: Registry
    _usage: Usage
    _lags: Lags
    _creator: Creator
    _configurator: Configurator
    _controls: Controls
    _archiver: Archiver
    _deleter: Deleter
    _maintenance: Maintenance
    _uploads: Uploads
    _fleet: Fleet | None

    @on_host("manage")
    async def create(self, caller: Caller, request: CreateBox) -> BoxInfo:
        """The caller's scope must cover the new name, and the box that it is copied from."""
        warnings: list[str] = []
        request = defaults.filled(request, caller.defaults)
        if self._fleet:
            creating = self._fleet.dispatcher.create(caller, request, warnings.append)
            return _with_warnings(await self._tasks.finish(creating, "create"), warnings)
        if request.host is not None and request.host.lower() != self._registry.host_name:
            raise Invalid(f"The only host is {self._registry.host_name}. {NO_FLEET}")
        box = await self._tasks.finish(self._creator.create(caller, request, warnings.append), "create")
        return _with_warnings(describe(box), warnings)

    @on_host("read")
    async def defaults(self, caller: Caller) -> BoxDefaults:
        request = defaults.filled(CreateBox(name=""), caller.defaults)
        usual = validation.default_resources(caller.defaults.disk)
        lifetime = validation.lifetime(request)
        return BoxDefaults(
            image=request.image or validation.DEFAULT_IMAGE,
            **asdict(validation.changed_resources(request, usual, has_disk=False)),
            expires_seconds=lifetime.total_seconds() if lifetime else None,
            network=policies.describe(permissions.policy_for_a_new_box(caller)),
        )

    @on_box("manage")
    async def fork(self, caller: Caller, box: Box, request: Fork) -> list[BoxInfo]:
        """The caller's scope must cover the new names too."""
        if self._fleet:
            return await self._tasks.finish(self._fleet.dispatcher.fork(caller, box, request), "fork")
        forks = await self._tasks.finish(self._creator.fork(caller, box, request), "fork")
        return [describe(fork) for fork in forks]

    @on_host("read")
    async def list_all(
        self,
        caller: Caller,
        prefix: str = "",
        after: str = "",
        limit: int | None = None,
        waiting: bool = False,
        only: Filter = EVERY_BOX,
    ) -> list[Summary]:
        """By name: at most `limit` of those with the prefix that come after the name `after`.

        With `waiting`, only those that have a checkpoint to upload.
        """
        labels.checked(only.labels)
        wanted = (
            spans(filter(caller.sees, only.names), prefix, after)
            if only.names
            else caller.spans(prefix, after)
        )
        lags = {box.id: lag for box, lag in (await self._lags.of_all()).items()}
        if self._fleet:
            listed = await self._fleet.overview.list_all(wanted, _checked(limit), only, only_waiting=waiting)
            return [
                Summary(self._with_lag(each.info, lags, each.behind_since), each.rested_at, each.e2b)
                for each in listed
            ]
        if waiting:
            boxes = filter(None, map(self._registry.with_id, await self._uploads.boxes_waiting()))
            wanted = spans([box.name for box in boxes if caller.sees(box.name)], prefix, after)
        return [_summary(box, lags.get(box.id, 0)) async for box in self._page(wanted, limit, only)]

    @on_host("read")
    async def count(self, caller: Caller, prefix: str = "") -> dict[State, int]:
        if self._fleet:
            return await self._fleet.overview.count(caller.spans(prefix))
        return self._registry.count(caller.spans(prefix))

    @on_host("read")
    async def usage(
        self, caller: Caller, prefix: str = "", after: str = "", limit: int | None = None
    ) -> list[BoxUsage]:
        if self._fleet:
            return await self._fleet.overview.usage(caller.spans(prefix, after), _checked(limit))
        return [await self._usage.of(box) async for box in self._page(caller.spans(prefix, after), limit)]

    @on_box("read", inside=True)
    async def get(self, caller: Caller, box: Box) -> Summary:
        """From what the service already knows."""
        return _summary(box)

    @on_box("read", inside=True)
    async def inspect(self, caller: Caller, box: Box) -> BoxInfo:
        """With its size, and a fresh look at what it is doing. Never wakes it."""
        return await inspect(box, self._usage, self._lags)

    @on_box("read")
    async def metrics(self, caller: Caller, box: Box) -> list[Sample]:
        """The latest samples of what it has used while it ran, oldest first. Never wakes it."""
        return await samples(box)

    @on_name("read", holds=False)
    async def events(self, caller: Caller, name: str, query: EventQuery, *, deleted: bool) -> EventPage:
        """Of its audit trail. Never wakes it."""
        return await events.of_box(self._registry, caller, name, query, self._clock.now(), deleted=deleted)

    @on_box("use", inside=True)
    async def change(self, caller: Caller, box: Box, request: BoxSettings) -> BoxInfo:
        """Most settings take a higher role: see `permissions.require_to_set`."""
        warnings: list[str] = []
        await self._configurator.change_settings(caller, box, request, warnings.append)
        return _with_warnings(describe(box), warnings)

    @on_box("manage")
    async def rename(self, caller: Caller, box: Box, new_name: str) -> BoxInfo:
        """The caller's scope must cover the new name too."""
        await self._configurator.rename(caller, box, new_name)
        if self._fleet:  # Other hosts can find it only by the directory.
            await self._fleet.listing.flush()
        return describe(box)

    @on_box("use", wakes=True)
    async def wake(self, caller: Caller, box: Box) -> BoxInfo:
        await self._controls.wake(box)
        return describe(box)

    @on_box("use", inside=True, wakes=True)
    async def hold(self, caller: Caller, box: Box, duration: float | str) -> BoxInfo:
        await self._controls.hold(box, duration)
        return describe(box)

    @on_box("use")
    async def sleep(self, caller: Caller, box: Box, *, force: bool = False) -> BoxInfo:
        await self._controls.sleep(box, force=force)
        return describe(box)

    @on_box("use")
    async def stop(self, caller: Caller, box: Box) -> BoxInfo:
        await self._controls.stop(box)
        return describe(box)

    @on_box("use", wakes=True)
    async def restart(self, caller: Caller, box: Box) -> BoxInfo:
        await self._controls.restart(box)
        return describe(box)

    @on_box("manage")
    async def archive(self, caller: Caller, box: Box, *, force: bool = False) -> BoxInfo:
        await self._controls.sleep_to_leave(box, force=force)
        await box.chore("archive", self._archiver.archive(box))
        return describe(box)

    @on_name("manage")
    async def delete(self, caller: Caller, name: str, *, purge: bool = False, deleted: bool = False) -> None:
        """With `purge`, it can be a box that was deleted earlier. With `deleted`, it must be."""
        if purge:
            caller.require("admin", doing="Purging")
        elif deleted:
            raise Invalid("A box that is deleted already can only be purged.")
        try:
            if deleted:
                raise NotFound(f"There is no deleted box named {name[:80]!r}.")
            box = self._guard.box(caller, name)
        except NotFound:
            if purge and await self._tasks.finish(self._purge_deleted(name.lower()), "purge"):
                return
            raise
        await self._tasks.finish(self._deleter.delete(box, purge=purge), "delete", box=box.name)

    async def _page(
        self, wanted: list[Span], limit: int | None, only: Filter = EVERY_BOX
    ) -> AsyncIterator[Box]:
        """Only the last page is short, even if boxes are deleted while one is being read."""
        left, registry, is_sifted = _checked(limit), self._registry, bool(only.labels or only.of_e2b)
        while left and (
            names := registry.names(wanted, AT_A_TIME if is_sifted else min(left, AT_A_TIME), only.state)
        ):
            chosen = [name for name in names if not only.labels or only.admits(registry.labels_of(name))]
            chosen = [name for name in chosen if not only.of_e2b or registry.is_of_e2b(name)]
            for box in (boxes := list(filter(None, map(registry.find, chosen[:left])))):
                yield box
            wanted, left = beyond(wanted, names[-1]), left - len(boxes)
            await asyncio.sleep(0)

    def _with_lag(self, info: BoxInfo, own: dict[str, float], since: datetime | None) -> BoxInfo:
        """`since` is what the directory has for a box of another host."""
        if since:
            return replace(info, behind_seconds=shown((self._clock.now() - since).total_seconds()))
        return replace(info, behind_seconds=own.get(info.id, info.behind_seconds))

    async def _purge_deleted(self, name: str) -> bool:
        return await self._deleter.purge_lingering(name) or await self._maintenance.purge_deleted(name)


def _checked(limit: int | None) -> int:
    if limit is not None and limit < 1:
        raise Invalid("The limit must be at least 1. Leave it out to get every box.")
    return sys.maxsize if limit is None else limit


def _summary(box: Box, lag: float | None = None) -> Summary:
    return Summary(replace(describe(box), behind_seconds=lag), box.record.rested_at, box.record.config.e2b)


def _with_warnings(info: BoxInfo, warnings: list[str]) -> BoxInfo:
    return replace(info, notice=" ".join(filter(None, [info.notice, *warnings])) or None)
