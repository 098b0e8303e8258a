"""Saved VMs that were downloaded ahead of their boxes.

Only this process knows what their files hold, so start-up removes them as machines that belong to no box.
"""

import asyncio
import contextlib
import secrets
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from weakref import WeakValueDictionary

from box_app.base.clock import Clock
from box_app.host.vm_files import VmFiles
from box_hypervisor.driver import MachineFolder
from box_storage.archive.documents import Content, VmFile

PREFIX = "staged-"


@dataclass
class StagedVm:
    folder: MachineFolder
    files: dict[VmFile, Content] = field(default_factory=dict)
    staged_at: float = 0


class StagedVms:
    def __init__(self, vm_files: VmFiles, clock: Clock) -> None:
        self._vm_files = vm_files
        self._clock = clock
        # By box id. One that is being changed is not here, so half of a change is never built on.
        self._whole: dict[str, StagedVm] = {}
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    @contextlib.asynccontextmanager
    async def changing(self, box_id: str) -> AsyncIterator[StagedVm]:
        """The box's, or one with no files. It is removed if the block fails."""
        async with self._turn(box_id):
            staged = self._whole.pop(box_id, None) or StagedVm(
                self._vm_files.folder(PREFIX + secrets.token_hex(8))
            )
            try:
                yield staged
            except BaseException:
                await self._vm_files.remove(staged.folder)
                raise
            staged.staged_at = self._clock.monotonic()
            self._whole[box_id] = staged

    @contextlib.asynccontextmanager
    async def taking(self, box_id: str) -> AsyncIterator[StagedVm | None]:
        """Waits for a change that is under way. Whatever the block leaves in the folder is removed."""
        async with self._turn(box_id):
            staged = self._whole.pop(box_id, None)
        try:
            yield staged
        finally:
            if staged:
                await self._vm_files.remove(staged.folder)

    async def drop(self, box_id: str) -> None:
        async with self.taking(box_id):
            pass

    async def drop_older_than(self, seconds: float) -> None:
        for box_id in list(self._whole):
            if (staged := self._whole.get(box_id)) and self._clock.monotonic() - staged.staged_at >= seconds:
                del self._whole[box_id]
                await self._vm_files.remove(staged.folder)

    def _turn(self, box_id: str) -> asyncio.Lock:
        return self._turns.setdefault(box_id, asyncio.Lock())
