"""Looks into checkpoints. Each is mounted in a throwaway VM with no network, never on the host."""

import asyncio
import contextlib
import posixpath
from collections.abc import AsyncGenerator, AsyncIterator
from functools import partial
from typing import Literal, NamedTuple
from weakref import WeakKeyDictionary

from box_app.base.progress import Progress
from box_app.boxes.box import Box
from box_app.checkpoints.history import History
from box_app.operations.checkpointing import Checkpointer
from box_app.operations.restoring import Restorer
from box_app.runtime.files import checked
from box_app.vms.scratch import Scratch
from box_app.vms.tools import BUSYBOX, SHELL, output_of
from box_client.errors import Busy, Invalid, NotFound, VmFailed
from box_client.types import Change, Diff
from box_hypervisor.driver import Shape
from box_hypervisor.guest import Guest
from box_hypervisor.guest_messages import Exec, Provision, Setup

MAX_LOOKS_AT_ONCE = 3
TURN_DEADLINE = 300
MAX_CHANGES = 100_000
MAX_ENTRY = 8192
DIFF_DEADLINE = 3600
MISSING, NOT_ON_DISK = 3, 4
# Prints where a path leads. A link that leads nowhere stands for itself.
RESOLVE = f"""
[ -e "$1" ] || [ -L "$1" ] || exit {MISSING}
[ -e "$1" ] || {{ cd -P "${{1%/*}}/" && echo "${{PWD%/}}/${{1##*/}}"; exit; }}
[ "$({BUSYBOX} stat -Lc %d "$1")" = "$({BUSYBOX} stat -c %d /)" ] || exit {NOT_ON_DISK}
exec {BUSYBOX} realpath "$1"
"""


class Entry(NamedTuple):
    key: bytes  # The path and two slashes, which is what a listing is sorted by.
    attributes: bytes


class Inspector:
    def __init__(
        self,
        scratch: Scratch,
        history: History,
        checkpointer: Checkpointer,
        restorer: Restorer,
        progress: Progress,
    ) -> None:
        self._scratch = scratch
        self._history = history
        self._checkpointer = checkpointer
        self._restorer = restorer
        self._progress = progress
        self._looks = asyncio.Semaphore(MAX_LOOKS_AT_ONCE)
        self._turns: WeakKeyDictionary[Box, asyncio.Lock] = WeakKeyDictionary()

    @contextlib.asynccontextmanager
    async def visit(self, box: Box, checkpoint_id: str) -> AsyncIterator[Guest]:
        async with self._turn(box), self._mounted(box, checkpoint_id) as guest:
            yield guest

    async def diff(self, box: Box, earlier_id: str, later_id: str | None, path: str) -> Diff:
        earlier = await self._history.find(box, earlier_id)
        if later_id is None:
            later = await box.operate("checkpoint", partial(self._checkpointer.current, box, ""))
        else:
            later = await self._history.find(box, later_id)
        path = checked(posixpath.normpath(f"/{path.lstrip('/')}"))
        with self._progress.reporting() as report:
            report(f"Comparing {box.name}@{earlier.id} with {later.id}")
            async with (
                asyncio.timeout(DIFF_DEADLINE),
                self._turn(box),
                self._mounted(box, earlier.id) as one,
                self._mounted(box, later.id) as other,
            ):
                old, new = await _resolve(one, path), await _resolve(other, path)
                if old is None and new is None:
                    raise NotFound(f"{path}: No such path in {box.name}@{earlier.id} or in {later.id}.")
                async with (
                    contextlib.aclosing(_entries(one, old, path)) as before,
                    contextlib.aclosing(_entries(other, new, path)) as after,
                ):
                    changes = await _compare(before, after)
        return Diff(earlier.id, later.id, changes[:MAX_CHANGES], truncated=len(changes) > MAX_CHANGES)

    @contextlib.asynccontextmanager
    async def _turn(self, box: Box) -> AsyncIterator[None]:
        """One at a time for each box, so that its readers cannot take every place."""
        async with contextlib.AsyncExitStack() as held:
            try:
                async with asyncio.timeout(TURN_DEADLINE):
                    await held.enter_async_context(self._turns.setdefault(box, asyncio.Lock()))
                    await held.enter_async_context(self._looks)
            except TimeoutError:
                raise Busy(
                    "Others are reading checkpoints, and have been for minutes. Try again later."
                ) from None
            yield

    @contextlib.asynccontextmanager
    async def _mounted(self, box: Box, checkpoint_id: str) -> AsyncIterator[Guest]:
        # The box's own shape, whose template there already is.
        shape = Shape((box.record.machine or box.record).memory, (box.record.machine or box.record).cpus)
        size, fill = box.record.disk, partial(self._restorer.clone, box, checkpoint_id)
        async with self._scratch.running(shape, size, fill) as (_, _, _, guest):
            setup = Setup(user=box.record.config.user, workdir=box.record.config.workdir)
            await guest.start(
                Provision(box.name, box.id, size, {}, "", setup, run_init=False, only_to_look=True)
            )
            yield guest


async def _resolve(guest: Guest, path: str) -> str | None:
    """The path with no links in it, if it exists."""
    if path == "/":
        return path
    code, output = await output_of(guest, Exec([SHELL, "-c", RESOLVE, "box", path], "root"))
    if code == NOT_ON_DISK:
        raise Invalid(f"{path} is not on the box's disk, so no checkpoint holds it.")
    if code not in (0, MISSING):
        raise VmFailed(f"{path} could not be looked up in the checkpoint.")
    return None if code else output.removesuffix(b"\n").decode(errors="surrogateescape")


async def _entries(guest: Guest, real: str | None, asked: str) -> AsyncGenerator[Entry]:
    """All that is at `real`, named as if it were at `asked`."""
    if real is None:
        return
    pending = b""
    with contextlib.closing(await guest.list_files(real.strip("/"))) as channel:
        found_at, shown_at = (f".{each.rstrip('/')}".encode() for each in (real, asked))
        while chunk := await channel.read():
            *entries, pending = (pending + chunk.data).split(b"\0")
            if max(map(len, [pending, *entries])) > MAX_ENTRY:
                raise VmFailed("The checkpoint holds a path that is longer than 8 KiB.")
            for entry in entries:
                path, _, attributes = entry.rpartition(b"//")
                yield Entry(shown_at + path.removeprefix(found_at) + b"//", attributes)


async def _compare(before: AsyncIterator[Entry], after: AsyncIterator[Entry]) -> list[Change]:
    changes: list[Change] = []

    def note(entry: Entry, change: Literal["added", "changed", "removed"]) -> None:
        path = entry.key.removesuffix(b"//").decode(errors="backslashreplace").removeprefix(".")
        changes.append(Change(path, change, is_folder=entry.attributes.startswith(b"d")))

    async def first(entries: AsyncIterator[Entry]) -> Entry | None:
        return await anext(entries, None)

    async with asyncio.TaskGroup() as both:  # Each VM walks its whole tree before its first entry.
        firsts = both.create_task(first(before)), both.create_task(first(after))
    old, new = (task.result() for task in firsts)
    while (old or new) and len(changes) <= MAX_CHANGES:
        if old and (new is None or old.key < new.key):
            note(old, "removed")
            old = await anext(before, None)
        elif new and (old is None or new.key < old.key):
            note(new, "added")
            new = await anext(after, None)
        else:
            if new and old != new:
                note(new, "changed")
            old, new = await anext(before, None), await anext(after, None)
    return changes
