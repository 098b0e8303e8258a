"""E2B's snapshots and templates.

A snapshot outlives its sandbox, so it is a box of its own: a fork that is left at rest. It is thus stored,
counted against quotas and recovered as any box is.
"""

import contextlib
from dataclasses import dataclass

from box_app.base.tasks import Tasks
from box_app.boxes import sandboxes
from box_app.boxes.box import Box
from box_app.boxes.sandboxes import NewSandbox
from box_app.facade.boxes import BoxCalls
from box_app.facade.deletions import DeletionCalls
from box_app.facade.guard import Calls, on_box, on_host
from box_app.facade.images import ImageCalls
from box_app.facade.types import Caller, Filter, SandboxSnapshot, Summary
from box_app.fleet.parts import Fleet
from box_app.operations.checkpointing import Checkpointer
from box_app.operations.creation import Creator
from box_app.operations.deletion import Deleter
from box_client.errors import BoxError, Forbidden, Invalid, NotFound
from box_client.types import DeleteBoxes, Fork

# E2B's names for Box's images.
ALIASES = {"code-interpreter-v1": "code-interpreter"}
MAX_NAME = 200


@dataclass(frozen=True)
class SandboxSnapshotCalls(Calls):
    _tasks: Tasks
    _boxes: BoxCalls
    _images: ImageCalls
    _deletions: DeletionCalls
    _creator: Creator
    _checkpointer: Checkpointer
    _deleter: Deleter
    _fleet: Fleet | None

    @on_box("manage")
    async def create(self, caller: Caller, box: Box, title: str | None, *, memory: bool) -> Summary:
        """One with a title takes the place of any that has the same."""
        sandboxes.of(box.record.config)
        if title is not None:
            if not 0 < len(title) <= MAX_NAME:
                raise Invalid(f"A snapshot's name has 1 to {MAX_NAME} characters.")
            if await self._image(caller, title):
                raise Invalid(f"{title} is the name of an image. Give the snapshot another.")
        return await self._tasks.finish(self._take(caller, box, title, memory), "snapshot")

    @on_host("read")
    async def list_all(self, caller: Caller, sandbox: str = "", title: str = "") -> list[Summary]:
        """Only those of that sandbox, or with that title or id, if one is given."""
        return [
            each
            for each in await self._boxes.list_all(caller, only=Filter(of_e2b=True))
            if isinstance(each.e2b, SandboxSnapshot)
            and sandbox in ("", each.e2b.sandbox)
            and sandboxes.plain(title) in ("", sandboxes.plain(each.e2b.name or ""), each.info.name)
        ]

    @on_host("read")
    async def find_template(self, caller: Caller, template: str) -> str | Summary:
        """An image's name, or else a snapshot."""
        if found := await self._image(caller, template) or await self._snapshot(caller, template):
            return found
        raise NotFound(
            f"There is no template {template[:80]!r}. A template is a snapshot, or one of the images "
            "that `box image list` shows."
        )

    @on_host("manage")
    async def remove(self, caller: Caller, snapshot: Summary) -> None:
        done = await self._deletions.delete_many(caller, DeleteBoxes(names=[snapshot.info.name]))
        if done.problems:
            raise BoxError(done.problems[0].message)

    async def _take(self, caller: Caller, box: Box, title: str | None, memory: bool) -> Summary:
        memory = memory and box.record.machine is not None
        name = sandboxes.new_name(scope_of(caller), "snap")
        settings = NewSandbox(name=name, labels=[], e2b=SandboxSnapshot(title, box.name, memory))
        request = Fork(names=[name], memory=memory)
        [made] = await self._creator.fork(caller, box, request, settings, starting="elsewhere")
        try:
            comment = f"a snapshot of {box.name}"
            await self._checkpointer.create(made, comment, memory=memory, wait=False, name=sandboxes.SNAPSHOT)
            if self._fleet:
                await self._fleet.listing.require_listed(made)
            if title is not None:
                wanted = sandboxes.snapshot_name(scope_of(caller), title)
                if earlier := await self._in_box(caller, [wanted]):
                    await self.remove(caller, earlier)
                await self._boxes.rename(caller, name, wanted)
        except Exception:
            await self._deleter.delete(made, purge=False)
            raise
        return await self._boxes.get(caller, made.name)

    async def _image(self, caller: Caller, template: str) -> str | None:
        name = sandboxes.plain(template)
        present = {image.name for image in await self._images.list_all(caller)}
        return next((each for each in (name, ALIASES.get(name)) if each in present), None)

    async def _snapshot(self, caller: Caller, template: str) -> Summary | None:
        """By its id, which is its box's name, or else by its title."""
        names = [sandboxes.plain(template).replace("*", "")]
        with contextlib.suppress(Forbidden):  # A scope with no prefix has no titles.
            names.append(sandboxes.snapshot_name(scope_of(caller), template))
        return await self._in_box(caller, names)

    async def _in_box(self, caller: Caller, names: list[str]) -> Summary | None:
        """The first of those boxes that is a snapshot."""
        found = await self._boxes.list_all(caller, only=Filter(names=names, of_e2b=True))
        snapshots = {each.info.name: each for each in found if isinstance(each.e2b, SandboxSnapshot)}
        return next((snapshots[name] for name in names if name in snapshots), None)


def scope_of(caller: Caller) -> list[str] | None:
    assert caller.scope
    return caller.scope.boxes
